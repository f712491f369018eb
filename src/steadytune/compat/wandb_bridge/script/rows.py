"""Gathers a script's calls of `log` into rows as W&B does, and keeps its summary.

Only a row that holds the metric is sent at once. The latest values of the others wait for it.
"""

from __future__ import annotations

import atexit
import contextlib
import numbers
import os
import sys
import threading
from collections.abc import Mapping
from typing import Any

from .link import Link, Stopped

_MAX_DEPTH = 32
_AGGREGATES = ("min", "max", "mean", "first", "last")


def plain(data: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """The numbers and texts in `data`, under dotted names. Media and arrays are left out."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        name = f"{prefix}{key}"
        if isinstance(value, (int, float, str)):
            flat[name] = value
        elif isinstance(value, Mapping):
            if depth < _MAX_DEPTH:
                flat.update(plain(value, f"{name}.", depth + 1))
        elif (number := _number(value)) is not None:
            flat[name] = number
    return flat


def _number(value: Any) -> float | None:
    """A scalar of any framework as a Python number, or None if `value` is something else."""
    try:
        if hasattr(value, "shape") and all(length == 1 for length in value.shape):
            # TensorFlow's tensors have no `item`.
            value = value.item() if hasattr(value, "item") else value.numpy().item()
        if isinstance(value, (int, float)):
            return value
        return float(value) if isinstance(value, numbers.Number) else None  # type: ignore[arg-type]
    except Exception:  # whatever an odd value raises, it must not end the training
        return None


class _Aggregate:
    """What `define_metric` can put in the summary of one metric. NaN is passed over."""

    def __init__(self) -> None:
        self._count = 0
        self.values: dict[str, float] = {}

    def add(self, value: float) -> None:
        if value != value:
            return
        self._count += 1
        before = self.values or dict.fromkeys(_AGGREGATES, value)
        self.values = {
            "min": min(before["min"], value),
            "max": max(before["max"], value),
            "mean": before["mean"] + (value - before["mean"]) / self._count,
            "first": before["first"],
            "last": value,
        }


class Rows:
    """All that one process logs, over however many runs. Any thread may call any method."""

    def __init__(self, objectives: list[str], link: Link) -> None:
        self._objectives = set(objectives)
        self._link = link
        self._kinds: dict[str, list[str]] = {}  # of aggregate, by a metric's name or glob
        self._aggregates: dict[str, _Aggregate] = {}
        # The summary holds each metric's last value, unless one of these two has it.
        self._aggregated_values: dict[str, float] = {}
        self._set_values: dict[str, Any] = {}
        self._is_stopped = False
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)
        atexit.register(self._finish_at_exit)

    def _start_afresh(self) -> None:
        """A forked child leaves it to its parent to send what that has gathered."""
        self._lock = threading.RLock()
        self._step: int | None = None  # of the open row, if the script has given one
        self._open_row: dict[str, Any] = {}
        self._unsent: dict[str, Any] = {}
        self._awaited = set(self._objectives)  # those not logged since the last iteration
        self._is_exit_watched = False

    def define(self, name: str, summary: str | None, goal: str | None) -> None:
        kinds = (summary or "").lower().split(",")
        if "best" in kinds:  # a spelling of older versions
            kinds.append("max" if (goal or "").startswith("max") else "min")
        kinds = [kind for kind in _AGGREGATES if kind in kinds]
        if kinds:
            with self._lock:
                self._kinds[name] = kinds

    def log(self, data: Mapping[str, Any], step: int | None, commit: bool | None) -> None:
        values = plain(data)
        with self._lock:
            self._watch_exit()
            if step is not None:
                if self._step is not None and step != self._step:
                    self._commit()
                self._step = int(step)
            self._open_row.update(values)
            for name in values:
                self._set_values.pop(name, None)
            if commit or (commit is None and step is None):
                self._commit()

    def set_summary(self, data: Mapping[str, Any], prefix: str) -> None:
        values = plain(data, prefix)
        with self._lock:
            self._watch_exit()
            self._set_values.update(values)
            self._unsent.update(values)

    def finish(self) -> None:
        with self._lock:
            if self._is_stopped:
                return
            self._commit()
            if self._unsent:
                self._send(None)

    def _commit(self) -> None:
        row, self._open_row = self._open_row, {}
        self._step = None
        if not row:
            return
        if self._kinds:
            row.update(self._aggregate(row))
        self._awaited.difference_update(row)
        if self._awaited:
            self._unsent.update(row)
            return
        self._awaited = set(self._objectives)
        earlier = {name: self._unsent.pop(name) for name in self._objectives & set(self._unsent)}
        self._send({**earlier, **row})

    def _aggregate(self, row: dict[str, Any]) -> dict[str, float]:
        """Add a row to the aggregates, and return them under W&B's names, such as "loss.min"."""
        named = {}
        for name, value in row.items():
            kinds = self._kinds_of(name)
            if not kinds or isinstance(value, str):
                continue
            aggregate = self._aggregates.setdefault(name, _Aggregate())
            aggregate.add(value)
            if aggregate.values:
                named.update({f"{name}.{kind}": aggregate.values[kind] for kind in kinds})
                if len(kinds) == 1:
                    self._aggregated_values[name] = aggregate.values[kinds[0]]
        return named

    def _kinds_of(self, name: str) -> list[str]:
        if name in self._kinds:
            return self._kinds[name]
        for glob, kinds in self._kinds.items():
            if glob.endswith("*") and name.startswith(glob[:-1]):
                return kinds
        return []

    def _send(self, row: dict[str, Any] | None) -> None:
        others, self._unsent = self._unsent, {}
        try:
            self._link.send(row, others, {**self._aggregated_values, **self._set_values})
        except Stopped:
            self._is_stopped = True
            raise

    def _watch_exit(self) -> None:
        """A forked process of `multiprocessing` ends without `atexit`, but has a way of its own."""
        if not self._is_exit_watched:
            self._is_exit_watched = True
            if util := sys.modules.get("multiprocessing.util"):
                util.Finalize(None, self._finish_at_exit, exitpriority=0)

    def _finish_at_exit(self) -> None:
        with contextlib.suppress(Stopped, ConnectionError):
            self.finish()
