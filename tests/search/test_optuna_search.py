import importlib.util
import math
import signal
import statistics
from collections import Counter

import pytest
from search.searchers import square, states, xs
from support import report_with, run_script

import steadytune as tune
from steadytune.search.optuna import OptunaSearch

GOAL = {"metric": "loss", "mode": "min"}
SERIAL = {"max_concurrent_trials": 1, **GOAL}

KILLED = """
    import os, signal, sys
    from pathlib import Path
    import steadytune as tune
    from steadytune.search.optuna import OptunaSearch

    name, kill_at, driver = sys.argv[1], int(sys.argv[2]), os.getpid()

    def train(config):
        if int(tune.get_context().get_trial_id()[-5:]) == kill_at:
            os.kill(driver, signal.SIGKILL)
            signal.pause()
        return {"loss": config["x"] ** 2 + config["n"] + config["q"]}

    space = {
        "x": tune.uniform(-1, 1),
        "n": tune.choice([0, tune.randint(0, 4)]),
        "q": tune.quniform(0, 1, 0.1),
    }
    tune.Tuner(
        train,
        param_space=space,
        tune_config=tune.TuneConfig(
            "min", "loss", OptunaSearch(seed=5), num_samples=20, max_concurrent_trials=1
        ),
        run_config=tune.RunConfig(name, ".", resume=True, verbose=0),
    ).fit()
"""


@pytest.mark.heavy
def test_a_killed_search_makes_the_configs_of_an_uninterrupted_one(tmp_path):
    run_script(tmp_path, KILLED, "whole", -1)
    for kill_at in (7, 14):
        run_script(tmp_path, KILLED, "killed", kill_at, status=-signal.SIGKILL)
    run_script(tmp_path, KILLED, "killed", -1)
    whole, killed = ([r.config for r in tune.load(tmp_path / n)] for n in ("whole", "killed"))
    assert killed == whole
    assert len({config["x"] for config in whole}) == 20


def test_nested_ranges_lists_and_grids_get_concrete_values(fit):
    space = {
        "opt": tune.choice([{"lr": tune.loguniform(1e-4, 1)}, {"beta": tune.randn()}, None]),
        "sizes": [tune.randint(1, 4), tune.qlograndint(8, 64, 8)],
        "flag": tune.choice([1, True, 1.0]),
        "g": tune.grid_search(["a", "b"]),
        "total": tune.sample_from(lambda config: sum(config["sizes"])),
    }
    searcher = OptunaSearch(seed=0)
    results = fit(
        lambda config: {"loss": config["total"]}, space, search_alg=searcher, num_samples=7, **GOAL
    )
    configs = [result.config for result in results]
    assert Counter(config["g"] for config in configs) == {"a": 7, "b": 7}
    assert {type(config["flag"]) for config in configs} == {int, bool, float}
    for config, trial in zip(configs, searcher._ot_study.trials, strict=True):
        assert config["sizes"][0] in (1, 2, 3) and config["sizes"][1] % 8 == 0
        assert all(type(value) is float for value in (config["opt"] or {}).values())
        assert (trial.params["g"], trial.value) == (config["g"], sum(config["sizes"]))


@pytest.mark.parametrize("how", ["resume", "warm_start", "same name"])
def test_old_results_that_fit_are_learned_and_the_rest_counted(fit, tmp_path, caplog, how):
    old = {"x": tune.grid_search([0.2, 0.8]), "act": tune.grid_search(["relu", "tanh"])}
    fit(square, old, **GOAL)
    space = {"x": tune.uniform(0.5, 2), "act": tune.choice(["gelu", "tanh", "relu"])}
    settings = {
        "resume": {"resume": True, "num_samples": 5},
        "warm_start": {
            "name": "new",
            "warm_start": [tmp_path / "exp", tune.load(tmp_path / "exp")],
        },
        "same name": {"warm_start": tmp_path / "exp"},
    }[how]
    for again in ({}, {"resume": True}):
        caplog.clear()
        searcher = OptunaSearch()
        fit(square, space, search_alg=searcher, **GOAL, **settings | again)
        trials = searcher._ot_study.trials
        assert [t.params for t in trials[:-1]] == [{"x": 0.8, "act": a} for a in ("relu", "tanh")]
        (message,) = caplog.messages
        assert "Left out: 2 outside the search space" in message


def define(trial):
    kind = trial.suggest_categorical("net/kind", ["a", "b"])
    x = trial.suggest_float("raw", 0, 1) if kind == "a" else trial.suggest_int("n", 1, 3)
    return {"x": x}


@pytest.mark.parametrize("sampler", ["TPESampler", "NSGAIISampler", "QMCSampler"])
@pytest.mark.filterwarnings("ignore:.*experimental")
def test_define_by_run_and_stateful_samplers_resume_exactly(fit, sampler):
    import optuna

    options = {"TPESampler": {"n_startup_trials": 2}, "NSGAIISampler": {"population_size": 2}}

    def run(name, samples):
        made = getattr(optuna.samplers, sampler)(seed=1, **options.get(sampler, {}))
        search = OptunaSearch(define, sampler=made, points_to_evaluate=[{"net/kind": "b", "n": 2}])
        settings = {"name": name, "num_samples": samples, "resume": True, **SERIAL}
        return [r.config for r in fit(square, {"net": {"k": 1}}, search_alg=search, **settings)]

    run("parts", 4)
    whole = run("whole", 7)
    assert run("parts", 7) == whole
    assert whole[0] == {"net": {"k": 1, "kind": "b"}, "n": 2, "x": 2}


