"""What every scheduler must do, whatever its trials do."""

import pytest
from support import chain, history, report_with, state_of

import steadytune as tune
from steadytune import schedulers

STEPS = 9
BY_STEP = {"time_attr": "training_iteration"}
PBT = {**BY_STEP, "perturbation_interval": 2, "hyperparam_mutations": {"x": tune.uniform(0, 1)}}


class PauseOften(schedulers.TrialScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        return self.PAUSE if result["training_iteration"] % 4 == 0 else self.CONTINUE


SCHEDULERS = {
    "fifo": schedulers.FIFOScheduler,
    "asha": lambda: schedulers.ASHAScheduler(max_t=STEPS, reduction_factor=3),
    "hyperband": lambda: schedulers.HyperBandScheduler(max_t=STEPS),
    "median": lambda: schedulers.MedianStoppingRule(**BY_STEP, grace_period=2),
    "soft median": lambda: schedulers.MedianStoppingRule(
        **BY_STEP, grace_period=2, hard_stop=False
    ),
    "pbt": lambda: schedulers.PopulationBasedTraining(**PBT),
    "synchronous pbt": lambda: schedulers.PopulationBasedTraining(**PBT, synch=True),
    "a user's": PauseOften,
}


def unruly(config):
    """The trial's number decides how it misbehaves, so that a clone does not inherit that."""
    number = int(tune.get_context().get_trial_id()[-5:])
    state = state_of(tune.get_checkpoint(), {"step": 0, "digest": ""})
    assert number != 1, "fails before any result"
    if number == 2:
        return
    for step in range(state["step"] + 1, STEPS + 1):
        state = {"step": step, "digest": chain(state["digest"], step)}
        assert (number, step) != (4, 3), "fails half way"
        if (number, step) == (5, 2):
            return
        metrics = {"score": float("nan") if number == 6 else config["x"] * step, **state}
        if number == 7 and step % 2:
            del metrics["score"]
        if number == 8:
            tune.report(metrics)
        else:
            report_with(state, metrics)


@pytest.fixture(params=SCHEDULERS)
def scheduler(request):
    return SCHEDULERS[request.param]


@pytest.mark.parametrize("limit", [None, 2])
def test_it_ends_and_leaves_nothing_paused(fit, scheduler, limit):
    results = fit(
        unruly,
        {"x": tune.uniform(0, 1)},
        scheduler=scheduler(),
        metric="score",
        mode="max",
        num_samples=11,
        max_concurrent_trials=limit,
        num_to_keep=1,
        seed=0,
    )
    assert len(results) == 11
    assert {result.status for result in results} == {"TERMINATED", "ERROR"}
    assert all("fails" in error.summary for error in results.errors)
    for result in results:
        if result.checkpoint:  # the worker's own count agrees with the engine's
            assert history(result, "step") == history(result)


def test_it_goes_on_after_any_stop_as_if_there_had_been_none(fit, scheduler):
    class EveryFewResults(tune.Callback):
        seen = 0

        def on_trial_result(self, **info):
            self.seen += 1
            assert self.seen != 3

    def train(config):
        state = state_of(tune.get_checkpoint(), {"step": 0})
        for step in range(state["step"] + 1, STEPS + 1):
            report_with({"step": step}, {"score": config["x"] * step, "step": step})

    def run(callbacks):
        settings = {"metric": "score", "mode": "max", "num_samples": 5, "num_to_keep": 1}
        space = {"x": tune.uniform(0, 1)}
        return fit(
            train, space, scheduler=scheduler(), resume=True, callbacks=callbacks, **settings
        )

    for _ in range(2):
        with pytest.raises(tune.TuneError, match="EveryFewResults"):
            run([EveryFewResults()])
    results = run([])
    assert [result.status for result in results] == ["TERMINATED"] * 5
    for result in results:
        assert history(result, "step") == history(result)
        assert result.lineage or history(result) == list(range(1, len(history(result)) + 1))


@pytest.mark.parametrize("name", ["fifo", "ASHA", "async_hyperband", "hyperband", "medianstopping"])
def test_a_name_stands_for_a_scheduler(fit, name):
    (result,) = fit(lambda config: {"loss": 1}, scheduler=name, metric="loss", mode="min")
    assert result.status == "TERMINATED"


def test_a_factory_drops_no_argument():
    with pytest.raises(TypeError, match="Did you mean 'max_t'"):
        tune.create_scheduler("hyperband", maxt=3)
    with pytest.raises(ValueError, match="Did you mean 'hyperband'"):
        tune.create_scheduler("hyperbnd")
