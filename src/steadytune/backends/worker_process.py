"""A local worker's process, from its start to its exit."""

import atexit
import contextlib
import functools
import logging
import os
import pickle
import socket
import sys
import types
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

from steadytune.backends.channel import Channel
from steadytune.backends.parcel import Parcel
from steadytune.backends.pickling import dumps
from steadytune.backends.threads import limit_joblib
from steadytune.worker.interruptions import watch
from steadytune.worker.messages import Gone
from steadytune.worker.runner import Runner
from steadytune.worker.session import flush_output


@functools.cache
def prepare() -> None:
    """What every worker needs, and a template can do for all of them."""
    limit_joblib()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    ForkingPickler.reducer_override = _by_value  # type: ignore[method-assign]


def _by_value(pickler: object, value: Any) -> Any:
    """Lets a script's own classes and functions reach the processes that a trial spawns."""
    if isinstance(value, type | types.FunctionType) and value.__module__ == "__main__":
        return pickle.loads, (dumps(value),)
    return NotImplemented


def main(channel_descriptor: int, parcel: Parcel, alarm: int) -> NoReturn:
    """Run the attempts that come over the channel, then exit."""
    prepare()
    for descriptor in (channel_descriptor, alarm):
        os.set_inheritable(descriptor, False)
    watch.install(alarm)
    _reseed()
    atexit._clear()  # the template's handlers would clean up what other workers still use
    sys.argv[:] = parcel.label.argv
    channel = Channel.to_driver(socket.socket(fileno=channel_descriptor))
    runner = Runner(parcel.job, channel, parcel.label.log_files, "127.0.0.1")
    try:
        with contextlib.suppress(EOFError):
            while True:
                environment, start = channel.receive()
                os.environ.update(environment)
                if not runner.run(start):
                    break
                channel.send(Gone())
        runner.close()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        atexit._run_exitfuncs()
        logging.shutdown()
        flush_output()
        os._exit(0)


def _reseed() -> None:
    """Forked workers would all draw the same numbers. Python's own `random` reseeds itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
