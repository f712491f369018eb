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
from steadytune.storage.run import Run, run_numbers
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.folder import Folder
from steadytune.storage.stores.object_store import ObjectStore

_TITLES = ("experiment", "run", "state", "started", "trials", "best")


def ls(store: Store, *, as_json: bool) -> None:
    """List every run. If some cannot be read, raise the first one's error after the list."""
    summaries = list(filter(None, map(_summary_of, _runs_under(store))))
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


def _runs_under(store: Store) -> list[Run]:
    """The runs of `store` if it is an experiment, and else those of the experiments in it."""
    if run_numbers(store):
        experiments = [store]
    else:
        experiments = [_child_store(store, name) for name in store.children("")]
    return [
        Run(experiment, number)
        for experiment in experiments
        for number in _permitted_run_numbers(experiment)
    ]


def _child_store(store: Store, name: str) -> Store:
    if isinstance(store, ObjectStore):
        return store.at(store.address.path(name))
    return Folder(store.locate(name))


def _permitted_run_numbers(store: Store) -> list[int]:
    try:
        return run_numbers(store)
    except PermissionError:  # A storage path may hold folders such as lost+found.
        return []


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
