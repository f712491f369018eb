import random

import numpy as np
import pytest
from search.searchers import Counting
from support import run_script

import steadytune as tune
from steadytune.experiment.fold import apply
from steadytune.experiment.objects import Objects
from steadytune.experiment.records import Created
from steadytune.experiment.state import RunState
from steadytune.search.optuna import OptunaSearch
from steadytune.space.constants import Constants

GOAL = {"metric": "loss", "mode": "min"}


class Settings:
    def __init__(self, size):
        self.size = size


def warning_after(old, new, has_note=True):
    state = RunState()
    origin = Constants(old, state).note() if has_note else {}
    apply(state, Created("0", "0", "0", Objects().encode(old), origin=origin))
    return Constants(new, state).warning


@pytest.mark.parametrize("search", [lambda: "random", lambda: "optuna", Counting])
def test_a_resume_names_each_changed_constant_once(fit, caplog, search):
    old = {"data": {"name": "toy", "split": 1}, "seed": 0, "x": 0}
    new = {"data": {"name": "all", "split": 1}, "epochs": 3, "x": 0}
    for samples, space in enumerate([old, new, new], 1):
        settings = {"search_alg": search(), "num_samples": samples, "resume": True, **GOAL}
        fit(lambda config: {"loss": 1}, space, **settings)
    (warning,) = caplog.messages
    assert "changed: 'data/name' is now 'all', 'epochs' is new, 'seed' is gone." in warning


@pytest.mark.parametrize("has_note", [True, False])
@pytest.mark.parametrize(
    "make",
    [Settings, lambda n: [0, n], lambda n: {n, 9}, lambda n: np.pad([n], 10**4), float, str],
)
def test_only_a_value_that_differs_is_warned_about(make, has_note):
    assert warning_after({"c": make(1)}, {"c": make(1)}, has_note) is None
    assert "'c' is now" in warning_after({"c": make(1)}, {"c": make(2)}, has_note)


def test_an_equal_number_and_a_constant_that_became_a_range_are_no_change():
    assert warning_after({"a": 1, "b": 2}, {"a": 1.0, "b": tune.uniform(0, 3)}) is None


def test_constants_that_a_define_by_run_function_returns_are_compared_too(fit, caplog):
    def run(samples, constants):
        def define(trial):
            return {"twice": 2 * trial.suggest_float("x", 0, 1), "id": random.random(), **constants}

        settings = {"num_samples": samples, "resume": True, **GOAL}
        fit(lambda config: {"loss": 1}, search_alg=OptunaSearch(define), **settings)

    run(1, {"data": "toy", "seed": 0})
    run(2, {"data": "all"})
    run(3, {"data": "all"})
    (warning,) = caplog.messages
    assert "changed: 'data' is now 'all', 'seed' is gone." in warning


HASHED = """
    import dataclasses, sys
    import steadytune as tune

    @dataclasses.dataclass(frozen=True)
    class Columns:
        names: frozenset

    groups = [frozenset("abcdef"), frozenset("ghijkl"), frozenset("mnopqr")]
    space = {
        "grid": tune.grid_search([Columns(groups[0]), dict.fromkeys(map(tuple, groups[1]))]),
        "constant": [Columns(groups[2]), set(groups)],
    }
    print(["".join(sorted(group)) for group in tune.choice(set(groups))])
    run_config = tune.RunConfig("exp", ".", resume=True, verbose=0)
    print(len(tune.Tuner(lambda config: {"a": 1}, param_space=space, run_config=run_config).fit()))
"""


def test_nothing_depends_on_the_order_of_a_set(tmp_path):
    outputs = {run_script(tmp_path, HASHED, env={"PYTHONHASHSEED": seed}) for seed in "123"}
    (output,) = outputs
    assert output.splitlines()[1:] == ["2"]
