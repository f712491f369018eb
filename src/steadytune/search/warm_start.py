"""Reading the results of earlier experiments, for `TuneConfig(warm_start=...)`."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from steadytune.errors import StorageError, log
from steadytune.experiment import records as r
from steadytune.experiment.history import LastValues
from steadytune.experiment.values import decode, describe, flatten
from steadytune.search import ray_folder
from steadytune.storage.run import Run, find_run, runs_in
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.locations import open_store

MISFIT = "outside the search space"


@dataclass(frozen=True)
class Location:
    """All that a run's stored definition keeps of an experiment to learn from."""

    path: str
    run: int | None = None
    store: Store | None = field(default=None, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # The store is left out of the pickle, because it may hold credentials.
        return Location, (self.path, self.run)


@dataclass(frozen=True)
class Past:
    """A finished trial of another run."""

    config: dict[Any, Any]
    scores: list[float]  # one for each objective
    varied: dict[str, Any] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict)


def locations(given: Any, options: Mapping[str, Any] | None) -> list[Location]:
    """Where `warm_start` points, whatever the working directory is later.

    A URI with no query of its own is opened with the run's storage `options`.
    """
    if given is None:
        return []
    many = given if isinstance(given, list | tuple) else [given]
    return [_location(each, options) for each in many]


def _location(given: Any, options: Mapping[str, Any] | None) -> Location:
    if isinstance(given, Location | str | os.PathLike):
        path = given.path if isinstance(given, Location) else str(given)
        run = given.run if isinstance(given, Location) else None
        is_plain_uri = "://" in path and "?" not in path and not path.startswith("file:")
        store = open_store(path, options if is_plain_uri else None)
        return Location(store.locate(), run, store)
    # This is a ResultGrid, whose class is in a layer that this module may not import.
    if hasattr(given, "experiment_path") and hasattr(given, "_view"):
        return Location(given.experiment_path, given._view.run.number, given._view.run.store)
    raise TypeError(
        "warm_start takes an experiment's path, a ResultGrid or a list of them, "
        f"not {describe(given)}."
    )


def read_pasts(
    places: Sequence[Location], metrics: Sequence[str], own: Run, is_resume: bool
) -> tuple[list[Past], Counter[str]]:
    """The finished trials of these runs, each run once, and a count of the rest by reason."""
    pasts: list[Past] = []
    left_out: Counter[str] = Counter()
    seen = set()
    for location in places:
        try:
            found = list(_trials(location, metrics, own))
        except StorageError as error:
            if not is_resume:
                raise StorageError(f"warm_start cannot be read: {error}") from error
            log.warning("The run goes on without a warm_start that cannot be read: %s", error)
            continue
        for identity, status, past in found:
            if identity in seen:
                continue
            seen.add(identity)
            if status is r.Status.ERROR:
                left_out["failed"] += 1
            elif status is not r.Status.TERMINATED:
                left_out["unfinished"] += 1
            elif not past.scores:
                left_out[f"without {' and '.join(map(repr, metrics))}"] += 1
            else:
                pasts.append(past)
    return pasts, left_out


def _trials(
    location: Location, metrics: Sequence[str], own: Run
) -> Iterator[tuple[object, r.Status, Past]]:
    """Each trial of a run of ours or of Ray Tune's: a key unique to it, its status and results."""
    store = location.store or open_store(location.path)
    if location.run is None and ray_folder.is_rays(store):
        for ray_trial in ray_folder.read_trials(store, metrics):
            past = Past(ray_trial.config, ray_trial.scores, flatten(ray_trial.config))
            yield ray_trial.id, ray_trial.status, past
        # A script that was switched over may have added runs of ours to Ray's folder since.
        if all(_is_own(store, own) and run.number == own.number for run in runs_in(store)):
            return
    latest = [LastValues(metric) for metric in metrics]
    state = _find(store, location, own).read(latest)
    for trial in state.listed():
        # A clone's origin describes a config that it no longer has.
        origin = {} if trial.clones else trial.created.origin
        found = [value for each in latest if (value := each.values.get(trial.id)) is not None]
        scores = found if len(found) == len(metrics) else []
        past = Past(decode(trial.config), scores, decode(trial.created.varied), origin)
        yield (state.opened.run_id, state.opened.seed, trial.id), trial.next_status, past


def _is_own(store: Store, own: Run) -> bool:
    return os.path.realpath(store.locate()) == os.path.realpath(own.store.locate())


def _find(store: Store, location: Location, own: Run) -> Run:
    """The run that a location means. Where that is this very run, it means the one before."""
    run = find_run(store, location.run)
    if _is_own(run.store, own) and run.number == own.number:
        if own.number == 1:
            raise StorageError(f"{location.path} is this very run, whose results are known.")
        return find_run(run.store, own.number - 1)
    return run


def tell_of(learned: int, left_out: Counter[str]) -> None:
    """Say, in one message, which earlier trials the search does not learn from."""
    left_out = Counter({reason: count for reason, count in left_out.items() if count > 0})
    if left_out:
        log.warning(
            "The search learns from %d of %d earlier trials. Left out: %s.",
            learned,
            learned + left_out.total(),
            ", ".join(f"{count} {reason}" for reason, count in left_out.items()),
        )
