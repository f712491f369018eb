"""Tells a fault of the machine from an error of the trial's own.

A full disk, or a lack of processes, threads or open files, would fail every trial alike, so it must
not count against any. Many libraries drop the errno, and leave only their message to go by.
"""

import contextlib
import errno
import io
import linecache
import os
import re
import shutil
import subprocess
import tempfile
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from steadytune.experiment.records import Fault
from steadytune.storage.stores.folder import NO_SPACE
from steadytune.worker.libraries import PACKAGE

_NO_ROOM = 2**16  # a disk with fewer free bytes is full
_LITTLE_ROOM = 2**28  # a disk with fewer is suspected, if an error names no file
_MAX_CAUSES = 50
_MAX_TEXT = 2_000
_PARTING_LINES = 3  # a process says why it gives up within this many last lines of output

_DISK_WORDS = {
    errno.ENOSPC: re.compile(
        r"No space left on device"
        r"|database or disk is full"  # SQLite
        r"|No usable temporary directory"  # tempfile, which has tried to write in each
    ),
    errno.EDQUOT: re.compile(r"Dis[ck] quota exceeded"),
    errno.EFBIG: re.compile(r"File too large"),
}
# These say only that a write was cut short, which on a regular file means a lack of room.
_SHORT_WRITE = re.compile(
    r"\d+ requested and \d+ written|Not enough free space to write|problem writing element"  # NumPy
    r"|PytorchStreamWriter failed writing file|inline_container.*unexpected pos"  # PyTorch
    r"|FileStream\.Write incomplete"  # XGBoost
)
_EXHAUSTED_WORDS = re.compile(
    r"can't start new thread|Too many open files"
    r"|received 0 items of ancdata"  # multiprocessing, with no room for a descriptor
    r"|Thread creation failed|pthread_create failed"  # OpenMP and OpenBLAS
    r"|(fork|spawn|thread|what\(\)).*Resource temporarily unavailable|[Cc]annot fork"
    r"|^Resource temporarily unavailable$"  # std::thread, by way of pybind11
)
_STARTS_PROCESS = re.compile(r"fork|spawn|Popen|_execute_child")
_MAY_BLOCK = re.compile(
    r"\b(recv\w*|read\w*|send\w*|write\w*|flush|accept|connect|flock|lockf|fcntl|ioctl|acquire)\("
)
_LOCK = re.compile(r"(?<!b)lock", re.IGNORECASE)
_PATH_ARGUMENTS = "f", "file", "fname", "filename", "path"  # as libraries name what they save to


@dataclass
class _Symptom:
    """One exception of a chain, or one line that a process printed as it gave up."""

    text: str
    code: int | None = None  # the errno
    filename: object = None
    frames: list[tuple[FrameType, int]] = field(default_factory=list)  # each with its line number


def causes(error: BaseException) -> list[BaseException]:
    """The error, and all that it wraps, groups or was raised in the handling of."""
    found = [error]
    for each in found:  # the list grows meanwhile
        inner = [each.__cause__, each.__context__, *each.args[:_MAX_CAUSES]]
        if isinstance(each, BaseExceptionGroup):
            inner += each.exceptions
        for other in inner:
            is_new = isinstance(other, BaseException) and not any(other is old for old in found)
            if is_new and len(found) < _MAX_CAUSES:
                found.append(other)  # type: ignore[arg-type]
    return found


def text_of(error: BaseException) -> str:
    """Its message, and for a subprocess's error what was captured of its complaint."""
    try:
        text = str(error)
    except Exception:
        return ""
    if isinstance(error, subprocess.CalledProcessError):
        captured = error.stderr or error.output
        if captured:
            is_bytes = isinstance(captured, bytes)
            text += f"\n{captured.decode(errors='replace') if is_bytes else captured}"
    return text if len(text) < 2 * _MAX_TEXT else f"{text[:_MAX_TEXT]}\n{text[-_MAX_TEXT:]}"


def machine_fault(error: BaseException | None, output: Sequence[str], folder: str) -> Fault | None:
    """The machine's fault that an error, or a process's last `output`, tells of, if any.

    `folder` is the trial's.
    """
    symptoms = [_symptom(cause) for cause in causes(error)] if error is not None else []
    symptoms += [_Symptom(line) for line in output[-_PARTING_LINES:]]
    if any(map(_is_exhaustion, symptoms)):
        return Fault.EXHAUSTED
    if any(_is_full_disk(symptom, folder) for symptom in symptoms):
        return Fault.DISK_FULL
    # With no room in its own folder, no trial can go on, whatever this one says.
    return Fault.DISK_FULL if _has_less_than(_NO_ROOM, folder) else None


def _symptom(error: BaseException) -> _Symptom:
    symptom = _Symptom(text_of(error), frames=list(traceback.walk_tb(error.__traceback__)))
    if isinstance(error, OSError):
        symptom.code = error.errno if isinstance(error.errno, int) else None
        symptom.filename = error.filename2 or error.filename
    return symptom


