"""Turns the exit code of a local worker into a `Failure` that the user can read."""

import os
import signal

from steadytune.backends.local.orders import UNSTARTED
from steadytune.experiment.records import Failure, Fault
from steadytune.worker.faults.failures import explain_crash
from steadytune.worker.faults.interruptions import STOP_SIGNALS
from steadytune.worker.faults.output import Output


def failure_from_exit(code: int, earlier_signal: int, output: Output | None) -> Failure:
    """What to call the end of a worker's process, if its attempt was not over.

    `earlier_signal` is a signal from outside that the attempt had got before, or 0. `output` is
    the attempt's output, if that may help to explain the end.
    """
    if code >= UNSTARTED:
        return failure_to_start(code - UNSTARTED)
    ending = describe_exit(code)
    if -code in STOP_SIGNALS:
        failure = Failure(Fault.SIGNALLED, f"The trial's process {ending}.")
    elif earlier_signal:
        if code == -signal.SIGKILL:  # the sender of the first signal did that, not lack of memory
            ending = "was killed"
        name = signal.Signals(earlier_signal).name
        failure = Failure(Fault.SIGNALLED, f"The trial's process {ending} after {name}.")
    else:
        failure = Failure(Fault.CRASH, f"The trial's process {ending}.")
    return explain_crash(failure, output) if output else failure


def failure_to_start(error_number: int) -> Failure:
    """The failure of an attempt for which the system had no process or descriptor left."""
    cause = os.strerror(error_number)
    return Failure(Fault.EXHAUSTED, f"The trial's process could not start: {cause}.")


def describe_exit(code: int) -> str:
    """The rest of a sentence that begins with "The process"."""
    if code >= 0:
        return f"exited with status {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    likely = ", most likely because memory ran out" if code == -signal.SIGKILL else ""
    return f"was killed by {name}{likely}"
