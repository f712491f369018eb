import threading
from pathlib import Path

import pytest
from search.searchers import Counting, square, states, xs
from support import history, report_with, state_of, wait_for

import steadytune as tune
from steadytune.search import ConcurrencyLimiter, Repeater, Searcher
from steadytune.search.optuna import OptunaSearch

GOAL = {"metric": "loss", "mode": "min"}


def test_suggestions_are_merged_over_the_space_and_sample_from_runs_last(fit):
    class Nested(Searcher):
        def set_search_properties(self, metric, mode, config):
            self.given = metric, mode, config["net"]["lr"].upper
            return True

        def set_max_concurrency(self, max_concurrent):
            self.limit = max_concurrent

        def suggest(self, trial_id):
            self.asked = getattr(self, "asked", 0) + 1
            return {1: None, 2: {"net": {"lr": 0.5}}}.get(self.asked, Searcher.FINISHED)

        def on_trial_complete(self, trial_id, result=None, error=False):
            self.last = result

    space = {
        "net": {"lr": tune.uniform(0, 1), "depth": 3},
        "twice": tune.sample_from(lambda config: 2 * config["net"]["lr"]),
    }
    searcher = Nested()
    results = fit(
        lambda config: {"val": {"loss": 1}},
        space,
        search_alg=searcher,
        metric="val/loss",
        mode="min",
        num_samples=-1,
        max_concurrent_trials=3,
    )
    assert [r.config for r in results] == [{"net": {"lr": 0.5, "depth": 3}, "twice": 1.0}]
    assert (searcher.given, searcher.limit) == (("val/loss", "min", 1.0), 3)
    assert (searcher.last["val/loss"], searcher.last["config/net/lr"]) == (1, 0.5)


def test_a_searcher_hears_neither_a_stopping_result_nor_a_retry(fit, tmp_path):
    def train(config):
        if not (flag := tmp_path / "failed").exists():
            flag.touch()
            raise ValueError("once")
        while True:
            tune.report({"loss": 2})

    searcher = Counting(**GOAL)
    results = fit(train, search_alg=searcher, stop={"training_iteration": 3}, max_failures=1)
    (trial,) = searcher.suggested
    assert searcher.results == [(trial, 1), (trial, 2)]
    assert searcher.ends == [(trial, 2, False)]
    assert results.get_best_result().metrics["loss"] == 2


def test_a_slow_suggestion_delays_no_report(fit, tmp_path):
    asked = tmp_path / "asked"
    reported = tmp_path / "reported"

    class Slow(Counting):
        def suggest(self, trial_id):
            assert threading.current_thread() is not threading.main_thread()
            if self.suggested:
                asked.touch()
                wait_for(reported.exists, "the first trial's reports")
            return super().suggest(trial_id)

    def train(config):
        wait_for(asked.exists)
        for _ in range(20):
            tune.report({"loss": 1})
        reported.touch()

    searcher = Slow()
    assert fit(train, search_alg=searcher, num_samples=2).num_terminated == 2
    assert len(searcher.results) == 40


@pytest.mark.parametrize("kind", ["optuna", "own"])
@pytest.mark.parametrize("errored", ["skip", "resume", "restart"])
def test_fail_fast_loses_nothing_of_a_search(fit, tmp_path, monkeypatch, kind, errored):
    monkeypatch.setenv("STEADYTUNE_NUM_CPUS", "4")
    fixed = tmp_path / "fixed"

    def train(config):
        number = int(tune.get_context().get_trial_id()[-5:])
        step = state_of(tune.get_checkpoint(), 0)
        assert step or not fixed.exists() or number >= 4, "it started over"
        while not fixed.exists():
            step += 1
            report_with(step, {"loss": config["x"]})
            (tmp_path / f"saved{number}").touch()
            if number == 2:
                wait_for(lambda: len(list(tmp_path.glob("saved*"))) == 4)
                raise ValueError("boom")
        report_with(step + 1, {"loss": config["x"]})

    def make():
        return OptunaSearch() if kind == "optuna" else Counting()

    space = {"x": tune.uniform(0, 1)} if kind == "optuna" else {}
    settings = {"num_samples": 10, "fail_fast": True, "num_to_keep": 1, **GOAL}
    first = make()
    second = make()
    third = make()
    before = fit(train, space, search_alg=first, **settings)
    assert [r.status for r in before][:4] == ["PAUSED", "PAUSED", "ERROR", "PAUSED"]
    if kind == "optuna":
        assert states(first)[:4] == ["RUNNING", "RUNNING", "FAIL", "RUNNING"]
    else:
        assert first.ends == [(first.suggested[2], None, True)]

    fixed.touch()
    resume = tune.ResumeConfig(errored=errored)
    after = fit(train, space, search_alg=second, resume=resume, **settings)
    done = 9 if errored == "skip" else 10
    assert (len(after), after.num_terminated) == (10, done)
    assert set(xs(before)) <= set(xs(after))
    assert all(history(r) == list(range(1, len(history(r)) + 1)) for r in after)
    fit(square, space, name="next", search_alg=third, warm_start=after, **GOAL)
    if kind == "optuna":
        assert (len(states(second)), states(second).count("COMPLETE")) == (10, done)
        assert states(third) == ["COMPLETE"] * (done + 1)
    else:
        assert sorted(xs(after)) == list(range(10))
        assert sorted(trial for trial, *_ in second.ends) == second.suggested
        assert [trial for trial, _, error in second.ends if error] == [second.suggested[2]]
        assert sorted(third.points, key=str) == sorted(
            (({"x": r.config["x"]}, r.config["x"]) for r in after if not r.error), key=str
        )
        assert len(list(Path(after.experiment_path).glob("runs/*/pickles/searcher*"))) == 1