def _is_exhaustion(symptom: _Symptom) -> bool:
    """Whether it tells of a lack of processes, threads or open files."""
    if symptom.code in (errno.EMFILE, errno.ENFILE):
        return True
    if symptom.code not in (errno.EAGAIN, errno.ENOMEM):
        return bool(_EXHAUSTED_WORDS.search(symptom.text))
    # EAGAIN and ENOMEM also mean a call that would block, and an allocation that is too large.
    call = ""
    if symptom.frames:
        frame, line = symptom.frames[-1]
        source = linecache.getline(frame.f_code.co_filename, line)
        # With no descriptor left, or no file, the source cannot be read.
        source = source or "".join(f"{name}( " for name in frame.f_code.co_names)
        call = f"{frame.f_code.co_name} {source}"
    if _STARTS_PROCESS.search(call):
        return True
    # HDF5 and dbm give EAGAIN for a file that another trial has locked.
    if symptom.filename or _LOCK.search(f"{symptom.text} {call}"):
        return False
    return symptom.code == errno.EAGAIN and not _MAY_BLOCK.search(call)


def _is_full_disk(symptom: _Symptom, folder: str) -> bool:
    """Whether it tells of a full disk that other trials would run into as well."""
    code = _no_space_errno(symptom)
    if code == errno.EDQUOT:
        return True
    places = [folder, *_temporary_folders()]
    if code is None and not _SHORT_WRITE.search(symptom.text):
        is_about_writing = re.search(r"writ|sav", symptom.text, re.IGNORECASE)
        return bool(is_about_writing) and any(_has_less_than(_NO_ROOM, place) for place in places)
    # What filled the disk has often been removed by now, so first ask where it was.
    paths = _written_to(symptom)
    if paths and all(map(_is_special, paths)):
        return False
    if code is None or any(_is_saving(frame) for frame, _ in symptom.frames):
        return True
    devices_written_to = {_device(path) for path in paths}
    if any(_device(place) in devices_written_to for place in places):
        return True
    if code == errno.EFBIG:
        return _has_size_limit()
    room = _NO_ROOM if paths else _LITTLE_ROOM
    room += _bytes_written()
    suspects = [_nearest_folder(path) for path in paths] or places
    return any(_has_less_than(room, place) or _refuses_a_write(place) for place in suspects)


def _no_space_errno(symptom: _Symptom) -> int | None:
    """Its errno if that means a lack of space, or else the one that its message stands for."""
    if symptom.code in NO_SPACE:
        return symptom.code
    for code, words in _DISK_WORDS.items():
        if words.search(symptom.text):
            return code
    return None


def _temporary_folders() -> list[str]:
    """TMPDIR as well as the folder that `tempfile` uses, since that skips a TMPDIR that is full."""
    folders = [os.environ["TMPDIR"]] if os.environ.get("TMPDIR") else []
    with contextlib.suppress(OSError):
        folders.append(tempfile.gettempdir())
    return folders


def _written_to(symptom: _Symptom) -> list[str]:
    """The paths that the failed write may have gone to.

    Its error seldom names a file, but the frames that made it usually hold the file or its path.
    """
    frames = [frame for frame, _ in symptom.frames]
    names = [symptom.filename] if symptom.filename else []
    if not names and frames:
        files = [each for each in frames[-1].f_locals.values() if isinstance(each, io.IOBase)]
        with contextlib.suppress(ValueError):  # a wrapper that was detached
            names = [
                getattr(file, "name", None)
                for file in files
                if getattr(file, "mode", "r") not in ("r", "rb")
            ]
    if not names:
        saving = [frame for frame in frames if re.match(r"save|dump|write", frame.f_code.co_name)]
        names = [frame.f_locals.get(name) for frame in saving for name in _PATH_ARGUMENTS]
    return [os.fsdecode(name) for name in names if isinstance(name, str | bytes | os.PathLike)]


def _is_special(path: str) -> bool:
    """Whether it is a device, a pipe or the like, where a failed write says nothing of a disk."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _is_saving(frame: FrameType) -> bool:
    """Whether this frame was writing a checkpoint into the trial's folder."""
    code = frame.f_code
    return code.co_qualname == "Session.save" and code.co_filename.startswith(PACKAGE)


def _nearest_folder(path: str) -> str:
    """The path if it is a folder, or else the nearest one above it that exists."""
    with contextlib.suppress(OSError, ValueError):  # the working directory may be gone
        whole = Path(os.path.realpath(path))
        return str(next(filter(os.path.isdir, (whole, *whole.parents))))
    return os.sep


def _device(path: str) -> int:
    return os.stat(_nearest_folder(path)).st_dev


def _bytes_written() -> int:
    """How much this process may have written and removed again. Only Linux says."""
    with contextlib.suppress(OSError):
        counted = re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())
        if counted:
            return int(counted[1])
    return 0


def _has_size_limit() -> bool:
    import resource  # which Windows lacks

    return resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY


def _has_less_than(room: int, place: str) -> bool:
    """Whether the disk of `place` has fewer than `room` bytes free."""
    try:
        usage = shutil.disk_usage(place)
    except OSError:
        return False
    return usage.free < room and usage.total > _NO_ROOM


def _refuses_a_write(place: str) -> bool:
    """Free space says nothing of a quota or of inodes, so try a write."""
    try:
        with tempfile.TemporaryFile(dir=place) as file:
            file.write(bytes(_NO_ROOM))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        return error.errno in NO_SPACE
    return False
