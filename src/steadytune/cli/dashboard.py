"""The verb `dashboard`. `display.dashboard` is the server, and this gives it the means to steer."""

import shlex

from steadytune.cli.output import say
from steadytune.display.dashboard.api import Site, Verb
from steadytune.display.dashboard.catalogue import Catalogue
from steadytune.display.dashboard.server import serve
from steadytune.steering import Control, parse_assignments
from steadytune.storage.run import Run
from steadytune.storage.stores.base import Store

_TIMEOUT_S = 15.0  # how long a button waits for a live driver's answer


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
    """What was typed, split as a shell would."""
    if not text.strip():
        raise ValueError("Type one or more of NAME=VALUE, with spaces between them.")
    return shlex.split(text)
