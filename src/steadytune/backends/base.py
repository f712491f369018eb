"""The interfaces that a backend implements.

A backend has three parts:

- A `Backend` holds the user's settings. `Tuner.fit` calls its `_open` to get the other two.
- A `Pool` (see `steadytune.controller.pool`) tells the controller whether there is room for a
  trial. What its `take` returns is a grant. A grant may be any object: the controller only passes
  it to `Workers.start`, and later to the pool's `give_back`.
- `Workers` start and kill processes, and carry their messages.

The driver makes these calls, all from one thread but for `wake` and `expect_sigterm`:

    workers = backend._open(setup, request)
    workers.attach(writer, state)
    until the run is over:
        workers.wait(timeout)                    # the driver's loop sleeps here
        workers.start(start, grant)              # these three as the controller commands
        workers.answer(trial, attempt, answer)
        workers.kill(trial, attempt)
    workers.close(allow_cleanup)

In a worker's process, make a `steadytune.worker.runner.Runner` and call its `run` with each
`Start`. The runner needs a function that loads the `WorkerSetup`, and an object whose `send` and
`receive` reach the driver. `steadytune.worker.process.main` is a short example.

`steadytune.worker.messages` describes the conversation. The runner does the worker's part of it,
and the backend adds messages of its own. It must add `Began` and `Gone`. It may add `Delayed`,
`Draining` and `Signalled`. A worker that dies is no error of the backend's: report it as a `Gone`
with a `Failure`, and the controller decides whether to try again.

The tests in `tests/backends/ray/test_cluster_contract.py` must pass on every backend.
"""

import abc
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from steadytune.experiment.records import Resources
from steadytune.storage.scratch import scratch_folder
from steadytune.worker.messages import Answer, AttemptMessage, Start
from steadytune.worker.setup import WorkerSetup

# Each template process imports this module, and would start more slowly with these.
if TYPE_CHECKING:
    from steadytune.controller.pool import Pool
    from steadytune.experiment.state import RunState
    from steadytune.storage.writer.base import RunWriter

CLEANUP_S = 60.0  # how long a worker that is told to leave has for its trainable's `cleanup`


class Workers(Protocol):
    """The workers of one driver.

    Only `wait` and `close` may block, because one loop serves every trial. An attempt is named by
    its trial's id and its number. Workers whose room comes from a queue set `has_queue = True`.
    """

    @property
    def pool(self) -> "Pool":
        """The room that there is for these workers."""

    def attach(self, writer: "RunWriter", state: "RunState") -> None:
        """Learn where the run is stored. This is called once, before any attempt starts."""

    def start(self, start: Start, grant: Any) -> None:
        """Send `start` to a new or an idle worker that has the resources of `grant`.

        Whatever happens, even if no worker can be made, `wait` must later return exactly one
        `Gone` for this attempt, as its last message.
        """

    def answer(self, trial: str, attempt: int, answer: Answer) -> None:
        """Send an answer to the worker that waits for it. Do nothing if the attempt is gone."""

    def kill(self, trial: str, attempt: int) -> None:
        """End an attempt's process and all that it started. Do nothing if the attempt is gone."""

    def wait(self, timeout: float) -> list[AttemptMessage]:
        """Return the messages that have come, each attempt's in order.

        If there are none, wait up to `timeout` seconds for one, or until `wake` is called.
        Returning early with an empty list is harmless.
        """

    def wake(self) -> None:
        """Cut a `wait` short. This may be called from any thread or a signal handler."""

    def expect_sigterm(self) -> None:
        """Note that the driver got a stop signal. This may be called from a signal handler.

        A batch system signals every process of a job. Workers that get the signal too should
        finish their step, because the driver is about to stop them in order.
        """

    def close(self, allow_cleanup: bool) -> None:
        """End every process. This may be called more than once, and without `attach`.

        If `allow_cleanup` is true, idle workers get `CLEANUP_S` seconds to clean up first.
        """


class Backend(abc.ABC):
    """Where trials run: `Tuner(backend=...)`."""

    def _scratch_folder(self) -> Path:
        """Where trials work and checkpoints are staged, if the run is in a bucket."""
        return scratch_folder()

    @abc.abstractmethod
    def _open(self, setup: WorkerSetup, request: Resources | None) -> Workers:
        """Get ready to run trials, or raise an error that tells the user why they cannot run.

        `setup` holds the trainable and whatever else every worker needs. `request` is what each
        trial asks for, or None if that depends on its config.
        """
