"""What the engine asks of a backend."""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from steadytune.errors import TuneError
from steadytune.experiment.records import Resources
from steadytune.experiment.state import RunState
from steadytune.worker.job import Job
from steadytune.worker.messages import Answer, Mail, Start

if TYPE_CHECKING:  # a template imports this module, and would wait for the whole writer
    from steadytune.storage.site import Site

CLEANUP_S = 60.0  # how long a worker that is told to leave has for its `cleanup`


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


class Workers(Protocol):
    """The workers of one driver. Only `wait` and `close` may block."""

    @property
    def pool(self) -> Pool: ...

    def attach(self, site: "Site", state: RunState) -> None:
        """Learn where the run is, before any attempt starts."""

    def start(self, start: Start, grant: Any) -> None:
        """Begin an attempt. Whatever happens, `wait` brings exactly one `Gone` for it, last."""

    def answer(self, trial: str, attempt: int, answer: Answer) -> None: ...

    def kill(self, trial: str, attempt: int) -> None:
        """End an attempt's process and all that it started."""

    def wait(self, timeout: float) -> list[Mail]:
        """The messages that have come. Returns early if there are some, or on `wake`."""

    def wake(self) -> None:
        """Cut a `wait` short, from any thread or a signal handler."""

    def expect_sigterm(self) -> None:
        """Note that the driver got a signal, so workers that get it too should end their step."""

    def close(self, patient: bool) -> None:
        """End every process. If `patient`, idle workers may clean up first."""


class Backend(abc.ABC):
    """Where trials run: `Tuner(backend=...)`."""

    @abc.abstractmethod
    def _open(self, job: Job, request: Resources | None) -> Workers:
        """Get ready to run `job`. `request` is what every trial asks for, if all ask alike."""
