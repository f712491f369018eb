import random
from math import inf, nan

import pytest
from journals import RunBuilder

from steadytune.display.board import Board
from steadytune.experiment import records as r
from steadytune.experiment.records import Cause, Status
from steadytune.experiment.trial import searched
from steadytune.results.grid import ResultGrid


class Follower:
    def __init__(self, writer):
        self.board = Board(writer.state)
        writer.observers.append(self)

    def observe(self, record, state):
        self.board.observe(record)


@pytest.mark.parametrize("mode", ["min", "max"])
def test_best_so_far_is_always_what_get_best_result_picks(tmp_path, mode):
    writer = RunBuilder(tmp_path, metric="score", mode=mode)
    board = Follower(writer).board
    draw = random.Random(0)
    writer.trial([5])
    trials = [writer.create() for _ in range(6)]
    for _ in range(200):
        trial = draw.choice(trials)
        chance = draw.random()
        if trial not in writer.state.running:
            writer.start(trial)
        elif chance < 0.15:
            writer.end(trial, Status.PAUSED, Cause.YIELDED, "paused")
        elif chance < 0.25:
            writer.fail(trial, OSError(), retry=True)
        elif chance < 0.35:
            writer.report(trial, {"other": 1})
        else:
            writer.report(trial, {"score": draw.choice([nan, inf, *range(10)])}, chance > 0.9)
        expected = ResultGrid(writer.run, writer.state).get_best_result()
        assert board.best().id == expected.metrics["trial_id"]


def test_running_trials_come_first_then_the_best_then_the_recent(tmp_path):
    writer = RunBuilder(tmp_path, metric="score", mode="max")
    board = Follower(writer).board
    done = [writer.trial([score]) for score in [8, 9, *[0] * 100]]
    running = writer.start(writer.create())
    expected = [running, done[1], done[0], done[-1], done[-2]]
    assert [trial.id for trial in board.shown(5)] == expected
    assert [trial.id for trial in Board(writer.state).shown(5)] == expected
    assert board.shown(0) == []


def test_searched_values_follow_a_clone(tmp_path):
    writer = RunBuilder(tmp_path)
    donor = writer.trial([1], save=True)
    config = {"opt": {"lr": 1}, "sizes": [8, 16], "fixed": 0}
    writer.write(r.Created("t", "t", "t", config, {"opt/lr": 1, "sizes/1": 16}))
    cloned = {"opt": {"lr": 2}, "sizes": [8, 32], "fixed": 5}
    writer.write(
        r.Cloned("t", donor, next(iter(writer.state.checkpoints)), cloned, {"fixed": [0, 5]})
    )
    assert searched(writer.state.trials["t"]) == {"opt/lr": 2, "sizes/1": 32, "fixed": 5}


@pytest.mark.parametrize(
    ("planned", "budget", "fraction", "words"),
    [
        (None, None, None, "1 finished in 30s"),
        (4, None, 0.25, "1/4 finished in 30s"),
        (10**9, 60, 0.5, "1/1,000,000,000 finished in 30s of 1m00s"),
        (0, 10, 1.0, "1/1 finished in 30s of 10s"),
    ],
)
def test_progress_is_towards_the_nearer_end(tmp_path, planned, budget, fraction, words):
    writer = RunBuilder(tmp_path, planned=planned, time_budget_s=budget)
    writer.trial([1])
    writer.elapsed = 30
    writer.close()
    board = Board(writer.state)
    assert (board.fraction(), board.progress()) == (fraction, words)


def test_a_new_board_scores_a_trial_whose_last_result_lacks_the_metric(tmp_path):
    writer = RunBuilder(tmp_path, metric="score", mode="max")
    writer.trial([1])
    best = writer.trial([2, {"test_score": 0}])
    assert Board(writer.state).best().id == best
