"""`AutoScheduler` with real workers, and its benchmark."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from simulated_search import BENCHMARK, SPACE, bowl
from support import history, report_with, state_of

import steadytune as tune
from steadytune.cli import main
from steadytune.schedulers import AutoScheduler
from steadytune.search.guided.algebra import inverse
from steadytune.search.guided.gaussian_process import GaussianProcess, typical_settings

GOAL = {"metric": "loss", "mode": "min", "seed": 0, "num_to_keep": 1}
EPOCHS = 6


def train(config):
    every = config.get("every", 1)
    for epoch in range(state_of(tune.get_checkpoint(), 0) + every, 99, every):
        report_with(epoch, {"loss": bowl(config, epoch), "epoch": epoch, "size": config["y"]})


@pytest.fixture
def auto(fit, cheap_resumes):
    def run(space=SPACE, **settings):
        settings.setdefault("scheduler", AutoScheduler(EPOCHS))
        return fit(train, space, backend=tune.LocalBackend(num_cpus=1), **GOAL | settings)

    return run


def test_show_says_why_a_trial_was_paused_resumed_or_dropped(auto, capsys):
    results = auto(num_samples=16)
    assert all(history(result, "epoch") == history(result) for result in results)
    for number in range(16):
        with pytest.raises(SystemExit):
            main(["show", results.experiment_path, str(number)])
    shown = capsys.readouterr().out
    assert "place 1 of 1. It waits for its turn" in shown
    assert not re.search(r"place 1 of \d+\. It goes on if", shown)
    for verb in ("paused", "promoted", "dropped"):
        assert re.search(rf"{verb} by AutoScheduler at \d: best loss .*place \d+ of", shown)


def test_a_resumed_search_suggests_from_all_that_it_had_learned(auto):
    auto(num_samples=20, resume=True)
    results = auto(num_samples=28, resume=True)
    # A random draw is this close once in four times. A new model would begin with eight of those.
    assert sum(bowl(result.config, np.inf) < 0.08 for result in list(results)[20:]) >= 5


def test_a_warm_start_guides_the_first_trials(auto, fit):
    space = SPACE | {"every": 1}
    past = fit(lambda config: {"loss": bowl(config, 1)}, space, name="past", num_samples=30, seed=1)
    results = auto(space, num_samples=6, warm_start=past)
    assert sum(bowl(result.config, np.inf) < 0.08 for result in results) >= 5


def test_trials_that_report_at_different_intervals_are_compared_fairly(auto):
    space = {"x": tune.grid_search([0.9, 0.8, 0.3, 0.7]), "y": 0.8}
    space["every"] = tune.sample_from(lambda config: 1 if config["x"] == 0.3 else 3)
    results = auto(space, scheduler=AutoScheduler(12, time_attr="epoch"))
    assert results.get_best_result().config["x"] == 0.3
    assert results.get_best_result().metrics["epoch"] == 12


def test_it_trains_and_seeks_configs_that_meet_the_constraints(auto):
    results = auto(num_samples=30, constraints=["size <= 0.4"])
    best = results.get_best_result()
    assert best.config["y"] <= 0.4
    assert best.metrics["epoch"] == EPOCHS
    assert sum(result.config["y"] <= 0.4 for result in list(results)[15:]) >= 10


def test_with_a_searcher_it_only_schedules(auto):
    results = auto(num_samples=8, search_alg="optuna", max_concurrent_trials=2)
    assert results.num_terminated == 8
    assert {1, EPOCHS} <= {result.metrics["epoch"] for result in results}


def test_what_it_cannot_honour_is_refused(auto):
    with pytest.raises(ValueError, match="points_to_evaluate"):
        auto(scheduler=AutoScheduler(5, points_to_evaluate=[{"x": 0}]), search_alg="optuna")
    with pytest.raises(ValueError, match="AutoScheduler"):
        auto(metric=["loss", "size"], mode=["min", "min"])
    with pytest.raises(ValueError, match=r"AutoScheduler cannot honour TuneConfig\(repeats"):
        auto(repeats=2, num_to_keep=None)
    with pytest.raises(ValueError, match="max_t"):
        AutoScheduler(0)


@pytest.mark.parametrize("size", [1, 65, 128])
def test_the_inverse_by_halves_is_numpys(size):
    factor = np.random.default_rng(0).random((size, 5))
    matrix = factor @ factor.T + 0.01 * np.eye(size)
    assert np.allclose(inverse(matrix), np.linalg.inv(matrix))


def test_the_models_gradient_is_that_of_its_log_posterior():
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.random((12, 2)), rng.integers(3, size=12)])
    values = rng.normal(size=12)
    prior = typical_settings(3)

    def model(settings):
        return GaussianProcess(points, values, settings, np.array([False, False, True]))

    def log_posterior(settings):
        precision = model(settings)._inverse
        fit = values @ precision @ values - np.linalg.slogdet(precision)[1]
        return -(fit + ((settings - prior) ** 2).sum()) / 2

    settings = prior + rng.normal(0, 0.3, 5)
    nudges = 1e-4 * np.eye(5)
    slopes = [(log_posterior(settings + h) - log_posterior(settings - h)) / 2e-4 for h in nudges]
    assert model(settings).gradient() == pytest.approx(slopes, abs=1e-3)


@pytest.mark.heavy
def test_the_benchmark_ranks_it_above_random_search_on_made_up_curves(tmp_path):
    rng = np.random.default_rng(0)
    axes = [{"name": name, "low": 0, "high": 1, "log": False, "integer": False} for name in "abcd"]
    for name in ("one", "two"):
        places = rng.random((2000, 4))
        floors = ((places - rng.random(4)) ** 2).sum(axis=1)
        np.savez(
            tmp_path / f"{name}.npz",
            about=json.dumps({"family": "bowls", "space": axes}),
            places=(places * 65535).astype("uint16"),
            losses=floors[:, None] + 0.2 / np.arange(1, 21) ** 0.5,
            costs=np.ones(2000),
        )
    options = "--seeds 2 --jobs 1 --parts rivals --methods auto optuna random"
    command = [sys.executable, BENCHMARK, tmp_path, *options.split()]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    auto, _, random = (float(line[32:].split()[0]) for line in table.splitlines()[-3:])
    assert auto < random / 2


def test_an_early_leader_that_fails_does_not_keep_the_others_from_finishing(fit):
    def fragile(config):
        if config["x"] == 0:
            tune.report({"loss": 0.0})
            raise MemoryError
        for _ in range(EPOCHS):
            tune.report({"loss": 1 / config["x"]})

    space = {"x": tune.grid_search([0, 1, 2, 3, 4])}
    backend = tune.LocalBackend(num_cpus=1)
    results = fit(fragile, space, scheduler=AutoScheduler(EPOCHS), backend=backend, **GOAL)
    assert results[4].metrics["training_iteration"] == EPOCHS
