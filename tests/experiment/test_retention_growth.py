"""Retention's work is counted, not timed: each look at a checkpoint's score is one unit."""

import math
import random

import pytest

from steadytune.controller.checkpoints import CheckpointKeeper
from steadytune.controller.events import StoreCheckpoint
from steadytune.controller.recorder import Recorder
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.experiment.steps import Step
from steadytune.experiment.values import encode_metrics


class OneTrial:
    """A trial that saves at each result, under the real `CheckpointKeeper`, whose store lags."""

    def __init__(self, num_to_keep):
        self.state = RunState()
        self.recorder = Recorder(self.state)
        self.keeper = CheckpointKeeper(self.recorder)
        self.recorder.observers.append(self.keeper)
        self.storing = []
        retention = r.Retention(num_to_keep, "score")
        self.recorder.record(r.Opened("", r.Process("", 0), "", "", 0, "score", "max", retention))
        self.recorder.record(r.Created("t", "t", "t", {}))
        self.recorder.record(r.Started("t", 1))

    def save(self, number, score, amended=None):
        self.recorder.record(r.Reported("t", encode_metrics({"score": score}), number + 1, 0, 0))
        self.recorder.record(r.Staged("t", f"t/{number}", r.Manifest({})))
        if amended is not None:
            self.recorder.record(r.Amended("t", {"score": amended}))
        self._advance()

    def store_one(self):
        self.keeper.stored(self.storing.pop(0))
        self._advance()

    def _advance(self):
        self.keeper.release()
        self.keeper.store_more(machines=1)
        commands = self.recorder.take()
        self.storing += [each.checkpoint.key for each in commands if type(each) is StoreCheckpoint]


@pytest.mark.parametrize("is_amended", [False, True])
def test_a_checkpoint_costs_the_same_however_many_are_kept(monkeypatch, is_amended):
    looks = []
    number = Step.number

    def counted_number(step, key):
        looks.append(key)
        return number(step, key)

    monkeypatch.setattr(Step, "number", counted_number)

    def cost(count):
        looks.clear()
        trial = OneTrial(count // 2)
        draws = random.Random(0)
        for step in range(count):
            score = draws.random()
            if is_amended:
                # A callback that lowers each new best score unseats the run's best checkpoint.
                trial.save(step, 2.0, amended=score)
            else:
                trial.save(step, score)
            if step % 2:
                trial.store_one()
        return len(looks) / count

    assert cost(800) < 1.2 * cost(100)


def test_a_lagging_store_ends_with_the_best_and_the_latest():
    draws = random.Random(1)
    scores = [draws.choice([math.nan, *range(20)]) for _ in range(200)]
    trial = OneTrial(30)
    for step, score in enumerate(scores):
        trial.save(step, score)
        if step % 3 == 0:
            trial.store_one()
    while trial.storing:
        trial.store_one()
    ranked = sorted((score, step) for step, score in enumerate(scores) if not math.isnan(score))
    assert set(trial.state.checkpoints) == {f"t/{step}" for _, step in ranked[-30:]} | {"t/199"}
    assert trial.state.best.key == f"t/{ranked[-1][1]}"
