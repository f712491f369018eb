"""The trials of an experiment that Ray Tune wrote, read from its JSON files alone."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from steadytune.errors import StorageError
from steadytune.experiment import keys
from steadytune.experiment.records import Status
from steadytune.experiment.values import flatten
from steadytune.storage.stores.base import Store

_STATE = "experiment_state-"


class RayTrial(NamedTuple):
    """What a warm start needs of one of Ray Tune's trials."""

    id: str
    status: Status
    config: dict[str, Any]
    scores: list[float]  # its last value of each metric, or none at all


def is_rays(store: Store) -> bool:
    """Whether Ray Tune has written an experiment in this folder."""
    return any(name.startswith(_STATE) or name == "tuner.pkl" for name in store.children(""))


def read_trials(store: Store, metrics: Sequence[str]) -> Iterator[RayTrial]:
    """Each trial that Ray Tune wrote in an experiment's folder."""
    statuses = _statuses(store)
    for folder in store.children(""):
        files = store.children(folder)
        # Only Ray writes params.pkl, which tells its trials' folders from ours.
        if keys.EXPR_PARAM_FILE not in files or "params.pkl" not in files:
            continue
        config = _parse(store, f"{folder}/{keys.EXPR_PARAM_FILE}")
        last = _last_values(store, folder) if keys.EXPR_RESULT_FILE in files else {}
        if statuses:
            # Ray's snapshot lags behind its results, and knows nothing of the newest trials.
            status = statuses.get(folder, Status.RUNNING)
        elif keys.EXPR_ERROR_FILE in files:
            status = Status.ERROR
        else:
            status = Status.TERMINATED
        if status is not Status.ERROR and last.get(keys.DONE) is True:
            status = Status.TERMINATED
        scores = [last[name] for name in metrics if isinstance(last.get(name), int | float)]
        if len(scores) != len(metrics):
            scores = []
        yield RayTrial(last.get(keys.TRIAL_ID, folder), status, config, scores)


def _last_values(store: Store, folder: str) -> dict[str, Any]:
    """The last value that a trial reported under each flat name."""
    last: dict[str, Any] = {}
    for line in store.get(f"{folder}/{keys.EXPR_RESULT_FILE}").splitlines():
        with contextlib.suppress(ValueError):  # Ray may have died half way through a line.
            last.update(flatten(_as_dict(line)))
    return last


def _statuses(store: Store) -> dict[str, Status]:
    """What Ray's newest snapshot says of each trial's folder. Its pickles are left alone."""
    for name in reversed(store.children("")):
        if name.startswith(_STATE):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                # Each entry is a list whose first item is the trial, as JSON text of its own.
                entries = json.loads(store.get(name))["trial_data"]
                trials = [json.loads(entry[0]) for entry in entries]
                return {trial["relative_logdir"]: Status(trial["status"]) for trial in trials}
    return {}


def _as_dict(text: bytes) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise ValueError(f"it holds a {type(value).__name__}")
    return value


def _parse(store: Store, key: str) -> dict[str, Any]:
    try:
        return _as_dict(store.get(key))
    except ValueError as error:
        raise StorageError(
            f"{store.locate(key)} is not a config in JSON ({error}). Remove it."
        ) from None
