"""What the engine asks of a backend."""

import abc
from typing import TYPE_CHECKING, Any, Protocol

from steadytune.controller.pool import Pool
from steadytune.experiment.records import Resources
from steadytune.experiment.state import RunState
from steadytune.worker.messages import Answer, AttemptMessage, Start
from steadytune.worker.setup import WorkerSetup

if TYPE_CHECKING:  # a template imports this module, and would wait for the whole writer
    from steadytune.storage.writer.base import RunWriter

CLEANUP_S = 60.0  # how long a worker that is told to leave has for its `cleanup`


class Workers(Protocol):
    """The workers of one driver. Only `wait` and `close` may block."""

    @property
    def pool(self) -> Pool: ...

    def attach(self, site: "RunWriter", state: RunState) -> None:
        """Learn where the run is, before any attempt starts."""

    def start(self, start: Start, grant: Any) -> None:
        """Begin an attempt. Whatever happens, `wait` brings exactly one `Gone` for it, last."""

    def answer(self, trial: str, attempt: int, answer: Answer) -> None: ...

    def kill(self, trial: str, attempt: int) -> None:
        """End an attempt's process and all that it started."""

    def wait(self, timeout: float) -> list[AttemptMessage]:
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
    def _open(self, job: WorkerSetup, request: Resources | None) -> Workers:
        """Get ready to run `job`. `request` is what every trial asks for, if all ask alike."""
