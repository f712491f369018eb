"""Simulates many seeds: `make soak`, or `make soak SEEDS=1 FIRST=1234` to repeat one."""

import argparse
import gc
import multiprocessing
import sys
import time
import traceback
from collections import Counter

from simulator.world import simulate

FAILED = "failed seeds"
MAX_FAILED = 10


def run_seeds(seeds):
    gc.freeze()  # or each full collection would visit every library
    tally = Counter()
    for seed in seeds:
        try:
            tally += simulate(seed)
        except Exception:
            traceback.print_exc()
            tally[FAILED] += 1
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, help="processes; by default one per CPU")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    batches = [seeds[start : start + 100] for start in range(0, len(seeds), 100)]
    began = time.monotonic()
    tally = Counter()
    with multiprocessing.Pool(options.jobs) as pool:
        for counts in pool.imap(run_seeds, batches):
            tally += counts
            if tally[FAILED] >= MAX_FAILED:
                break
            if sys.stdout.isatty():
                print(f"{tally['seeds']} seeds", end="\r")
    if tally[FAILED]:
        sys.exit(f"{tally[FAILED]} seeds failed, and {tally['seeds']:,} passed.")
    for what, count in sorted(tally.items()):
        print(f"{count:>12,} {what}")
    print(f"{len(seeds):,} seeds passed in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
