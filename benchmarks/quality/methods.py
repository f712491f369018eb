"""The tuners that the benchmark compares, and the machines that it imagines them on."""

from typing import NamedTuple

from ours import Steadytune, space_of
from replay import Setting
from rivals import Optuna, SyneTune

from steadytune.schedulers import ASHAScheduler, AutoScheduler

TITLES = {
    "auto": "AutoScheduler",
    "promotion": "ASHA with promotion",
    "asha": "ASHA",
    "optuna-asha": "OptunaSearch with ASHA",
    "optuna": "Optuna: TPE, Hyperband pruner",
    "syne-bohb": "Syne Tune: BOHB",
    "syne-cqr": "Syne Tune: ASHA-CQR",
    "random": "Random search",
}

# These run only when they are asked for, since they take from 20 minutes to several hours.
SLOW = ("optuna-asha", "syne-cqr")


class Part(NamedTuple):
    """One table of the benchmark."""

    title: str
    setting: Setting
    methods: tuple = ("auto", "asha")


PARTS = {
    "rivals": Part("4 workers", Setting(), tuple(TITLES)),
    "resume": Part("A resume costs one epoch", Setting(resume_epochs=1)),
    "one": Part("1 worker", Setting(workers=1)),
    "many": Part("32 workers", Setting(workers=32)),
    "unsaved": Part("No checkpoints", Setting(has_checkpoints=False)),
}


def make_tuner(method, task, setting, seed, empty_folder):
    def ours(**tune_fields):
        return Steadytune(space_of(task), task.epochs, setting, seed, empty_folder, **tune_fields)

    match method:
        case "auto":
            return ours(scheduler=AutoScheduler(task.epochs))
        case "promotion":
            return ours(scheduler=ASHAScheduler(max_t=task.epochs, promote=True))
        case "asha":
            return ours(scheduler=ASHAScheduler(max_t=task.epochs))
        case "optuna-asha":
            return ours(scheduler=ASHAScheduler(max_t=task.epochs), search_alg="optuna")
        case "optuna":
            return Optuna(task, seed)
        case "syne-bohb":
            return SyneTune(task, seed, "BOHB")
        case "syne-cqr":
            return SyneTune(task, seed, "ASHACQR")
        case "random":
            return ours()
