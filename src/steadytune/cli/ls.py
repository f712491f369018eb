"""The verb `ls`, which lists the runs of one experiment, or of all under a storage path."""

from steadytune.cli.output import date, say, say_json, table
from steadytune.cli.run_summary import (
    Document,
    best_trials,
    describe_counts,
    describe_score,
    location_of,
    summarise,
)
from steadytune.errors import StorageError, UnavailableError
from steadytune.results.live import LiveRun
from steadytune.storage.run import Run, runs_under
from steadytune.storage.stores.base import Store

_TITLES = ("experiment", "run", "state", "started", "trials", "best")


def ls(store: Store, *, as_json: bool) -> None:
    """List every run. If some cannot be read, raise the first one's error after the list."""
    summaries = list(filter(None, map(_summary_of, runs_under(store))))
    if not summaries:
        raise StorageError(
            f"{store.locate()} holds no steadytune experiment. Give a storage_path, or "
            "<storage_path>/<name>."
        )
    if as_json:
        say_json(summaries)
    else:
        rows = [_TITLES, *map(_row, summaries)]
        say(*table(rows))
    for summary in summaries:
        if "error" in summary:
            raise StorageError(summary["error"])


def _summary_of(run: Run) -> Document | None:
    """The run's summary or its error, or None if its journal has no entry yet."""
    try:
        live_run = LiveRun(run)
    except UnavailableError:
        raise
    except StorageError as error:  # One bad run must not hide the others.
        return location_of(run) | {"state": "unreadable", "error": str(error)}
    return summarise(live_run) if live_run.state.entries else None


def _row(summary: Document) -> list[str]:
    start = [summary["experiment"], str(summary["run"]), summary["state"]]
    if "error" in summary:
        return [*start, "", "", ""]
    scores = (describe_score(metric, best) for metric, best in best_trials(summary).items())
    return [*start, date(summary["started"]), describe_counts(summary), ", ".join(scores)]
