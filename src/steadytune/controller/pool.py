"""What the controller needs to know about the room that a backend has for trials."""

from collections.abc import Sequence
from typing import Any, Protocol

from steadytune.errors import TuneError
from steadytune.experiment.records import Resources


class Pool(Protocol):
    """Bookkeeping of resources, for the controller: no call blocks or does I/O."""

    has_grown: bool  # set when there is more room by no doing of the controller's
    error: TuneError | None  # why no more workers can be had, for which the run stops in order

    def want(self, request: Resources, count: float, aside: Sequence[Resources] = ()) -> None:
        """Note that so many more trials with this request could start now.

        `aside` are the requests of other waiting trials, which are out of reach.
        """

    def is_out_of_reach(self, request: Resources) -> bool:
        """Whether the request must wait for more machines, and not just for other trials."""

    def problem(self, request: Resources) -> str | None:
        """Why the request can never be met, if it cannot."""

    def ceiling(self, request: Resources) -> tuple[float, str]:
        """How many trials with this request can run at once, and why no more."""

    def has_room(self, request: Resources) -> bool: ...

    def take(self, request: Resources) -> Any:
        """Reserve a request that there is room for. Returns a grant, for `Workers.start`."""

    def give_back(self, grant: Any) -> None: ...
