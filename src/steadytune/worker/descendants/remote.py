"""What `report`, `get_checkpoint` and `get_context` do in a process that a trial has started."""

import contextlib
import os
from typing import Any

from steadytune.checkpoint import Checkpoint
from steadytune.errors import TuneError
from steadytune.experiment.records import Resources
from steadytune.experiment.values import Encoded, decode
from steadytune.worker.descendants import client
from steadytune.worker.descendants.ranks import is_first_rank
from steadytune.worker.facts import TrialFacts
from steadytune.worker.stopped import Stopped

_ERRORS: dict[str, type[Exception]] = {"ValueError": ValueError, "TypeError": TypeError}


def report(metrics: Encoded, checkpoint: Checkpoint | None) -> None:
    """Have the worker report. It reads the checkpoint's folder itself, while this waits."""
    with checkpoint.as_directory() if checkpoint else contextlib.nullcontext() as folder:
        path = os.path.abspath(folder) if folder else None
        _ask({"ask": "report", "metrics": metrics, "checkpoint": path})


def get_checkpoint() -> Checkpoint | None:
    folder = _ask({"ask": "checkpoint", "is_first_rank": is_first_rank()})["folder"]
    return Checkpoint(folder) if folder else None


def get_facts() -> TrialFacts:
    """Nothing is unpickled, so an object in the config comes as its description."""
    reply = _ask({"ask": "facts"})
    return TrialFacts(
        trial=reply["trial"],
        name=reply["name"],
        folder=reply["folder"],
        experiment=reply["experiment"],
        resources=Resources(tuple(reply["bundles"]), reply["strategy"]),
        config=decode(reply["config"]),
    )


def _ask(request: dict[str, Any]) -> dict[str, Any]:
    """Ask the worker, and raise what the same call would have raised there."""
    try:
        return client.ask(request)
    except client.Over:
        raise Stopped from None
    except client.Refused as refusal:
        if refusal.errno:
            raise OSError(refusal.errno, str(refusal)) from None
        raise _ERRORS.get(refusal.kind, TuneError)(str(refusal)) from None
