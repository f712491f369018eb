"""Which checkpoints are left on the disk after a real search."""

import math

import pytest
from support import checkpoint_folders, report_with, state_of

import steadytune as tune


def scores(config):
    for step, score in enumerate(config["scores"], 1):
        report_with({"step": step, "score": score}, {"score": score, "other": -step})


def steps_on_disk(result):
    return [int(name[-6:]) + 1 for name in checkpoint_folders(result)]


def test_the_best_checkpoint_of_the_run_outlives_num_to_keep(fit):
    space = {"scores": tune.grid_search([[0.5, 0.9, 0.6], [0.7, 0.7, 0.7]])}
    results = fit(scores, space, metric="score", mode="max", num_to_keep=1)
    a, b = results
    assert results.get_best_result().path == b.path
    assert results.get_best_result(scope="all").path == a.path
    assert state_of(results.get_best_checkpoint()) == {"step": 2, "score": 0.9}
    assert state_of(tune.load(results.experiment_path).get_best_checkpoint())["step"] == 2
    assert (steps_on_disk(a), steps_on_disk(b)) == ([2, 3], [3])


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, [1, 2, 3, 4, 5, 6]),
        ({"num_to_keep": 2}, [5, 6]),
        ({"num_to_keep": 2, "checkpoint_score_attribute": "score"}, [2, 4, 6]),
        ({"num_to_keep": 1, "checkpoint_score_attribute": "score"}, [4, 6]),  # ties keep the newer
        (
            {
                "num_to_keep": 1,
                "checkpoint_score_attribute": "score",
                "checkpoint_score_order": "min",
            },
            [1, 6],
        ),
        (
            {
                "num_to_keep": 2,
                "checkpoint_score_attribute": "score",
                "metric": "score",
                "mode": "min",
            },
            [1, 5, 6],
        ),
        (
            {
                "num_to_keep": 1,
                "checkpoint_score_attribute": "other",
                "metric": "score",
                "mode": "max",
            },
            [1, 4, 6],
        ),
    ],
)
def test_a_trial_keeps_its_best_its_latest_and_the_runs_best(fit, settings, kept):
    (result,) = fit(scores, {"scores": [1, 9, math.nan, 9, 2, 3]}, **settings)
    assert steps_on_disk(result) == kept
    assert state_of(result.checkpoint)["step"] == 6


def test_trials_outside_the_best_give_up_their_checkpoints(fit):
    curves = [[1, 2], [99, 0], [3, 5], [3, 4], [1, 3]]
    space = {"scores": tune.grid_search(curves)}
    results = fit(scores, space, metric="score", mode="max", keep_best_trials=2)
    assert [steps_on_disk(result) for result in results] == [[], [1], [1, 2], [1, 2], []]
    assert results[0].checkpoint is None


def test_an_errored_trial_keeps_its_checkpoint_whatever_its_rank(fit):
    def train(config):
        scores(config)
        assert config["scores"] != [0]

    space = {"scores": tune.grid_search([[0], [5]])}
    results = fit(train, space, metric="score", mode="max", keep_best_trials=1)
    assert [(result.status, steps_on_disk(result)) for result in results] == [
        ("ERROR", [1]),
        ("TERMINATED", [1]),
    ]
