"""The verbs `stop`, `pause`, `resume`, `retry`, `add` and `set`, which print a request's answer."""

import dataclasses
import sys
from collections.abc import Callable

from steadytune.cli.output import say, say_json
from steadytune.display.text import safe
from steadytune.steering import Answer, Control
from steadytune.storage.run import Run


def steer(run: Run, ask: Callable[[Control], Answer], *, timeout_s: float, as_json: bool) -> bool:
    """Make one request. Returns False if it was refused."""
    answer = ask(Control(run, timeout_s))
    if as_json:
        say_json(dataclasses.asdict(answer))
    elif answer.state == "refused":
        print(f"steadytune: refused: {safe(answer.text)}", file=sys.stderr)
    else:
        say(answer.text)
    return answer.state != "refused"
