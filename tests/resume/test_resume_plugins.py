"""Stoppers and callbacks across a resume."""

import pytest
from resumable import assert_whole, cut_short, starts, train
from support import history

import steadytune as tune
from steadytune import stopper as stoppers


class Noting(stoppers.NoopStopper):
    """Stops a trial at the fifth result that it is shown."""

    def __init__(self):
        self.steps = []

    def __call__(self, trial_id, result):
        self.steps.append(result["step"])
        return len(self.steps) >= 5


class Tally(tune.Callback):
    def __init__(self, key):
        self.key = key
        self.values = []

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.values.append(result[self.key])
        result[f"{self.key}s seen"] = len(self.values)

    def get_state(self):
        return {"values": self.values}

    def set_state(self, state):
        self.values = state["values"]


BUILT_IN = {
    "maximum": lambda: stoppers.MaximumIterationStopper(5),
    "plateau": lambda: stoppers.TrialPlateauStopper("loss", std=9, num_results=5),
    "combined": lambda: stoppers.CombinedStopper(stoppers.MaximumIterationStopper(5)),
}
ALL = BUILT_IN | {"own": Noting}


@pytest.mark.parametrize("every", [1, 2], ids=["all kept", "one rolled back"])
@pytest.mark.parametrize("make", ALL.values(), ids=ALL)
def test_a_new_stopper_learns_the_results_that_stay(fit, make, every):
    cut_short(fit, {"every": every}, at=3, stop=make())
    (result,) = fit(train, {"every": every}, stop=make(), resume=True)
    assert_whole(result, 5)
    assert starts(result) == [0, 4 - every]


def test_restore_brings_a_users_stopper_up_to_date(fit, tmp_path):
    cut_short(fit, at=3, stop=Noting())
    assert_whole(tune.Tuner.restore(tmp_path / "exp", train).fit()[0], 5)


@pytest.mark.parametrize("make", BUILT_IN.values(), ids=BUILT_IN)
def test_a_reused_built_in_stopper_forgets_what_retries_and_resumes_roll_back(fit, make):
    stop = make()
    space = {"every": 2, "fail_at": 2}
    cut_short(fit, space, at=3, stop=stop, max_failures=1)
    (result,) = fit(train, space, stop=stop, resume=True)
    assert_whole(result, 5)
    assert starts(result) == [0, 0, 2]


def test_a_reused_stopper_of_the_users_sees_each_result_once(fit):
    stop = Noting()
    cut_short(fit, at=3, stop=stop)
    for _ in range(2):
        assert_whole(fit(train, stop=stop, resume=True)[0], 5)
        assert stop.steps == [1, 2, 3, 4, 5]


def test_a_users_stopper_is_not_shown_what_an_earlier_retry_withdrew(fit):
    space = {"every": 2, "fail_at": 4, "steps": 4}
    stop = Noting()
    fit(train, space, max_failures=1)
    fit(train, space, stop=stop, resume=True)
    assert stop.steps == [1, 2, 3, 4]


def test_a_plateau_of_the_run_counts_results_from_before_the_resume(fit):
    def stop():
        return stoppers.ExperimentPlateauStopper("loss", std=9, top=5)

    cut_short(fit, at=3, stop=stop())
    (result,) = fit(train, stop=stop(), resume=True)
    assert (result.status, history(result)) == ("PAUSED", [1, 2, 3, 4, 5])
    assert "ExperimentPlateauStopper" in result.reason


def test_each_callback_gets_its_own_state_back_and_no_result_twice(fit, tmp_path):
    cut_short(fit, {"x": 0}, at=3, callbacks=[Tally("step"), Tally("loss")])
    steps = Tally("step")
    losses = Tally("loss")
    fit(train, {"x": 0}, callbacks=[tune.Callback(), steps, losses], resume=True)
    assert (steps.values, losses.values) == ([1, 2, 3, 4, 5, 6], [0] * 6)
    assert len(list(tmp_path.glob("exp/runs/0001/pickles/*"))) == 3  # with the definition


def test_restore_gives_a_callback_its_state_back(fit, tmp_path):
    cut_short(fit, at=3, callbacks=[Tally("step")])
    (result,) = tune.Tuner.restore(tmp_path / "exp", train).fit()
    assert history(result, "steps seen") == [1, 2, 3, 4, 5, 6]
