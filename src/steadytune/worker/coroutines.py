"""Runs an `async def` trainable on an event loop of its own.

`report` stops a trial with a `SystemExit`. When a task raises one, asyncio leaves the loop at once,
and does so again for each task that had awaited that one. `asyncio.run` would then abandon the
other tasks halfway through their clean-up. So this enters the loop again until all have ended.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from typing import Any

from steadytune.worker.stopped import Stopped


async def pass_on(generator: AsyncGenerator[Any, Any], take: Callable[[Any], None]) -> None:
    """Give `take` each value of an async generator, and close that if `take` raises."""
    async with contextlib.aclosing(generator):
        async for value in generator:
            take(value)


def run(awaitable: Awaitable[Any], stopped_tasks: Collection[object]) -> Any:
    """Return the result of `awaitable`, once every task that it has started has ended too.

    `stopped_tasks` gains each task in which `report` raises. Those are left to unwind.
    """
    loop = asyncio.new_event_loop()
    tasks = _Tasks(loop, stopped_tasks)
    if not _is_in_a_loop():
        return tasks.run(awaitable)
    # This is `rerun` in a notebook, whose own loop holds this thread.
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(contextvars.copy_context().run, tasks.run, awaitable).result()
        except KeyboardInterrupt:
            with contextlib.suppress(RuntimeError):  # the loop has closed already
                loop.call_soon_threadsafe(_interrupt)
            raise


def _is_in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _interrupt() -> None:
    raise KeyboardInterrupt


class _Tasks:
    """The tasks of one attempt. The first exit in any of them cancels the others."""

    def __init__(self, loop: asyncio.AbstractEventLoop, stopped_tasks: Collection[object]) -> None:
        self._loop = loop
        self._stopped_tasks = stopped_tasks
        self._exit: SystemExit | KeyboardInterrupt | None = None
        self._awaited: asyncio.Future[Any] | None = None
        loop.set_exception_handler(self._log_unless_exit)

    def run(self, awaitable: Awaitable[Any]) -> Any:
        # The runner is here to close the loop, with its async generators and its threads.
        with asyncio.Runner(loop_factory=lambda: self._loop):
            main = asyncio.ensure_future(awaitable, loop=self._loop)
            self._run_until_done(main, or_exit=True)
            # The main task goes first, since it passes a cancellation on to those that it awaits.
            self._cancel([main])
            while left := asyncio.all_tasks(self._loop):
                self._cancel(left)
        has_failed = not main.cancelled() and isinstance(main.exception(), Exception)
        if self._exit and not has_failed:
            raise self._exit
        return main.result()

    def _cancel(self, tasks: Collection[asyncio.Future[Any]]) -> None:
        """End these tasks, without cutting short a clean-up that is under way."""
        while unwinding := [t for t in asyncio.all_tasks(self._loop) if t in self._stopped_tasks]:
            self._run_until_done(unwinding[0])
        for task in tasks:
            if not (isinstance(task, asyncio.Task) and task.cancelling()):
                task.cancel()
        for task in tasks:
            self._run_until_done(task)

    def _run_until_done(self, task: asyncio.Future[Any], or_exit: bool = False) -> None:
        """Run the loop until this task is done or, with `or_exit`, until any task exits."""

        def stop_loop(_: object) -> None:
            if self._awaited is task:  # else it comes late, when the loop runs for another task
                self._loop.stop()

        self._awaited = task
        task.add_done_callback(stop_loop)
        while not task.done():
            try:
                self._loop.run_forever()
            except (SystemExit, KeyboardInterrupt) as error:
                self._exit = self._exit or error
                if or_exit:
                    break
        self._awaited = None

    def _log_unless_exit(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Keep asyncio from complaining that no one has retrieved a stop from its task."""
        error = context.get("exception")
        if not isinstance(error, Stopped) and (error is None or error is not self._exit):
            loop.default_exception_handler(context)
