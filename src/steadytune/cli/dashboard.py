"""The verb `dashboard`. `display.dashboard` is the server, and this gives it the means to steer."""

import json
import re

from steadytune.cli.output import say
from steadytune.display.dashboard.api import Site, Verb
from steadytune.display.dashboard.catalogue import Catalogue
from steadytune.display.dashboard.server import serve
from steadytune.steering import Control, parse_assignments
from steadytune.storage.run import Run
from steadytune.storage.stores.base import Store

_TIMEOUT_S = 15.0  # how long a button waits for a live driver's answer
# A text in quotes, or else one character. An apostrophe is a quote only where a value begins.
_PIECE = re.compile(r""""(?:\\.|[^"\\])*"?|(?<==)'[^']*'?|.""", re.DOTALL)
_SINGLE_QUOTED = re.compile(r"([^=]*=)'([^']*)'")
_NESTING = {"[": 1, "{": 1, "]": -1, "}": -1}


def dashboard(store: Store, *, host: str, port: int | None, read_only: bool) -> None:
    if not host.strip():
        raise ValueError("--host is empty. Give an address, or 0.0.0.0 to listen everywhere.")

    def announce(address: str) -> None:
        say(f"The dashboard of {store.locate()} is at", f"  {address}", "Ctrl-C ends it.")

    site = Site(Catalogue(store), steerer=None if read_only else _Steerer())
    serve(site, host, port, announce)


class _Steerer:
    """Sends the page's requests. It keeps each run's `Control`, which has read the journal."""

    def __init__(self) -> None:
        self._controls: dict[tuple[str, int], Control] = {}

    def __call__(self, run: Run, verb: Verb, trial: str | None, text: str) -> tuple[str, str]:
        key = (run.store.locate(), run.number)
        if key not in self._controls:
            self._controls[key] = Control(run, _TIMEOUT_S)
        control = self._controls[key]
        if verb == "add":
            answer = control.add(parse_assignments(_words(text)))
        elif verb == "set":
            answer = control.set(**parse_assignments(_words(text)))
        elif trial is None and verb != "stop":
            raise ValueError(f"Name the trial to {verb}.")
        else:
            answer = getattr(control, verb)(trial)
        return answer.state, answer.text


def _words(text: str) -> list[str]:
    """What was typed, split at the spaces outside quotes and brackets.

    Unlike a shell, this keeps the quotes, which are all that tells the text "007" from a number.
    """
    words = []
    start = 0
    depth = 0
    for piece in _PIECE.finditer(f"{text} "):
        depth += _NESTING.get(piece[0], 0)
        if piece[0].isspace() and not depth:
            words.append(text[start : piece.start()].removesuffix(","))
            start = piece.end()
    if text[start:]:
        raise ValueError("A quote or a bracket lacks its partner.")
    if not any(words):
        raise ValueError("Type one or more of NAME=VALUE, with spaces between them.")
    return [_double_quoted(word) for word in words if word]


def _double_quoted(word: str) -> str:
    """The page shows a config's texts in single quotes, so a value may be typed in those too."""
    match = _SINGLE_QUOTED.fullmatch(word)
    return match[1] + json.dumps(match[2]) if match else word
