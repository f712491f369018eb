"""How much longer ten times the trials take, or ten times the reports, under each scheduler."""

import statistics
import tempfile

from searches import SCHEDULERS, Measurement, Search, in_fresh_process

TRIALS = 5_000
REPORTS = 50_000
REPORTING_TRIALS = 10  # how many share those reports


def seconds_beyond_start_up(folder, search):
    """A fixed cost would hide growth, so the time of a search of one trial is taken off."""
    smallest = Search(search.scheduler, trials=1, reports=1)
    smallest.fit(f"{folder}/imports")
    return search.fit(f"{folder}/timed") - smallest.fit(f"{folder}/start-up")


def compare(unit, count, search_of, repeats):
    """Print the figures of a search of a tenth of `count` trials or reports, and of them all."""
    sizes = (count // 10, count)
    runs = {size: [] for size in sizes}
    with tempfile.TemporaryDirectory() as root:
        for repeat in range(repeats):
            for size in sizes:  # in turns, so that the machine's drift falls on both
                folder = f"{root}/{repeat}-{size}"
                runs[size].append(
                    in_fresh_process(seconds_beyond_start_up, folder, search_of(size))
                )
    small, large = (
        Measurement(*map(statistics.median, zip(*runs[size], strict=True))) for size in sizes
    )
    print(f"{sizes[0]:,} {unit}, then {count:,}, with {search_of(count).scheduler}")
    growth = large.seconds / small.seconds
    print(f"  {small.seconds:.2f} s, then {large.seconds:.2f} s: {growth:.1f} times")
    each = (large.memory - small.memory) / (count - sizes[0])
    print(f"  {small.memory / 1e6:.0f} MB, then {large.memory / 1e6:.0f} MB: {each:.0f} B each")
    print(f"  {small.files:.0f} open files, then {large.files:.0f}", flush=True)


def measure_scheduler(name, share, repeats):
    pauses = name in ("promotion", "AutoScheduler")
    trials = int(share * TRIALS)
    compare("trials", trials, lambda size: Search(name, size, None if pauses else 1), repeats)
    compare(
        "reports",
        int(share * REPORTS),
        lambda size: Search(name, REPORTING_TRIALS, size // REPORTING_TRIALS),
        repeats,
    )


def measure(share, repeats):
    for name in SCHEDULERS:
        measure_scheduler(name, share, repeats)
