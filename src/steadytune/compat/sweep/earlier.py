"""Says where the trials that an experiment already has may come as a surprise."""

import os
from collections.abc import Iterator

from steadytune.compat.sweep.entries import quoted
from steadytune.compat.sweep.plan import Plan
from steadytune.display.text import counted
from steadytune.errors import TuneError
from steadytune.results.grid import load


def notes_on_earlier_trials(plan: Plan) -> Iterator[str]:
    folder = plan.location
    if not os.path.isdir(folder):
        return  # It is new, or in a bucket, which is too slow to read twice for a note.
    try:
        results = load(folder)
    except (TuneError, OSError):
        return  # The run itself mends or reports that.
    if not len(results):
        return
    configs = len(results) / plan.tune_config.repeats
    if plan.count is not None and plan.method != "grid" and plan.count < configs:
        yield (
            f"{folder} already has {counted(len(results), 'trial')}, so no more are made. "
            "--count and run_cap are totals, failed trials included. Raise the total, or give "
            "another --name."
        )
    latest = results[len(results) - 1].config or {}
    dropped = [name for name in latest if name not in plan.space]
    if dropped:
        yield (
            f"{folder} has trials with the parameter {quoted(str(dropped[0]))}, which this file "
            "lacks. They are kept, and ranked with the new ones. If this is another sweep, give "
            "another --name."
        )