def test_several_objectives_over_optunas_distributions(fit):
    import optuna

    space = {"x": optuna.distributions.FloatDistribution(0.05, 0.95, step=0.1)}
    goal = {"metric": ["a", "b"], "mode": ["min", "max"]}
    searcher = OptunaSearch(space, **goal)
    results = fit(lambda c: {"a": c["x"], "b": -c["x"]}, search_alg=searcher, num_samples=3)
    for study in (searcher._ot_study, results.to_optuna(**goal)):
        assert [trial.values for trial in study.trials] == [[x, -x] for x in xs(results)]
        assert study.best_trials[0].params == {"x": min(xs(results))}


def test_nan_ranks_worst_and_a_failure_is_ignored(fit, tmp_path):
    def train(config):
        tune.report({"loss": {0.1: math.nan, 0.2: 5, 0.3: 7}[config["x"]]})
        assert config["x"] != 0.3
        tune.report({"other": 1})

    searcher = OptunaSearch(points_to_evaluate=[{"x": x} for x in (0.1, 0.2, 0.3)], **GOAL)
    results = fit(train, {"x": tune.uniform(0, 1)}, search_alg=searcher, num_samples=3)
    exported = results.to_optuna(storage=f"sqlite:///{tmp_path}/study.db")
    for study in (searcher._ot_study, exported):
        assert [t.value for t in study.trials] == [math.inf, 5, None]
        assert study.best_params == {"x": 0.2}


def test_evaluated_rewards_are_learned_and_not_run(fit):
    searcher = OptunaSearch(points_to_evaluate=[{"x": 0.5}], evaluated_rewards=[-1])
    results = fit(square, {"x": tune.uniform(0, 1)}, search_alg=searcher, **GOAL)
    assert xs(results) != [0.5]
    assert (states(searcher), searcher._ot_study.best_value) == (["COMPLETE"] * 2, -1)


def test_a_sampler_that_runs_out_ends_the_search(fit):
    import optuna

    search = OptunaSearch(sampler=optuna.samplers.GridSampler({"x": [1, 5, 9]}))
    results = fit(
        square, {"x": tune.choice([9, 1, 5])}, search_alg=search, num_samples=-1, **SERIAL
    )
    assert sorted(xs(results)) == [1, 5, 9]


def test_a_subclass_with_hooks_of_its_own_runs_and_resumes(fit):
    class Tagging(OptunaSearch):
        def suggest(self, trial_id):
            return super().suggest(trial_id) | {"tag": trial_id}

    for samples in (2, 3):
        searcher = Tagging()
        space = {"x": tune.uniform(0, 1)}
        results = fit(square, space, search_alg=searcher, num_samples=samples, resume=True, **GOAL)
    assert all(r.config["tag"] == r.metrics["trial_id"] for r in results)
    assert states(searcher) == ["COMPLETE"] * 3


def test_a_saved_searcher_seeds_another(fit, tmp_path):
    first = OptunaSearch()
    second = OptunaSearch()
    space = {"x": tune.uniform(0, 1)}
    fit(square, space, search_alg=first, num_samples=2, **GOAL)
    first.save_to_dir(tmp_path)
    second.restore_from_dir(tmp_path)
    fit(square, space, search_alg=second, name="next", **GOAL)
    assert states(second) == ["COMPLETE"] * 3


def test_later_suggestions_gather_near_the_optimum():
    searcher = OptunaSearch({"x": tune.uniform(-10, 10)}, seed=0, **GOAL)
    misses = []
    for number in range(50):
        misses.append(abs(searcher.suggest(str(number))["x"] - 3))
        searcher.on_trial_complete(str(number), {"loss": misses[-1]})
    assert statistics.median(misses[30:]) < 2.5  # at random, it would be 5


def test_what_optuna_cannot_do_is_refused_at_once(make_tuner, monkeypatch):
    import optuna

    with pytest.raises(ValueError, match="one of them"):
        make_tuner(square, {"x": tune.uniform(0, 1)}, search_alg=OptunaSearch(define), **GOAL)
    with pytest.raises(ValueError, match="within a choice"):
        make_tuner(square, {"x": tune.choice([tune.grid_search([1])])}, search_alg="optuna", **GOAL)
    sampler = optuna.samplers.GPSampler()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "torch")
    with pytest.raises(ImportError, match="pip install torch"):
        OptunaSearch(sampler=sampler)


def test_restore_brings_back_a_genetic_sampler_and_only_the_place_of_a_warm_start(fit, tmp_path):
    import optuna

    space = {"x": tune.uniform(0, 1)}
    old = fit(square, space, name="old", **GOAL)
    search = OptunaSearch(sampler=optuna.samplers.NSGAIISampler())
    first = fit(square, space, search_alg=search, warm_start=old, num_samples=2, **GOAL)
    (stored,) = tmp_path.glob("exp/runs/*/pickles/definition*")
    assert b"ResultGrid" not in stored.read_bytes()
    tuner = tune.Tuner.restore(tmp_path / "exp", square)
    assert xs(tuner.fit()) == xs(first)
    restored = tuner._tune_config.search_alg
    assert states(restored) == ["COMPLETE"] * 3
    assert type(restored._ot_study.sampler) is optuna.samplers.NSGAIISampler


def test_a_warm_start_learns_no_score_that_a_retry_withdrew(fit):
    def train(config):
        if tune.get_checkpoint() is None:
            report_with({}, {"loss": 2})
            tune.report({"loss": 1})
            raise RuntimeError
        tune.report({"other": 0})

    space = {"x": tune.uniform(0, 1)}
    goal = {"metric": "loss", "mode": "min"}
    earlier = fit(train, space, name="earlier", max_failures=1, **goal)
    search = tune.create_searcher("optuna")
    fit(lambda config: {"loss": 3}, space, search_alg=search, warm_start=earlier, **goal)
    assert [trial.value for trial in search._ot_study.trials] == [2, 3]
