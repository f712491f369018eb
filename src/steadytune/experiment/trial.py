"""`Trial`: what callbacks, schedulers and name creators see of a trial."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Protocol

from steadytune.experiment.records import Status
from steadytune.experiment.state import CheckpointState, TrialState
from steadytune.experiment.transitions import FINISHED
from steadytune.experiment.values import Json, decode, flatten


class TrialSource(Protocol):
    """Gives a `Trial` what the state does not hold: paths, checkpoints and unpickled values."""

    @property
    def trainable_name(self) -> str: ...
    def decode(self, value: Json) -> Any: ...
    def config(self, trial: TrialState) -> Any: ...
    def path(self, trial: TrialState) -> str: ...
    def local_path(self, trial: TrialState) -> str: ...
    def checkpoint(self, checkpoint: CheckpointState) -> Any: ...
    def resources(self, trial: TrialState) -> Any: ...
    def metric_analysis(self, trial: TrialState) -> dict[str, dict[str, float]]: ...
    def detached(self, trial: TrialState) -> "TrialSource": ...


class Trial:
    """A read-only view of one trial, which follows it as the run goes on.

    A pickle or a deep copy stays as the trial was at the time, and is equal to the original.
    """

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    TERMINATED = "TERMINATED"
    ERROR = "ERROR"

    def __init__(self, state: TrialState, surroundings: TrialSource) -> None:
        self._state = state
        self._surroundings = surroundings  # its `TrialSource`

    @property
    def trial_id(self) -> str:
        return self._state.id

    @property
    def trainable_name(self) -> str:
        return self._surroundings.trainable_name

    @property
    def config(self) -> dict[Any, Any]:
        """A copy of the current config."""
        config: dict[Any, Any] = self._surroundings.config(self._state)
        return config

    @property
    def evaluated_params(self) -> dict[str, Any]:
        """The values that the search chose, under flat names such as "model/depth"."""
        params: dict[str, Any] = self._surroundings.decode(self._state.created.varied)
        return params

    @property
    def experiment_tag(self) -> str:
        return experiment_tag(self._state)

    @property
    def status(self) -> str:
        return self._state.status.value

    @property
    def reason(self) -> str:
        """Why the trial has its status, as prose that may change between releases."""
        return self._state.reason

    @property
    def last_result(self) -> dict[str, Any]:
        return last_result(self._state, self._surroundings.decode)

    @property
    def metric_analysis(self) -> dict[str, dict[str, float]]:
        """For each numeric metric: max, min, avg, last, last-5-avg and last-10-avg."""
        return self._surroundings.metric_analysis(self._state)

    @property
    def checkpoint(self) -> Any:
        """The latest `Checkpoint`, or None."""
        latest = self._state.latest_checkpoint
        return self._surroundings.checkpoint(latest) if latest else None

    @property
    def path(self) -> str:
        return self._surroundings.path(self._state)

    @property
    def local_path(self) -> str:
        """The trial's folder on the driver's machine. It differs from `path` with a bucket."""
        return self._surroundings.local_path(self._state)

    @property
    def num_failures(self) -> int:
        return self._state.failures

    @property
    def error_file(self) -> str | None:
        return f"{self.local_path}/error.txt" if self._state.failure else None

    @property
    def placement_group_factory(self) -> Any:
        return self._surroundings.resources(self._state)

    def is_finished(self) -> bool:
        return self._state.status in FINISHED

    def __repr__(self) -> str:
        return self._state.created.name

    def __eq__(self, other: object) -> bool:
        return self.trial_id == other.trial_id if isinstance(other, Trial) else NotImplemented

    def __hash__(self) -> int:
        return self._state.index

    def __copy__(self) -> "Trial":
        return type(self)(self._state, self._surroundings)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._state, self._surroundings.detached(self._state))


class TrialCopy(Trial):
    """A trial as it was when it was pickled or deep-copied.

    It is a class of its own because a plug-in's snapshot stores each live `Trial` as a reference.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return TrialCopy, (self._state, self._surroundings)


_find_live: ContextVar[Callable[[str], Trial | None] | None] = ContextVar("live", default=None)


@contextlib.contextmanager
def relinking(find: Callable[[str], Trial | None]) -> Iterator[None]:
    """Within this block, a pickled trial loads as the live one that `find` gives for its id.

    If `find` gives None, it loads as a `TrialCopy`, as it does outside the block.
    """
    token = _find_live.set(find)
    try:
        yield
    finally:
        _find_live.reset(token)


def _unpickle(state: TrialState, surroundings: TrialSource) -> Trial:
    """Users' pickles name this function, so it stays here."""
    find = _find_live.get()
    live = find(state.id) if find else None
    return live or TrialCopy(state, surroundings)


def experiment_tag(trial: TrialState) -> str:
    """The trial's number and searched values, as in `3_lr=0.0100,size=8`."""
    varied = _listing(decode(trial.created.varied))
    tag = f"{trial.index}_{varied}" if varied else str(trial.index)
    if trial.clones:
        config = flatten(decode(trial.config))
        changed = {name: config.get(name) for name in trial.clones[-1].record.changes}
        tag += f"@perturbed[{_listing(changed)}]"
    return tag


def _listing(values: dict[str, Any]) -> str:
    """Values as `lr=0.0100,size=8`, each under the last part of its flat name."""
    pairs = []
    for name, value in sorted(values.items()):
        short_name = name.rpartition("/")[2]
        shown = f"{value:.4f}" if isinstance(value, float) else value
        pairs.append(f"{short_name}={shown}")
    return ",".join(pairs)


def last_result(trial: TrialState, decode_config: Any = decode) -> dict[str, Any]:
    """The trial's last result as `Result.metrics` has it. Before any, only its id and config."""
    if trial.last is None:
        return {"trial_id": trial.id, "config": decode_config(trial.config)}
    result = trial.last.result(decode_config)
    result["done"] = trial.next_status is Status.TERMINATED
    result["experiment_tag"] = experiment_tag(trial)
    return result


def searched(trial: TrialState) -> dict[str, Any]:
    """The current values of the params that the search or a scheduler chose, by flat name."""
    params: dict[str, Any] = decode(trial.created.varied)
    if trial.config is trial.created.config:
        return params
    config = decode(trial.config)
    changed = [name for clone in trial.clones for name in clone.record.changes]
    return values_named((*params, *changed), config)


def values_named(names: Iterable[str], config: Any) -> dict[str, Any]:
    """The config's values under those of the flat names that it has."""
    return {name: found for name in names for found in _find(config, name)}


def _find(value: Any, name: str) -> Iterator[Any]:
    """What a flat name leads to, through dicts and lists, if it leads anywhere."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            if name == str(key):
                yield item
            elif name.startswith(f"{key}/"):
                yield from _find(item, name.removeprefix(f"{key}/"))
