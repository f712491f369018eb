"""`steadytune send`: reports a result for the trial that started this process.

A script may call it at every step, so it reads its own arguments, and imports neither typer nor
anything else from outside the standard library.
"""

import os
import sys
from collections.abc import Sequence

from steadytune.worker.command.literals import Literal, literal
from steadytune.worker.descendants import client
from steadytune.worker.descendants.ranks import is_first_rank

_KEPT = 0
_TRIAL_ENDS = 1
_FAILED = 2
_INTERRUPTED = 130
_OPTION = "--checkpoint"
_EXAMPLE = "steadytune send loss=0.3 [--checkpoint DIR]"


def send(arguments: Sequence[str]) -> int:
    """Report what the arguments say, and return the exit status."""
    try:
        metrics, folder = _parse(arguments)
        if not client.is_in_trial():
            _say("send does nothing outside a trial.")
        elif is_first_rank():
            client.ask({"ask": "report", "metrics": metrics, "checkpoint": _absolute(folder)})
    except client.Over:
        _say("this trial is to end now.")
        return _TRIAL_ENDS
    except (ValueError, OSError, client.Refused) as error:
        _say(str(error))
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return _KEPT


def _parse(arguments: Sequence[str]) -> tuple[dict[str, Literal], str | None]:
    """The metrics, and the checkpoint's folder."""
    metrics: dict[str, Literal] = {}
    folder = None
    remaining = iter(arguments)
    for argument in remaining:
        name, has_equals, text = argument.partition("=")
        if name == _OPTION:
            if folder is not None:
                raise ValueError(f"{_OPTION} is given twice. A result has one checkpoint.")
            folder = text if has_equals else next(remaining, "")
            if not folder:
                raise ValueError(f"{_OPTION} needs a folder.")
        elif name.startswith("-"):
            raise ValueError(f"send has no option {name!r}. Write: {_EXAMPLE}")
        elif not name or not has_equals:
            raise ValueError(f"{argument!r} is not NAME=VALUE. Write: {_EXAMPLE}")
        elif not text:
            raise ValueError(f"{name!r} has no value. Is a variable unset?")
        elif name in metrics:
            raise ValueError(f"{name!r} is given twice. Send each result by itself.")
        else:
            metrics[name] = _value(text)
    if not metrics and folder is None:
        raise ValueError(f"There is nothing to send. Write: {_EXAMPLE}")
    return metrics, folder


def _value(text: str) -> Literal:
    """Double quotes keep text such as `007` from being read as a number."""
    is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
    return text[1:-1] if is_quoted else literal(text)


def _absolute(folder: str | None) -> str | None:
    if folder is None:
        return None
    if not os.path.isdir(folder):
        raise ValueError(
            f"{_OPTION} {folder!r} is not a folder. Put the checkpoint's files in one of their own."
        )
    return os.path.abspath(folder)


def _say(message: str) -> None:
    print(f"steadytune: {message}", file=sys.stderr)
