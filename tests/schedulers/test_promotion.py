"""ASHA with promotions, and what searchers learn from the trials that it holds."""

import random

import pytest
from support import report_with, state_of

import steadytune as tune
from steadytune.schedulers import ASHAScheduler
from steadytune.search import ConcurrencyLimiter, Repeater, Searcher
from steadytune.search.optuna import OptunaSearch

GOAL = {"metric": "loss", "mode": "min"}


def promoting(max_t=4):
    return ASHAScheduler(max_t=max_t, reduction_factor=2, promote=True)


def train(config):
    for step in range(state_of(tune.get_checkpoint(), 0) + 1, 5):
        loss = config["curve"][step - 1] if "curve" in config else config["x"] + 1 / step
        report_with(step, {"loss": loss})


class Order(tune.Callback):
    def __init__(self):
        self.results = []

    def on_trial_result(self, trial, result, **info):
        self.results.append((int(trial.trial_id[-5:]), result["training_iteration"]))


def jobs_of_the_paper(curves):
    """The trial and the rung of each job of one worker, until it has begun the last config."""
    rungs = {1: [], 2: [], 4: []}
    while len(rungs[1]) < len(curves):
        job = len(rungs[1]), 1
        for rung in (1, 2):
            ranked = sorted(rungs[rung], key=lambda trial: curves[trial][rung - 1])
            best = [trial for trial in ranked[: len(ranked) // 2] if trial not in rungs[2 * rung]]
            if best:
                job = best[0], 2 * rung
        rungs[job[1]].append(job[0])
        yield job


def test_one_worker_gets_the_jobs_of_algorithm_2(fit):
    rng = random.Random(0)
    curves = [[rng.random() for _ in range(4)] for _ in range(12)]
    order = Order()
    results = fit(
        train,
        {"curve": tune.grid_search(curves)},
        scheduler=promoting(),
        max_concurrent_trials=1,
        callbacks=[order],
        **GOAL,
    )
    expected = list(jobs_of_the_paper(curves))
    jobs = [job for job in order.results if job[1] != 3]
    assert jobs[: len(expected)] == expected
    assert {result.status for result in results} == {"TERMINATED"}
    worst = max(results, key=lambda result: result.config["curve"][0])
    assert worst.reason.startswith(f"stopped by ASHA at 1: loss {worst.metrics['loss']:.4g}, ")
    assert "place 12 of 12" in worst.reason


def test_a_lone_trial_trains_to_the_end(fit):
    (result,) = fit(train, {"x": 0}, scheduler=promoting(), **GOAL)
    assert result.metrics["training_iteration"] == 4


def test_without_checkpoints_trials_are_stopped(fit):
    def unsaved(config):
        for _ in range(4):
            tune.report({"loss": config["x"]})

    space = {"x": tune.grid_search([1, 2, 0])}
    results = fit(unsaved, space, scheduler=promoting(), max_concurrent_trials=1, **GOAL)
    assert [result.metrics["training_iteration"] for result in results] == [4, 1, 4]


def test_a_time_budget_leaves_no_trial_paused(fit):
    space = {"x": tune.uniform(0, 1)}
    results = fit(train, space, scheduler=promoting(), num_samples=-1, time_budget_s=1.5, **GOAL)
    assert {result.status for result in results} == {"TERMINATED"}


class Listener(Searcher):
    """Suggests ever worse configs, so that most trials wait until the search ends."""

    def __init__(self, waits=False):
        super().__init__()
        self.waits = waits
        self.calls = []

    def count(self, name):
        return sum(call == name for call, _ in self.calls)

    def suggest(self, trial_id):
        if self.waits and self.count("suggest") > self.count("complete"):
            return None
        self.calls.append(("suggest", trial_id))
        return {"x": self.count("suggest")}

    def on_pause(self, trial_id):
        self.calls.append(("pause", trial_id))

    def on_unpause(self, trial_id):
        self.calls.append(("unpause", trial_id))

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.calls.append(("complete", trial_id))


WRAPPERS = {
    "limiter": lambda searcher: ConcurrencyLimiter(searcher, 1),
    "batches": lambda searcher: ConcurrencyLimiter(searcher, 2, batch=True),
    "repeats": lambda searcher: Repeater(ConcurrencyLimiter(searcher, 1), 2),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_held_trials_block_no_limiter_and_each_ends_once(fit, wrapper):
    searcher = Listener()
    search = WRAPPERS[wrapper](searcher)
    results = fit(train, search_alg=search, scheduler=promoting(), num_samples=6, **GOAL)
    assert not any("searcher waits" in result.reason for result in results)
    assert searcher.count("suggest") == (3 if wrapper == "repeats" else 6)
    assert searcher.count("pause")
    for trial in {trial for _, trial in searcher.calls}:
        first, *pauses, last = (call for call, each in searcher.calls if each == trial)
        assert (first, last) == ("suggest", "complete")
        assert pauses == ["pause", "unpause"] * (len(pauses) // 2)


def test_a_searcher_that_waits_for_ends_gets_them(fit):
    search = Listener(waits=True)
    results = fit(train, search_alg=search, scheduler=promoting(), num_samples=3, **GOAL)
    assert [result.metrics["training_iteration"] for result in results] == [4, 1, 1]


def test_optuna_learns_held_trials_and_then_their_last_values(fit):
    import optuna

    class Watching(optuna.samplers.RandomSampler):
        def before_trial(self, study, trial):
            study.set_user_attr(str(trial.number), sum(bool(each.values) for each in study.trials))

    search = OptunaSearch(sampler=Watching(), seed=0)
    results = fit(
        train,
        {"x": tune.uniform(0, 1)},
        search_alg=ConcurrencyLimiter(search, 1),
        scheduler=promoting(),
        num_samples=6,
        **GOAL,
    )
    study = search._ot_study
    assert list(study.user_attrs.values()) == [0, 1, 2, 3, 4, 5]
    losses = [result.metrics["loss"] for result in results]
    assert [trial.value for trial in study.trials] == losses
    assert study.best_value == min(losses)


@pytest.mark.parametrize("question", [{"constraints": ["loss >= 1"]}, {"skip_duplicates": True}])
def test_optuna_takes_constraints_and_skips_duplicates_with_held_trials(fit, question):
    space = {"x": tune.randint(0, 4)}
    results = fit(
        train, space, search_alg="optuna", scheduler=promoting(), num_samples=4, **question, **GOAL
    )
    assert {result.status for result in results} == {"TERMINATED"}
    assert max(result.metrics["training_iteration"] for result in results) == 4
