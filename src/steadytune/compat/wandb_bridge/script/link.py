"""Sends what a script has logged to its trial's worker, where `results.py` receives it."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any

KEY = "$wandb"  # the only key of a report that carries a message


class Stopped(SystemExit):
    """Unwinds the script when its trial is to stop or pause."""


class Link:
    """`client` is the module of that name, which has no fixed import path in the script."""

    def __init__(self, client: Any, is_first_rank: Callable[[], bool]) -> None:
        self._client = client
        self.is_first_rank = is_first_rank

    def send(
        self, row: dict[str, Any] | None, others: dict[str, Any], summary: dict[str, Any]
    ) -> None:
        """Returns once the worker has the message. Raises `Stopped` if the attempt is over."""
        if not self._client.is_in_trial() or not self.is_first_rank():
            return
        message = {
            "row": row,
            "others": others,
            "summary": summary,
            "may_report": "steadytune" in sys.modules,
        }
        try:
            self._client.ask({"ask": "report", "metrics": {KEY: json.dumps(message)}})
        except self._client.Over:
            raise Stopped from None
