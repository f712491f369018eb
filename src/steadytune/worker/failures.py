"""An exception in a trial, as a record: the user's frames, and a hint where one is known."""

import contextlib
import errno
import io
import os
import re
import shutil
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from steadytune.experiment.records import Failure, Fault
from steadytune.experiment.values import clean
from steadytune.storage.folder import NO_SPACE

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MAX_SUMMARY = 1_000
_MAX_TRACEBACK = 50_000
_NO_ROOM = 2**16
_LITTLE_ROOM = 2**28  # a file that did not fit may have been removed since


def failure_of(error: BaseException, folder: str, launch_dir: str | None) -> Failure:
    """Describe `error`. `launch_dir` is given if the trial ran somewhere else."""
    story = traceback.TracebackException.from_exception(error)
    _hide_our_frames(story)
    summary, text = f"{type(error).__name__}: {story}", "".join(story.format())
    if type(error).__name__.startswith("RayTaskError"):  # whose text is a coloured traceback
        cause = getattr(error, "cause", error)
        summary, text = f"{type(cause).__name__} in a Ray task: {cause}", _COLOUR.sub("", text)
    summary = summary.removesuffix(": ")[:_MAX_SUMMARY]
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
    return Failure(fault, clean(summary), clean(text), tuple(map(clean, classes)))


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
    """Whether room ran out where checkpoints go, which would fail every other trial too."""
    places = [folder]
    with contextlib.suppress(OSError):
        places.append(tempfile.gettempdir())
    for link in _chain(error):
        code = getattr(link, "errno", None)
        if not isinstance(code, int) or code not in NO_SPACE:
            continue
        frames = [frame for frame, _ in traceback.walk_tb(link.__traceback__)]
        # What filled the disk has often been removed by now, so first ask where it was.
        if paths := _written_to(link, frames):
            return not set(map(_device, paths)).isdisjoint(map(_device, places))
        if any(map(_is_saving, frames)):
            return True
        if code == errno.EFBIG:
            return _has_size_limit()
        return any(_has_less_than(_LITTLE_ROOM, place) or _refuses(place) for place in places)
    return _has_less_than(_NO_ROOM, folder)  # torch.save, for one, raises a RuntimeError


def _written_to(error: BaseException, frames: list[FrameType]) -> list[str]:
    """A failed write names no file, but the frame that made it usually holds the file."""
    names = [getattr(error, "filename2", None) or getattr(error, "filename", None)]
    if names == [None] and frames:
        files = [each for each in frames[-1].f_locals.values() if isinstance(each, io.IOBase)]
        with contextlib.suppress(ValueError):  # a wrapper that was detached
            names = [
                getattr(file, "name", None)
                for file in files
                if getattr(file, "mode", "r") not in ("r", "rb")
            ]
    return [os.fsdecode(name) for name in names if isinstance(name, str | bytes | os.PathLike)]


def _is_saving(frame: FrameType) -> bool:
    code = frame.f_code
    return code.co_qualname == "Session.save" and code.co_filename.startswith(_PACKAGE)


def _device(path: str) -> int | None:
    with contextlib.suppress(OSError):  # the working directory may be gone
        whole = Path(os.path.realpath(path))
        return next(filter(os.path.exists, (whole, *whole.parents))).stat().st_dev
    return None


def _has_size_limit() -> bool:
    import resource  # which Windows lacks

    return resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY


def _has_less_than(room: int, place: str) -> bool:
    try:
        usage = shutil.disk_usage(place)
    except OSError:
        return False
    return usage.free < room and usage.total > _NO_ROOM


def _refuses(place: str) -> bool:
    """Free space says nothing of a quota or of inodes, so try a write."""
    try:
        with tempfile.TemporaryFile(dir=place) as file:
            file.write(bytes(_NO_ROOM))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        return error.errno in NO_SPACE
    return False
