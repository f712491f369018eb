"""Warnings for the user, kept until the runner can send them to the driver.

They arise anywhere, such as in a logging handler, where sending could break into another message.
"""

from collections.abc import Callable

from steadytune.experiment.values import clean
from steadytune.worker.messages import Notice

_unsent: list[str] = []


def tell(text: str) -> None:
    """`text` follows the words "Trial NAME". The driver shows equal texts once in a run."""
    if text not in _unsent:
        _unsent.append(text)


def deliver(send: Callable[[object], None]) -> None:
    """Send the warnings that have gathered, each as a `Notice`."""
    while _unsent:
        send(Notice(clean(_unsent.pop(0))))
