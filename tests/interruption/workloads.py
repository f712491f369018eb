"""Trainables that log their steps in a side folder, and can be held inside any step."""

import os
import signal
import time
from pathlib import Path

from support import chain, report_with, state_of

import steadytune as tune


def note(side, *words):
    """One write to the end of a file, so that no kill tears or loses it."""
    descriptor = os.open(Path(side, "steps.log"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{' '.join(map(str, words))}\n".encode())
    os.close(descriptor)


def take_step(config, step, digest):
    side = config["side"]
    x = config["x"]
    note(side, "start", x, step)
    time.sleep(config.get("step_s", 0))
    while Path(side, f"hold-{x}-{step}").exists():
        time.sleep(0.005)
    return {"digest": chain(digest, step), "loss": (x * 7 % 16 + x * step % 5) / step}


def train(config):
    """Takes `config["steps"]` steps, with a checkpoint at each."""
    state = state_of(tune.get_checkpoint(), {"step": 0, "digest": ""})
    for step in range(state["step"] + 1, config["steps"] + 1):
        metrics = take_step(config, step, state["digest"])
        state = {"step": step, "digest": metrics["digest"]}
        report_with(state, metrics)
        note(config["side"], "returned", config["x"], step)
        if config.get("die_after") == [config["x"], step]:
            os.kill(os.getpid(), signal.SIGKILL)


class Stepper(tune.Trainable):
    def setup(self, config):
        self.state = {"step": 0, "digest": ""}

    def step(self):
        step = self.state["step"] + 1
        metrics = take_step(self.config, step, self.state["digest"])
        self.state = {"step": step, "digest": metrics["digest"]}
        return metrics | {"done": step == self.config["steps"]}

    def save_checkpoint(self, folder):
        return self.state

    def load_checkpoint(self, state):
        self.state = state


class KillDriver(tune.Callback):
    """Kills the driver once the journal has this result, before the worker is answered."""

    def __init__(self, iteration):
        self.iteration = iteration

    def on_trial_result(self, result, **info):
        if result["training_iteration"] == self.iteration:
            os.kill(os.getpid(), signal.SIGKILL)
