"""Simulates many seeds: `make soak`, or `make soak SEEDS=1 FIRST=1234` to repeat one."""

import argparse
import contextlib
import sys
import time
from collections import Counter

from simulator import soak

MAX_FAILED = 10
SEEDS_PER_LINE = 5_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, help="processes; by default one per CPU")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    began = time.monotonic()
    tally = Counter()
    with contextlib.closing(soak.tallies(seeds, options.jobs)) as batches:
        for counts in batches:
            tally += counts
            if tally[soak.FAILED] >= MAX_FAILED:
                break
            done = tally["seeds"] + tally[soak.FAILED]
            if done % SEEDS_PER_LINE == 0:  # so that a soak that is cut short can go on from here
                print(f"{tally[soak.FAILED]} failed before seed {seeds.start + done}", flush=True)
    if tally[soak.FAILED]:
        sys.exit(f"{tally[soak.FAILED]} seeds failed, and {tally['seeds']:,} passed.")
    for what, count in sorted(tally.items()):
        print(f"{count:>12,} {what}")
    print(f"{len(seeds):,} seeds passed in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
