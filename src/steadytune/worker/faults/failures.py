"""An exception in a trial, as a record: the user's frames, and a hint where one is known."""

import os
import re
import subprocess
import traceback

from msgspec import structs

from steadytune.experiment.records import Failure, Fault
from steadytune.experiment.values import clean
from steadytune.worker.faults.interruptions import STOP_SIGNALS
from steadytune.worker.faults.machine_faults import causes, machine_fault, text_of
from steadytune.worker.faults.output import COLOUR, Output, with_output
from steadytune.worker.libraries import PACKAGE

_MAX_SUMMARY = 1_000
_MAX_TRACEBACK = 50_000
# How libraries say that a signal has ended one of their processes.
_LOST_CHILD = re.compile(
    r"killed by signal: (Terminated|Hangup|Interrupt|User defined)"  # PyTorch's DataLoader
    r"|terminated abruptly"  # concurrent.futures
    r"|\bSIG(TERM|HUP|INT|USR[12])\b"
)


def failure_of(
    error: BaseException, folder: str, launch_dir: str | None, output: Output | None = None
) -> Failure:
    """Describe `error`. `launch_dir` is given if the trial ran somewhere else."""
    summary, text = _summary_and_traceback(error)
    path = _path_left_behind(error, launch_dir) if launch_dir else None
    if path:
        hint = (
            f"Trials run in their own folder, not in {launch_dir}, so {path!r} is not there. "
            "Use an absolute path, or RunConfig(chdir_to_trial_dir=False)."
        )
        summary = f"{summary.rstrip('.')}. {hint}"
        text = f"{text}{hint}\n"
    # A bare status explains nothing, but its process has usually printed why.
    is_status = isinstance(error, SystemExit) and isinstance(error.code, int)
    is_childs_status = isinstance(error, subprocess.CalledProcessError) and error.stderr is None
    lines = output.last_lines() if output and (is_status or is_childs_status) else []
    fault = machine_fault(error, lines, folder) or Fault.EXCEPTION
    classes = [f"{cls.__module__}:{cls.__qualname__}" for cls in type(error).__mro__[:-1]]
    failure = Failure(fault, clean(summary), clean(text), tuple(map(clean, classes)))
    return with_output(failure, lines)


def _summary_and_traceback(error: BaseException) -> tuple[str, str]:
    """Both are cut to a length that a record can hold, and show none of steadytune's frames."""
    report = traceback.TracebackException.from_exception(error)
    _hide_our_frames(report)
    summary = f"{type(error).__name__}: {report}"
    text = "".join(report.format())
    if type(error).__name__.startswith("RayTaskError"):  # its message is a coloured traceback
        cause = getattr(error, "cause", error)
        summary = f"{type(cause).__name__} in a Ray task: {cause}"
        text = COLOUR.sub("", text)
    summary = summary.removesuffix(": ")[:_MAX_SUMMARY]
    if len(text) > _MAX_TRACEBACK:
        half = _MAX_TRACEBACK // 2
        text = f"{text[:half]}\n[...]\n{text[-half:]}"
    return summary, text


def explain_crash(failure: Failure, output: Output) -> Failure:
    """Add to the death of a trial's process what its last output says of the cause."""
    lines = output.last_lines()
    fault = machine_fault(None, lines, output.folder)
    # A signal explains a death, unless the output tells of exhaustion: OpenBLAS, for one, raises
    # SIGINT when it cannot start its threads.
    if failure.fault is Fault.SIGNALLED and fault is not Fault.EXHAUSTED:
        return failure
    return with_output(structs.replace(failure, fault=fault or failure.fault), lines)


def tells_of_a_signalled_child(error: BaseException) -> bool:
    """Whether a process that the trial started may have been ended by a stop signal."""
    # Python gives a signal as a negative status, and a shell as 128 plus its number.
    statuses = [status for number in STOP_SIGNALS for status in (-number, 128 + number)]
    for cause in causes(error):
        if isinstance(cause, subprocess.CalledProcessError) and cause.returncode in statuses:
            return True
        if _LOST_CHILD.search(text_of(cause)):
            return True
    return False


def _hide_our_frames(report: traceback.TracebackException) -> None:
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(PACKAGE)]
    for inner in (report.__cause__, report.__context__, *(report.exceptions or ())):
        if inner:
            _hide_our_frames(inner)


def _path_left_behind(error: BaseException, launch_dir: str) -> str | None:
    """A relative path in the error that would have been found from the launch directory."""
    for cause in causes(error):
        named = getattr(cause, "filename", None) if isinstance(cause, FileNotFoundError) else None
        if isinstance(named, str | os.PathLike):
            paths = [os.fspath(named), os.path.dirname(named)]
        else:
            # Many libraries raise errors of their own, with the path only in the text.
            pattern = r"[\w./-]*\w" if isinstance(cause, OSError) else r"[\w./-]*\w[./][\w./-]*\w"
            paths = re.findall(pattern, " ".join(map(str, cause.args))[:_MAX_SUMMARY])
        for path in paths:
            if path and not os.path.exists(path) and os.path.exists(os.path.join(launch_dir, path)):
                return path
    return None
