"""Trainables, schedulers and searchers that do something unusual."""

import asyncio
import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

from cluster_jobs import search, where
from support import report_with, state_of

import steadytune as tune
from steadytune.schedulers import FIFOScheduler
from steadytune.search import Searcher
from steadytune.worker import session


def quick(config):
    return {"loss": 1, "pid": os.getpid(), "node": where()}


def dawdle(config):
    """Once, it loses the CPU between sending a report and waiting for the answer."""
    link = session.current._link
    send = link.send

    def send_and_stall(message):
        send(message)
        time.sleep(0.3 if getattr(message, "iteration", None) == 2 else 0)

    link.send = send_and_stall
    for step in range(5):
        report_with(step, {"step": step})


def swallow_stop(config):
    while True:
        with contextlib.suppress(SystemExit):
            tune.report({})


def use_event_loop(config):
    return {"answer": asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 42))}


async def report_in_tasks(config):
    async def count():
        while True:
            await asyncio.sleep(0)
            tune.report({})

    await asyncio.gather(*(count() for _ in range(8)))


class NeverCleansUp(tune.Trainable):
    def step(self):
        if self.config["hangs"]:
            raise RuntimeError("so it is cleaned up when its actor leaves")
        return {"done": True}

    def cleanup(self):
        time.sleep(600 if self.config["hangs"] else 0)


class NeverChooses(FIFOScheduler):
    def choose_trial_to_run(self, tune_controller):
        return None


class SlowSearcher(Searcher):
    def suggest(self, trial_id):
        time.sleep(0.5)
        return {}

    def on_trial_complete(self, trial_id, result=None, error=False):
        pass


def append_and_fail_once(config):
    start = state_of(tune.get_checkpoint(), 0)
    for step in range(start + 1, 5):
        with open("log.csv", "a") as file:
            file.write(f"{step}\n")
        report_with(step, {})
        if "signals" in config:
            config["signals"].hold(f"step-{step}")
        if step == 2:
            raise RuntimeError("once")


def save_a_program(config):
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            return {"said": subprocess.check_output([f"{folder}/checkpoint_000001/run"], text=True)}
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "checkpoint_000001/run")
        program.parent.mkdir()
        program.write_text("#!/bin/sh\nprintf hello")
        program.chmod(0o755)
        tune.report({}, checkpoint=tune.Checkpoint.from_directory(folder))
    raise RuntimeError("once")


def fail_in_a_task(config):
    import ray

    ray.get(ray.remote(lambda: int("x")).remote())


def own_request(config):
    return config["request"]


def search_in_filesystem(root, trainable):
    from pyarrow import fs

    filesystem = fs.SubTreeFileSystem(root, fs.LocalFileSystem())
    search(trainable, {}, "fs", storage_filesystem=filesystem)


def search_with_references(path, **settings):
    """Each call makes references of its own, as a script that is run again does."""
    import numpy as np
    import ray

    held = ray.put(1000)

    def train(config, given):
        total = sum(ray.get([held, given, config["fixed"]["ref"]])) + ray.get(config["varied"])[0]
        if not tune.get_checkpoint():
            report_with(0, {})
            raise RuntimeError("once")
        return {"total": int(total)}

    varied = tune.grid_search([ray.put(np.full(3, number)) for number in (1, 2)])
    space = {"varied": varied, "fixed": {"ref": ray.put(10)}}
    search(train, space, path, data={"given": ray.put(100)}, **settings)
