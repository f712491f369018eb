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
    id: str
    status: Status
    config: dict[str, Any]
    scores: list[float]  # its last value of each metric, or none at all


def is_rays(store: Store) -> bool:
    return any(name.startswith(_STATE) or name == "tuner.pkl" for name in store.children(""))


def read_trials(store: Store, metrics: Sequence[str]) -> Iterator[RayTrial]:
    statuses = _statuses(store)
    for folder in store.children(""):
        files = store.children(folder)
        if keys.EXPR_PARAM_FILE not in files or "params.pkl" not in files:  # which only Ray writes
            continue
        config = _parse(store, f"{folder}/{keys.EXPR_PARAM_FILE}")
        last = {}
        if keys.EXPR_RESULT_FILE in files:
            for line in store.get(f"{folder}/{keys.EXPR_RESULT_FILE}").splitlines():
                with contextlib.suppress(ValueError):  # Ray may have died half way through one
                    last.update(flatten(_as_dict(line)))
        trial_id = last.get(keys.TRIAL_ID, folder)
        by_files = Status.ERROR if keys.EXPR_ERROR_FILE in files else Status.TERMINATED
        # Ray's state lags its results, and knows nothing of the newest trials.
        status = statuses.get(folder, Status.RUNNING if statuses else by_files)
        if status is not Status.ERROR and last.get(keys.DONE) is True:
            status = Status.TERMINATED
        scores = [last[name] for name in metrics if isinstance(last.get(name), int | float)]
        yield RayTrial(trial_id, status, config, scores if len(scores) == len(metrics) else [])


def _statuses(store: Store) -> dict[str, Status]:
    """What Ray's newest snapshot says of each trial's folder. Its pickles are left alone."""
    for name in reversed(store.children("")):
        if name.startswith(_STATE):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                trials = [json.loads(both[0]) for both in json.loads(store.get(name))["trial_data"]]
                return {trial["relative_logdir"]: Status(trial["status"]) for trial in trials}
    return {}


def _as_dict(text: bytes) -> dict[str, Any]:
    if not isinstance(value := json.loads(text), dict):
        raise ValueError(f"it holds a {type(value).__name__}")
    return value


def _parse(store: Store, key: str) -> dict[str, Any]:
    try:
        return _as_dict(store.get(key))
    except ValueError as error:
        raise StorageError(
            f"{store.locate(key)} is not a config in JSON ({error}). Remove it."
        ) from None
