"""What a trial leaves behind when it returns: threads, processes, exit handlers and open files.

Python deals with them at a script's end. A worker never gets there, because it leaves by
`os._exit` or takes another trial, so the same steps are taken here, in the same order.
"""

import atexit
import contextlib
import io
import logging
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Collection
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from steadytune.worker import notices
from steadytune.worker.libraries import is_library_file

# How long to wait for a trial's threads. It is less than the driver gives a trial to end in, so
# that the user is told that a thread was cut off.
PATIENCE_S = 50.0
GRACE_S = 3.0  # how long all of a stopped trial's threads may do nothing but wait

_ANY_FILE = io.IOBase.__mro__[1]  # the base in C, which is much quicker to test for


class _Handler(NamedTuple):
    """An exit handler that the user's code has registered."""

    function: Callable[..., object]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    is_from_import: bool  # if so, it serves a module, which may outlive the trial


_handlers: list[_Handler] = []
_register = atexit.register
_unregister = atexit.unregister


def collect_exit_handlers() -> None:
    """From now on, keep the exit handlers of the user's own code apart from libraries'."""
    atexit.register = _register_apart
    atexit.unregister = _unregister_apart


def _register_apart(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Replaces `atexit.register`. A library's handler is passed on to the real one."""
    caller = sys._getframe(1)
    if is_library_file(caller.f_code.co_filename) or not callable(function):
        return _register(function, *arguments, **keywords)
    is_from_import = any(file.startswith("<frozen importlib") for file in _files_on_stack(caller))
    _handlers.append(_Handler(function, arguments, keywords, is_from_import))
    return function


def _unregister_apart(function: Callable[..., object], /) -> None:
    _handlers[:] = [handler for handler in _handlers if handler.function != function]
    _unregister(function)


def _files_on_stack(frame: FrameType) -> list[str]:
    return [each.f_code.co_filename for each, _ in traceback.walk_stack(frame)]


def run_exit_handlers(is_last: bool) -> None:
    """Run the user's handlers, newest first.

    Those that an import registered run only after the process's last trial, when `is_last` is set.
    """
    due = [handler for handler in _handlers if is_last or not handler.is_from_import]
    _handlers[:] = [handler for handler in _handlers if handler.is_from_import and not is_last]
    for handler in reversed(due):
        try:
            handler.function(*handler.arguments, **handler.keywords)
        except SystemExit:
            pass
        except Exception:
            traceback.print_exc()


def forget_inherited_exit_handlers() -> None:
    """In a template: drop its exit handlers, which would clean up what other workers use."""
    atexit._clear()
    # `weakref.finalize` and multiprocessing register one handler for a whole process, and that
    # must still serve whatever a trial makes.
    finalize: Any = weakref.finalize
    for finalizer in list(finalize._registry):
        finalizer.atexit = False
    finalize._registered_with_atexit = False
    utilities = sys.modules.get("multiprocessing.util")
    if utilities:
        _register(utilities._exit_function)


def started_since(before: Collection[threading.Thread]) -> list[threading.Thread]:
    """Python's own threads that are alive, but for those in `before`."""
    return [
        thread
        for thread in threading.enumerate()
        if thread not in before and not isinstance(thread, threading._DummyThread)
    ]


def could_disturb(threads: Collection[threading.Thread]) -> bool:
    """Whether these threads, or a child process, rule out another trial in this process.

    A library's daemon, such as a progress bar's monitor, does not.
    """
    for thread in threads:
        if not thread.daemon or isinstance(thread, threading.Timer):
            return True
        frame = sys._current_frames().get(thread.ident or 0)
        files = _files_on_stack(frame) if frame else []
        # A thread that has only just started is not in its target yet.
        target = getattr(thread, "_target", None) or thread.run
        code = getattr(target, "__code__", None)
        if code:
            files.append(code.co_filename)
        if not all(map(is_library_file, files)):
            return True
    # A fork server's children inherit its environment, which names the attempt that started it.
    fork_server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    if getattr(fork_server, "_forkserver_pid", None):
        return True
    processes = sys.modules.get("multiprocessing.process")
    return bool(processes and processes.active_children())


class _Watched(NamedTuple):
    """A module's object, as it was when the attempt began."""

    value: Any
    package: str  # of the module that holds it
    entry_count: int
    module_count: int  # how many modules had been imported


_watched: list[_Watched] = []


def watch_for_registrations(value: Any, module: str) -> None:
    """Note a module's object that each trial of this process resets to the script's state."""
    package = module.partition(".")[0]
    _watched.append(_Watched(value, package, _entries_in(value), len(sys.modules)))


def forget_watched() -> None:
    _watched.clear()


def may_have_registered() -> bool:
    """Whether a module that the trial imported may have added to such an object.

    Another trial in this process would lose those entries, as the module does not run again.
    """
    for watched in _watched:
        if _entries_in(watched.value) <= watched.entry_count:
            continue
        imported_since = list(sys.modules.items())[watched.module_count :]
        for name, module in imported_since:
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            is_own = isinstance(file, str) and not is_library_file(file)
            if is_own or name.partition(".")[0] == watched.package:
                return True
    return False


def _entries_in(value: Any) -> int:
    """How many entries a container has, with those of any containers in its attributes."""
    holders = [value]
    with contextlib.suppress(AttributeError):
        holders += object.__getattribute__(value, "__dict__").values()
    return sum(len(each) for each in holders if issubclass(type(each), dict | list | set))


def join_threads(
    before: Collection[threading.Thread], progress: Callable[[], int], was_stopped: bool
) -> None:
    """End the pools of workers, and wait for the threads that are not daemons.

    A script would wait for ever. One such thread must not hang a search, so the wait ends once
    `progress` has not changed for a long while. A trainable that `was_stopped` has skipped its last
    lines, so a thread may be waiting for a word from them that never comes.
    """
    if all(thread.daemon for thread in started_since(before)):
        return
    # The idle workers of concurrent.futures and loky leave only when these hooks tell them to.
    # The hooks wait for unfinished work, so they get a thread, which is waited for like the rest.
    closer = threading.Thread(target=_end_pools, name="closing pools", daemon=False)
    try:
        closer.start()
    except RuntimeError:  # the machine has no thread to spare
        _end_pools()
    last_progress = progress()
    while True:
        waited_for = [thread for thread in started_since(before) if not thread.daemon]
        if not waited_for:
            return
        deadline = time.monotonic() + PATIENCE_S
        if was_stopped and _come_to_rest(waited_for, deadline):
            notices.tell(
                "was stopped, and left a thread that was only waiting, which ends with the trial's "
                "process. End it in a `finally`, or make it a daemon."
            )
            return
        for thread in waited_for:
            thread.join(max(0, deadline - time.monotonic()))
        if any(thread.is_alive() for thread in waited_for) and progress() == last_progress:
            notices.tell(
                f"left a thread that was still running {PATIENCE_S:g} s later, and that ends with "
                "the trial's process. Join it before the trainable returns, or make it a daemon."
            )
            return
        last_progress = progress()


def _come_to_rest(threads: list[threading.Thread], deadline: float) -> bool:
    """Watch threads until they end, or until the deadline. True if they only wait instead."""
    busy_at = time.monotonic()
    while time.monotonic() < deadline:
        alive = [thread for thread in threads if thread.is_alive()]
        if not alive:
            break
        if not all(map(_is_waiting, alive)):
            busy_at = time.monotonic()
        elif time.monotonic() - busy_at > GRACE_S:
            return True
        alive[0].join(0.05)
    return False


def _is_waiting(thread: threading.Thread) -> bool:
    """Whether it is blocked on an event, a condition or a queue."""
    frame = sys._current_frames().get(thread.ident or 0)
    return frame is not None and frame.f_code is threading.Condition.wait.__code__


def _end_pools() -> None:
    """Run the hooks that Python runs before it joins threads at exit."""
    hooks = threading._threading_atexits  # type: ignore[attr-defined]
    while hooks:
        hook = hooks.pop()
        hook()


def close_log_files(folder: str) -> None:
    """Take away the handlers that log into a trial's folder, before the next trial begins."""
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        if isinstance(logger, logging.Logger):
            for handler in logger.handlers[:]:
                if getattr(handler, "baseFilename", "").startswith(folder + os.sep):
                    logger.removeHandler(handler)
                    handler.close()


def close_files(objects: list[Any], is_last: bool = True) -> None:
    """Close those of `objects` that are files open for writing, or their buffers would be lost.

    Until the process's last trial, one that a module holds is only flushed.
    """
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, _ANY_FILE)}
    files = [each for each in objects if type(each) in kinds] if kinds else []
    for file in sorted(files, key=_closing_order):
        with contextlib.suppress(Exception):
            if file.writable() and os.path.isfile(file.fileno()) and file.fileno() > 2:
                if is_last or not _belongs_to_a_module(file):
                    file.close()
                else:
                    file.flush()


def _belongs_to_a_module(file: object) -> bool:
    for name, module in list(sys.modules.items()):
        is_imported = name != "__main__" and type(module) is ModuleType
        if is_imported and id(file) in map(id, list(vars(module).values())):
            return True
    return False


def _closing_order(file: object) -> int:
    """Outer layers close first: text, then compression, then a buffer, then the raw file."""
    if isinstance(file, io.TextIOWrapper):
        return 0
    if isinstance(file, io.FileIO):
        return 3
    if isinstance(file, io.BufferedWriter | io.BufferedRandom):
        return 2
    return 1
