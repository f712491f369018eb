"""In the worker: makes a trial's results of what its script has logged to W&B.

A result holds the latest value of all that was logged so far, as W&B's summary does. It is made
here, and not in the script, because only the worker also sees the script's own reports and the
matches of output patterns, which must not count the same epoch again.
"""

import json
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from steadytune.checkpoint import Checkpoint
from steadytune.compat.wandb_bridge.script.link import KEY
from steadytune.experiment.keys import TRAINING_ITERATION
from steadytune.experiment.steps import AUTO_KEYS
from steadytune.experiment.values import TAG
from steadytune.worker.session import Session


class Results:
    """Stands before one session's `report`, and takes the script's messages out of the reports."""

    def __init__(self, session: Session, objectives: Sequence[str], read: Sequence[str]) -> None:
        """`read` has the names of the metrics that patterns read from the output."""
        self._session = session
        self._report = session.report
        self._objectives = objectives
        self._lock = threading.Lock()
        self._has_patterns = bool(read)
        # If so, the rows that hold the metric only repeat those reports.
        self._reports_metric_itself = bool(read) and self._holds_metric(read)
        self._latest: dict[str, Any] = {}
        self._summary: dict[str, Any] = {}  # where it differs from the last logged values
        self._held_row: dict[str, Any] = {}  # waits for a report of the same epoch
        self._last_result: dict[str, Any] = {}
        self._unreported: dict[str, Any] = {}  # what other rows have held since the last result

    def report(
        self, metrics: Any, checkpoint: Checkpoint | None = None, is_last: bool = False
    ) -> None:
        with self._lock:
            if KEY in metrics:
                self._receive(**json.loads(metrics[KEY]))
            else:
                self._report_own(metrics, checkpoint, is_last)

    def close(self) -> None:
        """After the script's end: report whatever the last result lacks of the summary."""
        with self._lock:
            self._release_row()
            closing = self._last_result | self._unreported | self._summary
            if closing == self._last_result:
                return
            if self._last_result:
                # This is no further iteration, so it repeats the number of the last.
                closing.setdefault(TRAINING_ITERATION, self._session.progress.iteration)
            self._report(closing, is_last=True)

    def _receive(
        self,
        row: dict[str, Any] | None,
        others: dict[str, Any],
        summary: dict[str, Any],
        may_report: bool,
    ) -> None:
        if row is not None:
            self._release_row()
        self._summary = _allowed(summary)
        self._unreported |= _allowed(others)
        if row is not None:
            self._held_row = _allowed(row)
            if not may_report and not self._has_patterns and not self._reports_metric_itself:
                self._release_row()

    def _release_row(self) -> None:
        row, self._held_row = self._held_row, {}
        if row and not self._reports_metric_itself:
            self._send(row, {})

    def _report_own(
        self, metrics: Mapping[str, Any], checkpoint: Checkpoint | None, is_last: bool
    ) -> None:
        row, self._held_row = self._held_row, {}
        if self._holds_metric(list(metrics)):
            self._reports_metric_itself = True
            if any(row.get(name) != metrics[name] for name in self._objectives):
                row = {}  # it is of another epoch
        self._send(row, metrics, checkpoint, is_last)

    def _send(
        self,
        row: dict[str, Any],
        own: Mapping[str, Any],
        checkpoint: Checkpoint | None = None,
        is_last: bool = False,
    ) -> None:
        self._latest |= self._unreported
        self._unreported = {}
        if not self._reports_metric_itself:  # else the next result may lack a row of its own
            self._latest |= row
        self._last_result = self._latest | row | dict(own)
        self._report(self._last_result, checkpoint, is_last)

    def _holds_metric(self, names: Sequence[str]) -> bool:
        return all(name in names for name in self._objectives)


def _allowed(values: dict[str, Any]) -> dict[str, Any]:
    """Without the names that steer a trial. A script that logs "done" does not mean its trial."""
    return {name: value for name, value in values.items() if name not in AUTO_KEYS and name != TAG}
