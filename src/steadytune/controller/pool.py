"""What the controller needs to know about the room that a backend has for trials."""

from collections.abc import Sequence
from typing import Any, Protocol

from steadytune.errors import TuneError
from steadytune.experiment.fold import Observer
from steadytune.experiment.records import Resources
from steadytune.experiment.state import TrialState
from steadytune.experiment.steps import Step
from steadytune.schedulers.policy import ControllerView, Decision


class Place:
    """A grant that is a batch job. The journal names it as an attempt starts."""

    id: str
    node: str


class Pool(Protocol):
    """Bookkeeping of resources, for the controller: no call blocks or does I/O."""

    has_grown: bool  # set when room has appeared that the controller did not give back
    error: TuneError | None  # why no more workers can be had. It makes the run stop in order

    def want(self, request: Resources, count: float, aside: Sequence[Resources] = ()) -> None:
        """Note that so many more trials with this request could start now.

        `aside` has the requests of other waiting trials, which must wait for more machines.
        """

    def is_out_of_reach(self, request: Resources) -> bool:
        """Whether the request must wait for more machines, and not just for other trials."""

    def problem(self, request: Resources) -> str | None:
        """Why the request can never be met, if it cannot."""

    def ceiling(self, request: Resources) -> tuple[float, str]:
        """How many trials with this request can run at once, and why no more."""

    def total(self, name: str) -> float:
        """How much of a resource there is, free or not."""

    def has_room(self, request: Resources) -> bool:
        """Whether a trial with this request could start now."""

    def take(self, request: Resources) -> Any:
        """Reserve a request that there is room for. Returns a grant, for `Workers.start`."""

    def give_back(self, grant: Any) -> None:
        """Free the room of an attempt that has exited."""


class Allocator(Observer, Protocol):
    """Changes how much of the pool a running trial holds."""

    def amend(
        self,
        decision: Decision,
        trial: TrialState,
        step: Step,
        resumable: bool,
        view: ControllerView,
    ) -> Decision:
        """What `Policy.judge` has decided on these arguments, or a `Pause` with new resources."""
