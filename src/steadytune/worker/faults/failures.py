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
_LOST_CHILD = re.compile(
    r"killed by signal: (Terminated|Hangup|Interrupt|User defined)"  # PyTorch's DataLoader
    r"|terminated abruptly"  # concurrent.futures
    r"|\bSIG(TERM|HUP|INT|USR[12])\b"
)


def failure_of(
    error: BaseException, folder: str, launch_dir: str | None, output: Output | None = None
) -> Failure:
    """Describe `error`. `launch_dir` is given if the trial ran somewhere else."""
    story = traceback.TracebackException.from_exception(error)
    _hide_our_frames(story)
    summary = f"{type(error).__name__}: {story}"
    text = "".join(story.format())
    if type(error).__name__.startswith("RayTaskError"):  # whose text is a coloured traceback
        cause = getattr(error, "cause", error)
        summary = f"{type(cause).__name__} in a Ray task: {cause}"
        text = COLOUR.sub("", text)
    summary = summary.removesuffix(": ")[:_MAX_SUMMARY]
    if len(text) > _MAX_TRACEBACK:
        text = f"{text[: _MAX_TRACEBACK // 2]}\n[...]\n{text[-_MAX_TRACEBACK // 2 :]}"
    if launch_dir and (path := _left_behind(error, launch_dir)):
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


def explain_crash(failure: Failure, output: Output) -> Failure:
    """Add to the death of a trial's process what its last output says of the cause."""
    lines = output.last_lines()
    fault = machine_fault(None, lines, output.folder)
    if failure.fault is Fault.SIGNALLED and fault is not Fault.EXHAUSTED:
        return failure  # but OpenBLAS, for one, gives up on its threads by raising SIGINT
    return with_output(structs.replace(failure, fault=fault or failure.fault), lines)


def tells_of_a_signalled_child(error: BaseException) -> bool:
    """Whether a process that the trial started may have been ended by a stop signal."""
    statuses = [status for number in STOP_SIGNALS for status in (-number, 128 + number)]
    for cause in causes(error):
        if isinstance(cause, subprocess.CalledProcessError) and cause.returncode in statuses:
            return True
        if _LOST_CHILD.search(text_of(cause)):
            return True
    return False


def _hide_our_frames(story: traceback.TracebackException) -> None:
    story.stack[:] = [frame for frame in story.stack if not frame.filename.startswith(PACKAGE)]
    for inner in (story.__cause__, story.__context__, *(story.exceptions or ())):
        if inner:
            _hide_our_frames(inner)


def _left_behind(error: BaseException, launch_dir: str) -> str | None:
    """A relative path in the error that would have been found from the launch directory."""
    for link in causes(error):
        named = getattr(link, "filename", None) if isinstance(link, FileNotFoundError) else None
        if isinstance(named, str | os.PathLike):
            paths = [os.fspath(named), os.path.dirname(named)]
        else:
            # Many libraries raise errors of their own, with the path only in the text.
            pattern = r"[\w./-]*\w" if isinstance(link, OSError) else r"[\w./-]*\w[./][\w./-]*\w"
            paths = re.findall(pattern, " ".join(map(str, link.args))[:_MAX_SUMMARY])
        for path in paths:
            if path and not os.path.exists(path) and os.path.exists(os.path.join(launch_dir, path)):
                return path
    return None
