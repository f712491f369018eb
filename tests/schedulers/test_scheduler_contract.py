"""What every scheduler must do, whatever its trials do."""

import pytest
from support import chain, history, replay_of, report_with, resize_often, state_of

import steadytune as tune
from steadytune import schedulers

STEPS = 9
BY_STEP = {"time_attr": "training_iteration"}
PBT = {**BY_STEP, "perturbation_interval": 2, "hyperparam_mutations": {"x": tune.uniform(0, 1)}}
PB2 = {**BY_STEP, "perturbation_interval": 2, "hyperparam_bounds": {"x": [0, 1]}}


class PauseOften(schedulers.TrialScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        return self.PAUSE if result["training_iteration"] % 4 == 0 else self.CONTINUE


SCHEDULERS = {
    "fifo": schedulers.FIFOScheduler,
    "auto": lambda: schedulers.AutoScheduler(STEPS),
    "asha": lambda: schedulers.ASHAScheduler(max_t=STEPS, reduction_factor=3),
    "promoting asha": lambda: schedulers.ASHAScheduler(
        max_t=STEPS, reduction_factor=3, promote=True
    ),
    "bohb": lambda: schedulers.HyperBandForBOHB(max_t=STEPS),
    "hyperband": lambda: schedulers.HyperBandScheduler(max_t=STEPS),
    "median": lambda: schedulers.MedianStoppingRule(**BY_STEP, grace_period=2),
    "soft median": lambda: schedulers.MedianStoppingRule(
        **BY_STEP, grace_period=2, hard_stop=False
    ),
    "pbt": lambda: schedulers.PopulationBasedTraining(**PBT),
    "synchronous pbt": lambda: schedulers.PopulationBasedTraining(**PBT, synch=True),
    "pb2": lambda: schedulers.PB2(**PB2),
    "synchronous pb2": lambda: schedulers.PB2(**PB2, synch=True),
    "replay": lambda: replay_of({"x": 0.5}, {1: {"x": 0.25}, 3: {"x": 0.75}}),
    "resizing": schedulers.ResourceChangingScheduler,
    "resizing hyperband": lambda: schedulers.ResourceChangingScheduler(
        schedulers.HyperBandScheduler(max_t=STEPS), resize_often
    ),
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
        if result.checkpoint:  # the worker's own count agrees with the journal's
            assert history(result, "step") == history(result)


class Interrupter(tune.Callback):
    """Stops the run at one result of one trial. Its failure is what interrupts the run."""

    def __init__(self, number, step):
        self.place = number, step

    def on_trial_result(self, trial, result, **info):
        assert (int(trial.trial_id[-5:]), result["step"]) != self.place


def steady(config):
    for step in range(state_of(tune.get_checkpoint(), 0) + 1, config["steps"] + 1):
        report_with(step, {"score": config["x"] * step, "step": step})


def outcome(results):
    """All that a scheduler decided, without the names and ids that differ from run to run."""
    return [
        {
            "steps": history(result, "step"),
            "scores": history(result, "score"),
            "reason": result.reason,
            "lineage": [
                (clone.donor[-5:], clone.donor_iteration, clone.position, clone.changes)
                for clone in result.lineage
            ],
        }
        for result in results
    ]


@pytest.mark.parametrize("kind", SCHEDULERS)
@pytest.mark.usefixtures("cheap_resumes")
def test_it_goes_on_after_a_stop_as_if_there_had_been_none(fit, kind):
    def run(name, callbacks=()):
        return fit(
            steady,
            {"x": tune.grid_search([0.9, 0.5, 0.7, 0.2, 0.8, 0.1]), "steps": 4},
            name=name,
            scheduler=SCHEDULERS[kind](),
            search_alg="random",  # which has the next trial ready at once, in both runs alike
            metric="score",
            mode="max",
            seed=0,
            num_to_keep=1,
            resume=True,
            callbacks=list(callbacks),
            backend=tune.LocalBackend(num_cpus=1),
        )

    unstopped = run("unstopped")
    # Asynchronous PBT depends on the order in which trials take turns, and a resume starts again
    # from the first trial. So it is stopped where a round ends.
    stops = [(5, 2)] if kind in ("pbt", "pb2") else [(1, 1), (3, 1)]
    for number, step in stops:
        with pytest.raises(tune.TuneError, match="Interrupter"):
            run("stopped", [Interrupter(number, step)])
    resumed = run("stopped")
    assert [result.status for result in resumed] == ["TERMINATED"] * 6
    assert outcome(resumed) == outcome(unstopped)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("fifo", schedulers.FIFOScheduler),
        ("ASHA", schedulers.ASHAScheduler),
        ("async_hyperband", schedulers.ASHAScheduler),
        ("hb_bohb", schedulers.HyperBandForBOHB),
        ("hyperband", schedulers.HyperBandScheduler),
        ("medianstopping", schedulers.MedianStoppingRule),
    ],
)
def test_a_name_stands_for_a_scheduler(fit, name, kind):
    assert type(tune.create_scheduler(name)) is kind
    results = fit(lambda config: {"loss": 1}, scheduler=name, metric="loss", mode="min")
    assert [result.status for result in results] == ["TERMINATED"]
    assert results._view.run.read().opened.scheduler == kind.__name__


def test_a_factory_drops_no_argument():
    with pytest.raises(TypeError, match="Did you mean 'max_t'"):
        tune.create_scheduler("hyperband", maxt=3)
    with pytest.raises(ValueError, match="Did you mean 'hyperband'"):
        tune.create_scheduler("hyperbnd")
