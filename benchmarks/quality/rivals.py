"""Other libraries' own tuners, at their defaults, in the form that `replay` runs."""

import datetime
import logging
import math
import warnings

_FOR_NAN = 1e5  # neither library takes NaN for an ordinary bad loss


def _as_number(loss):
    return loss if math.isfinite(loss) else _FOR_NAN


class Optuna:
    """TPE with the Hyperband pruner, through `ask` and `tell`."""

    def __init__(self, task, seed):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._pruned = optuna.trial.TrialState.PRUNED
        self._task = task
        self._trials = {}
        self._study = optuna.create_study(
            study_name=f"seed {seed}",  # the pruner deals trials into brackets by this name
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=optuna.pruners.HyperbandPruner(min_resource=1, max_resource=task.epochs),
        )

    def start(self, time):
        trial = self._study.ask()
        self._trials[trial.number] = trial
        config = {}
        for axis in self._task.axes:
            suggest = trial.suggest_int if axis.integer else trial.suggest_float
            config[axis.name] = suggest(axis.name, axis.low, axis.high, log=axis.log)
        return trial.number, config

    def report(self, number, epoch, loss, time):
        trial = self._trials[number]
        trial.report(_as_number(loss), epoch)
        if epoch == self._task.epochs:
            self._study.tell(trial, _as_number(loss))
        elif trial.should_prune():
            self._study.tell(trial, state=self._pruned)
        else:
            return True
        return False


class SyneTune:
    """One of Syne Tune's baselines that stop trials, such as "ASHACQR"."""

    def __init__(self, task, seed, baseline):
        from syne_tune import config_space
        from syne_tune.optimizer import baselines

        logging.getLogger("syne_tune").setLevel(logging.ERROR)
        warnings.simplefilter("ignore", FutureWarning)

        def domain(axis):
            if axis.integer:
                draw = config_space.lograndint if axis.log else config_space.randint
            else:
                draw = config_space.loguniform if axis.log else config_space.uniform
            return draw(axis.low, axis.high)

        self._trials = []
        self._scheduler = getattr(baselines, baseline)(
            config_space={axis.name: domain(axis) for axis in task.axes},
            metric="loss",
            time_attr="epoch",
            max_t=task.epochs,
            random_seed=seed,
        )

    def start(self, time):
        from syne_tune.backend.trial_status import Trial

        config = self._scheduler.suggest().config
        trial = Trial(len(self._trials), config, datetime.datetime.min)
        self._trials.append(trial)
        self._scheduler.on_trial_add(trial)
        return trial.trial_id, config

    def report(self, number, epoch, loss, time):
        trial = self._trials[number]
        result = {"loss": _as_number(loss), "epoch": epoch}
        if self._scheduler.on_trial_result(trial, result) == "CONTINUE":
            return True
        self._scheduler.on_trial_remove(trial)
        return False
