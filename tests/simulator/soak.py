"""Runs many seeds in several processes."""

import gc
import multiprocessing
import os
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from simulator.world import simulate

FAILED = "failed seeds"
BATCH = 100


def run_seeds(seeds):
    gc.collect()  # or the last batch's garbage would be frozen too
    gc.freeze()  # or each full collection would visit every library
    tally = Counter()
    for seed in seeds:
        try:
            tally += simulate(seed)
        except Exception:
            traceback.print_exc()
            tally[FAILED] += 1
    return tally


def tallies(seeds, jobs):
    """Yield what happened in each batch of seeds, in their order."""
    batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
    os.environ["OMP_NUM_THREADS"] = "1"  # Each core has a process already.
    # Every platform can spawn, so the soak starts in the same way on all of them.
    executor = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
    try:
        yield from executor.map(run_seeds, batches)
    finally:
        executor.shutdown(cancel_futures=True)
