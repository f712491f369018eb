"""A trainable that shows how it was resumed, and a way to cut its run short at a known step."""

import csv
import json
from pathlib import Path

import pytest
from support import chain, expected_digest, history, report_with, state_of

import steadytune as tune


def train(config):
    """Raises in step `fail_at` until its trial has begun more than `failures` times."""
    starts = Path(tune.get_context().get_trial_dir(), "starts")
    state = state_of(tune.get_checkpoint(), {"step": 0, "digest": ""})
    with starts.open("a") as file:
        print(state["step"], file=file)
    may_fail = len(starts.read_text().split()) <= config.get("failures", 1)
    for step in range(state["step"] + 1, config.get("steps", 6) + 1):
        if may_fail and step == config.get("fail_at"):
            raise ZeroDivisionError("a bad batch")
        state = {"step": step, "digest": chain(state["digest"], step)}
        metrics = {**state, "loss": config.get("x", 1) / step}
        if step % config.get("every", 1):
            tune.report(metrics)
        else:
            report_with(state, metrics)


def starts(result):
    """The step that each of the trial's attempts began after."""
    return [int(step) for step in Path(result.path, "starts").read_text().split()]


class Cut(tune.Callback):
    """Stops the run so that the trial which gets there first is paused after step `at`."""

    def __init__(self, at):
        self.at = at

    def on_trial_result(self, iteration, trials, trial, result, **info):
        if result["step"] == self.at - 1:
            raise RuntimeError("cut short")


def cut_short(fit, space=None, *, at, callbacks=(), trainable=train, **settings):
    with pytest.raises(tune.TuneError, match="cut short"):
        fit(trainable, space, callbacks=[*callbacks, Cut(at)], **settings)


def assert_whole(result, steps=6):
    """The trial took each step once and in order, by its history and by its exported files."""
    expected = list(range(1, steps + 1))
    assert (result.status, result.metrics["digest"]) == ("TERMINATED", expected_digest(steps))
    assert history(result) == history(result, "step") == expected
    lines = Path(result.path, "result.json").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == expected
    with open(Path(result.path, "progress.csv")) as file:
        assert [int(row["step"]) for row in csv.DictReader(file)] == expected


def contents(folder):
    """All that is in a folder, but the lock, which names whoever tried last."""
    paths = [path for path in Path(folder).rglob("*") if path.name != "driver.lock"]
    return {path: path.is_file() and path.read_bytes() for path in paths}