def test_a_resume_tells_the_searcher_what_its_snapshot_missed(fit, tmp_path):
    class Fragile(Counting):
        def on_trial_complete(self, trial_id, result=None, error=False):
            if trial_id.endswith("1") and not (tmp_path / "fixed").exists():
                raise KeyError("oops")
            super().on_trial_complete(trial_id, result, error)

    old = fit(square, name="old", search_alg=Counting(), num_samples=2, **GOAL)
    settings = {"num_samples": 4, "max_concurrent_trials": 1, "warm_start": old, **GOAL}
    with pytest.raises(tune.TuneError, match="oops"):
        fit(square, search_alg=Fragile(), **settings)
    (tmp_path / "fixed").touch()
    searcher = Fragile()
    assert xs(fit(square, search_alg=searcher, resume=True, **settings)) == [0, 1, 2, 3]
    assert [trial for trial, *_ in searcher.ends] == searcher.suggested
    assert searcher.results == [(trial, 1) for trial in searcher.suggested]
    assert len(searcher.points) == 2


def test_one_searcher_object_can_be_resumed_and_then_restored(fit, tmp_path):
    searcher = Counting()
    for samples in (2, 3):
        fit(square, search_alg=searcher, num_samples=samples, resume=True, **GOAL)
    assert (len(searcher.ends), len(searcher.results)) == (3, 3)
    assert xs(tune.Tuner.restore(tmp_path / "exp", square).fit()) == [0, 1, 2]


def test_a_batch_is_suggested_knowing_all_of_the_batches_before(fit):
    class Watching(Counting):
        def suggest(self, trial_id):
            return super().suggest(trial_id) | {"heard": len(self.ends)}

    def train(config):
        if config["x"] % 2 == 0:
            wait_for(lambda: len(tune.load(Path.cwd().parents[1])) > config["x"] + 1)

    limiter = ConcurrencyLimiter(Watching(), 2, batch=True)
    results = fit(train, search_alg=limiter, num_samples=6)
    assert [r.config["heard"] for r in results] == [0, 0, 2, 2, 4, 4]


@pytest.mark.parametrize("kind", ["optuna", "own"])
def test_a_repeater_tells_the_mean_and_resumes_within_a_group(fit, kind):
    def train(config):
        return {"loss": config["x"] + config["__trial_index__"]}

    space = {"x": tune.uniform(0, 1)} if kind == "optuna" else {}
    for samples in (4, 6):
        inner = OptunaSearch() if kind == "optuna" else Counting()
        search = ConcurrencyLimiter(Repeater(inner, 3), 2)
        results = fit(train, space, search_alg=search, num_samples=samples, resume=True, **GOAL)
    first, second = xs(results)[::3]
    assert xs(results) == [first] * 3 + [second] * 3
    assert [r.config["__trial_index__"] for r in results] == [0, 1, 2] * 2
    if kind == "optuna":
        told = [trial.value for trial in inner._ot_study.trials]
    else:
        told = [loss for _, loss, _ in inner.ends]
    assert told == pytest.approx([first + 1, second + 1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search_alg": "zoopt"}, 'Use "optuna"'),
        ({"search_alg": "optuan"}, "Did you mean 'optuna'"),
        ({"search_alg": Searcher()}, "must implement suggest"),
        ({"search_alg": Counting()}, "does not take the space"),
        ({"search_alg": Counting(**GOAL), "mode": "max"}, "Give it once"),
        ({"search_alg": "optuna"}, "needs a goal"),
        ({"warm_start": "old"}, "Random search learns nothing"),
        ({"warm_start": 3}, "warm_start takes"),
        ({"search_alg": "optuna", "warm_start": "nowhere", **GOAL}, "warm_start cannot be read"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_any_trial(fit, tmp_path, settings, message):
    with pytest.raises((TypeError, ValueError, tune.TuneError), match=message):
        fit(square, {"x": tune.uniform(0, 1)}, **settings)
    assert not list(tmp_path.glob("exp/square*"))


def test_create_searcher_drops_no_argument():
    assert tune.create_searcher("optuna", seed=3).seed == 3
    with pytest.raises(TypeError, match="no argument 'metric'"):
        tune.create_searcher("random", metric="loss")
