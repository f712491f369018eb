"""What a worker has to tell the user, kept until it is safe to use the line to the driver."""

from collections.abc import Callable

from steadytune.experiment.values import clean
from steadytune.worker.messages import Notice

_unsent: list[str] = []


def tell(text: str) -> None:
    """`text` follows the words "Trial NAME". The driver shows equal texts once in a run."""
    if text not in _unsent:
        _unsent.append(text)


def deliver(send: Callable[[object], None]) -> None:
    while _unsent:
        send(Notice(clean(_unsent.pop(0))))
