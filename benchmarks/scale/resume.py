"""How long a large search takes from a `kill -9` to running a trial again, and to be loaded."""

import json
import multiprocessing
import os
import signal
import tempfile
import time
from pathlib import Path

import psutil
from searches import Search, in_fresh_process, spread, train

import steadytune as tune

TRIALS = 100_000
FEW_TRIALS = 1_000  # the driver's memory is compared with that after so many


def drive(folder, trials):
    """Run or resume a search whose trials, after so many, leave a mark and never end."""

    def train_or_wait(config):
        number = int(tune.get_context().get_trial_id().rpartition("_")[2])
        if number >= trials:
            Path(folder, "running").touch()
            signal.pause()
        train(config)

    Search("ASHA", trials + 10, reports=1).fit(folder, train_or_wait)


def run_and_kill(folder, trials):
    """Seconds from the start of a driver's process until it has left the mark, and its memory."""
    mark = Path(folder, "running")
    mark.unlink(missing_ok=True)
    driver = multiprocessing.get_context("spawn").Process(target=drive, args=(folder, trials))
    os.sync()
    began = time.perf_counter()
    driver.start()
    while not mark.exists():
        assert driver.is_alive()
        time.sleep(0.01)
    seconds = time.perf_counter() - began
    process = psutil.Process(driver.pid)
    memory = process.memory_info().rss
    driver.kill()
    driver.join()
    return seconds, memory


def load(folder, trials):
    began = time.perf_counter()
    assert tune.load(f"{folder}/scale").num_terminated >= trials - 1
    return time.perf_counter() - began


def parse(folder):
    """Seconds for `json.loads` to read the journal's lines: the yardstick for opening a run."""
    files = Path(folder).glob("scale/runs/*/journal/*.jsonl")
    lines = [line for file in files for line in file.read_text().splitlines()]
    began = time.perf_counter()
    for line in lines:
        json.loads(line)
    return time.perf_counter() - began


def measure(share, repeats):
    trials = max(int(TRIALS * share), 2 * FEW_TRIALS)
    # A killed driver's workers may write for a moment longer.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as few:
        _, least_memory = run_and_kill(few, FEW_TRIALS)
    with tempfile.TemporaryDirectory() as folder:
        seconds, memory = run_and_kill(folder, trials)
        each = (memory - least_memory) / (trials - FEW_TRIALS)
        print(f"{trials:,} trials with ASHA: {seconds:.0f} s, {each:.0f} B each", flush=True)
        times = {"json.loads": [], "resume": [], "load": []}
        for _ in range(repeats):
            times["json.loads"].append(in_fresh_process(parse, folder).seconds)
            times["resume"].append(run_and_kill(folder, trials)[0])
            times["load"].append(in_fresh_process(load, folder, trials).seconds)
    for name, found in times.items():
        ratios = [one / other for one, other in zip(found, times["json.loads"], strict=True)]
        print(f"  {name}: {spread(found, '.2f')} s, {spread(ratios, '.1f')} times json.loads")
