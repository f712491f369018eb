"""An exception in a trial, as a record: the user's frames, and a hint where one is known."""

import errno
import os
import re
import shutil
import traceback
from collections.abc import Iterator

from steadytune.experiment.records import Failure, Fault
from steadytune.experiment.values import clean

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MAX_SUMMARY = 1_000
_MAX_TRACEBACK = 50_000
_NO_ROOM = 2**16
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def failure_of(error: BaseException, folder: str, launch_dir: str | None) -> Failure:
    """Describe `error`. `launch_dir` is given if the trial ran somewhere else."""
    story = traceback.TracebackException.from_exception(error)
    _hide_our_frames(story)
    summary = f"{type(error).__name__}: {story}".removesuffix(": ")[:_MAX_SUMMARY]
    text = "".join(story.format())
    if len(text) > _MAX_TRACEBACK:
        text = f"{text[: _MAX_TRACEBACK // 2]}\n[...]\n{text[-_MAX_TRACEBACK // 2 :]}"
    if launch_dir and (path := _left_behind(error, launch_dir)):
        hint = (
            f"Trials run in their own folder, not in {launch_dir}, so {path!r} is not there. "
            "Use an absolute path, or RunConfig(chdir_to_trial_dir=False)."
        )
        summary, text = f"{summary.rstrip('.')}. {hint}", f"{text}{hint}\n"
    fault = Fault.DISK_FULL if _is_out_of_space(error, folder) else Fault.EXCEPTION
    classes = [f"{cls.__module__}:{cls.__qualname__}" for cls in type(error).__mro__[:-1]]
    return Failure(fault, clean(summary), clean(text), tuple(classes))


def _hide_our_frames(story: traceback.TracebackException) -> None:
    story.stack[:] = [frame for frame in story.stack if not frame.filename.startswith(_PACKAGE)]
    for inner in (story.__cause__, story.__context__, *(story.exceptions or ())):
        if inner:
            _hide_our_frames(inner)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):  # a chain may be a circle
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _left_behind(error: BaseException, launch_dir: str) -> str | None:
    """A relative path in the error that would have been found from the launch directory."""
    for link in _chain(error):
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


def _is_out_of_space(error: BaseException, folder: str) -> bool:
    if any(getattr(link, "errno", 0) in _FULL for link in _chain(error)):
        return True
    try:  # torch.save, for one, raises a RuntimeError when the disk fills
        usage = shutil.disk_usage(folder)
    except OSError:
        return False
    return usage.free < _NO_ROOM < usage.total
