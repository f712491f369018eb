"""A local worker's process, from its start to its exit."""

import atexit
import contextlib
import functools
import gc
import logging
import os
import pickle
import socket
import sys
import types
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

from steadytune.worker.channel import Channel
from steadytune.worker.faults.interruptions import watch
from steadytune.worker.messages import Began, Gone
from steadytune.worker.pickling import dumps
from steadytune.worker.runner import Runner
from steadytune.worker.script import ending, main_module
from steadytune.worker.script.state import generators
from steadytune.worker.session import flush_output
from steadytune.worker.setup_file import SetupFile
from steadytune.worker.thread_limits import limit_joblib


@functools.cache
def prepare() -> None:
    """Set this process up for trials, once. A template does it for all the workers it forks."""
    limit_joblib()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    ForkingPickler.reducer_override = _reduce_by_value  # type: ignore[method-assign]


def _reduce_by_value(pickler: object, value: Any) -> Any:
    """Lets a script's own classes and functions reach the processes that a trial spawns."""
    if not isinstance(value, type | types.FunctionType) or value.__module__ != "__main__":
        return NotImplemented
    if not main_module.is_named(value):
        return pickle.loads, (dumps(value),)
    try:
        pickled = dumps(value)
    except Exception:  # pickled by name, it still reaches a forked child
        return NotImplemented
    script_file = main_module.namespace().get("__file__")
    # The child unpickles this by calling the function with these arguments.
    return _find_or_load, (value.__qualname__, pickled, script_file)


def _find_or_load(name: str, pickled: bytes, file: str | None) -> Any:
    """In the trial's child: what it has under that name, or else the definition that came along."""
    with contextlib.suppress(AttributeError):
        return functools.reduce(getattr, name.split("."), sys.modules["__main__"])
    if file:
        main_module.namespace().setdefault("__file__", file)
    ForkingPickler.reducer_override = _reduce_by_value  # type: ignore[method-assign]
    return main_module.loads(pickled, names=[name])


def main(
    channel_descriptor: int, setup_file: SetupFile, alarm: int, unseeded: Sequence[Any] = ()
) -> NoReturn:
    """Run the attempts that come over the channel, then exit.

    `alarm` is the descriptor over which the driver and its workers tell each other of signals.
    `unseeded` are the generators that a template's imports made, which every fork would repeat.
    """
    prepare()
    for descriptor in (channel_descriptor, alarm):
        os.set_inheritable(descriptor, False)
    watch.install(alarm)
    for generator in unseeded:
        generators.reseed(generator)
    sys.argv[:] = setup_file.header.argv
    channel = Channel.to_driver(socket.socket(fileno=channel_descriptor))
    runner = Runner(setup_file.load_setup, channel, setup_file.header.log_files, ip="127.0.0.1")
    try:
        with contextlib.suppress(EOFError):
            environment, start = channel.receive()
            channel.send(Began(runner.process))  # which the driver repeats for later attempts
            while True:
                os.environ.update(environment)
                if not runner.run(start):
                    break
                channel.send(Gone())
                environment, start = channel.receive()
        runner.close()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        _exit()


def _exit() -> NoReturn:
    """Do what Python does at a script's end, and exit without returning to the template's code."""
    ending.run_exit_handlers(is_last=True)
    atexit._run_exitfuncs()
    logging.shutdown()
    # The template has frozen its own objects, so the collector does not list its files.
    ending.close_files(gc.get_objects())
    flush_output()
    os._exit(0)
