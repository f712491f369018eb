"""What `report`, `get_checkpoint` and `get_context` do in a process that a trial has started."""

import collections
import contextlib
import os
from typing import Any

from steadytune.checkpoint import Checkpoint
from steadytune.errors import TuneError
from steadytune.experiment.records import Resources
from steadytune.experiment.values import Encoded, decode
from steadytune.worker.descendants import client, ranks
from steadytune.worker.facts import TrialFacts
from steadytune.worker.stopped import Stopped

_ERRORS: dict[str, type[Exception]] = {"ValueError": ValueError, "TypeError": TypeError}

# How often this process has made each call. The worker matches the ranks' calls by these counts.
_calls: collections.Counter[str] = collections.Counter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_calls.clear)


def skip_report() -> None:
    """What a report comes to on any rank but the first."""
    _calls["skipped"] += 1


def report(metrics: Encoded, checkpoint: Checkpoint | None) -> None:
    """Have the worker report. It reads the checkpoint's folder itself, while this waits."""
    with checkpoint.as_directory() if checkpoint else contextlib.nullcontext() as folder:
        path = os.path.abspath(folder) if folder else None
        _ask({"ask": "report", "metrics": metrics, "checkpoint": path, "launch": ranks.launch()})


def get_checkpoint() -> Checkpoint | None:
    _calls["checkpoint"] += 1
    request = {
        "ask": "checkpoint",
        "launch": ranks.launch(),
        "rank": ranks.rank(),
        "call": _calls["checkpoint"],
        "reports": _calls["skipped"],
    }
    folder = _ask(request)["folder"]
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
        # The worker may be of an earlier release than this program's environment has.
        seed=reply.get("seed", 0),
        repeat=reply.get("repeat", 0),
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
