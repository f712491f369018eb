"""One attempt, as its trainable sees it: `report`, `get_checkpoint` and `get_context`."""

import contextlib
import functools
import os
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, Protocol

from steadytune.checkpoint import Checkpoint, stored_checkpoint
from steadytune.errors import TuneError, old_spelling
from steadytune.experiment.checkpoint_names import checkpoint_name
from steadytune.experiment.records import Manifest
from steadytune.experiment.steps import RESERVED_KEYS
from steadytune.experiment.values import Encoded, decode, encode_metrics
from steadytune.resources import PlacementGroupFactory, as_factory
from steadytune.storage.manifest import copy_in, size_of
from steadytune.worker.faults.interruptions import watch
from steadytune.worker.messages import Answer, Notice, Report, Reserve, Saved, Start
from steadytune.worker.portable import make_portable
from steadytune.worker.progress import Progress
from steadytune.worker.setup import WorkerSetup

_MAX_IGNORED_STOPS = 3  # a `finally` block or two may still report
_IGNORED_CHECKPOINT = (
    "was started from a checkpoint, but reported without calling get_checkpoint(). "
    "So it has begun again while its training_iteration goes on, and its results are misnumbered. "
    "Load the state from steadytune.get_checkpoint() when that is not None."
)


class Link(Protocol):
    """A worker's line to its driver."""

    def send(self, message: object) -> None: ...

    def receive(self) -> Any:
        """The next message. Raises `EOFError` if the driver has hung up."""


class Stopped(SystemExit):
    """Unwinds the trainable when the driver ends its attempt."""


class Session:
    def __init__(self, job: WorkerSetup, start: Start, link: Link) -> None:
        self.job = job
        self.start = start
        self.progress = Progress(start.iteration, start.total, decode(start.metrics))
        self.checkpoint = Checkpoint(start.checkpoint) if start.checkpoint else None
        self.is_class = isinstance(job.trainable, type)
        self.is_over = False
        self.has_returned = False  # whether a function came to its own end
        self.has_unread_checkpoint = self.checkpoint is not None
        self._link = link
        self._pid = os.getpid()
        self._thread = threading.current_thread()
        self._next_checkpoint = start.next_checkpoint
        self._lock = threading.Lock()
        self._ignored_stops = 0
        self._open_store = job.open_store and functools.cache(job.open_store)
        self._reserved = -1
        self.unreported: tempfile.TemporaryDirectory[str] | None = None  # from `checkpoint_dir`
        self.last_size = 0  # of its latest checkpoint

    def report(
        self, metrics: object, checkpoint: Checkpoint | None = None, is_last: bool = False
    ) -> None:
        """Report for a function: copy its checkpoint, then wait for the driver's answer."""
        if os.getpid() != self._pid:
            raise TuneError(
                "report was called in a process that the trial started. "
                "Send the metrics to the trial's own process, and report them there."
            )
        is_rays = type(checkpoint).__module__.startswith("ray.")  # it has `as_directory` too
        if checkpoint is not None and not is_rays and not isinstance(checkpoint, Checkpoint):
            raise TypeError(
                f"checkpoint must be a Checkpoint, not {type(checkpoint).__name__}. "
                "Pass Checkpoint.from_directory(folder)."
            )
        with watch, self._lock:
            if self.is_over:
                self._stop_again()
            if self.has_unread_checkpoint:
                self.has_unread_checkpoint = False
                self._link.send(Notice(_IGNORED_CHECKPOINT))
            encoded = self.end_step(metrics)
            encoded.pop("timestamp", None)
            folder = self.unreported
            self.unreported = None
            saved = None
            if source := checkpoint or (folder and Checkpoint(folder.name)):
                with folder or contextlib.nullcontext():
                    saved = self.save(functools.partial(self._copy, source))
            encoded["checkpoint_dir_name"] = saved.name if saved else None
            if saved:
                encoded["should_checkpoint"] = True
            self.send(encoded, saved, is_last or encoded.get("done") is True)

    def _stop_again(self) -> NoReturn:
        """A loop with a bare `except:` would otherwise train on, and hold its resources."""
        self._ignored_stops += threading.current_thread() is self._thread
        if self._ignored_stops > _MAX_IGNORED_STOPS:
            print(
                "This trial was stopped, but it keeps catching the SystemExit that report raises, "
                "so its process ends here. Catch Exception instead.",
                file=sys.stderr,
            )
            flush_output()
            os._exit(0)
        raise Stopped

    def end_step(self, metrics: object) -> Encoded:
        if not isinstance(metrics, Mapping):
            raise ValueError(
                f'A result must be a dict, such as {{"loss": 0.1}}, not {type(metrics).__name__}.'
            )
        encoded = encode_metrics({k: v for k, v in metrics.items() if k not in RESERVED_KEYS})
        if "done" in encoded:
            encoded["done"] = bool(metrics["done"])
        self.progress.end_step(encoded)
        return encoded

    def save(self, write: Callable[[Path], Manifest]) -> Saved:
        """Have `write` make the next checkpoint's folder."""
        name = checkpoint_name(self._next_checkpoint, self.start.attempt)
        target = Path(self.start.folder, name)
        if os.path.lexists(target):
            raise TuneError(
                f"{target} is where steadytune puts this checkpoint. "
                "Write yours elsewhere, such as in a tempfile.TemporaryDirectory()."
            )
        try:
            manifest = write(target)
        except BaseException:
            shutil.rmtree(target, ignore_errors=True)
            raise
        self._next_checkpoint += 1
        self._reserved = -1
        self.last_size = manifest.size
        if self._open_store:  # the staged copy goes once it is uploaded
            key = f"{target.parent.name}/{name}"
            self.checkpoint = stored_checkpoint(self._open_store(), key, manifest, str(target))
        else:
            self.checkpoint = Checkpoint(target)
        return Saved(name, manifest)

    def reserve(self, size: int) -> None:
        """Wait until there is room for the next checkpoint."""
        if size > self._reserved:
            name = checkpoint_name(self._next_checkpoint, self.start.attempt)
            self._expect(Answer.ROOM, self._ask(Reserve(name, size)))
            self._reserved = size

    def _expect(self, wanted: Answer, answer: int) -> None:
        if answer != wanted:
            self.is_over = True
            raise Stopped

    def send(
        self,
        metrics: Encoded,
        saved: Saved | None,
        is_last: bool,
        save: Callable[[], Saved] | None = None,
    ) -> None:
        """Send the step's result. Returns once the journal has it, unless the attempt is over."""
        progress = self.progress
        answer = self._ask(
            Report(metrics, progress.iteration, progress.took, progress.total, saved, is_last)
        )
        while answer == Answer.SAVE and save:
            answer = self._ask(save())
        self._expect(Answer.CONTINUE, answer)
        progress.begin_step()

    def _ask(self, message: Report | Reserve | Saved) -> int:
        try:
            self._link.send(message)
            answer: int = self._link.receive()
        except (EOFError, ConnectionError):
            return Answer.STOP
        return answer

    def _copy(self, checkpoint: Checkpoint, target: Path) -> Manifest:
        with checkpoint.as_directory() as folder:
            source = Path(folder)
            if target.resolve().is_relative_to(source.resolve()):
                raise ValueError(
                    f"A checkpoint cannot be {source}, which holds the trial's other checkpoints. "
                    "Put its files in a folder of their own."
                )
            self.reserve(size_of(source) if self._open_store else 0)
            manifest = copy_in(source, target)
        return make_portable(target, source, manifest)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


current: Session | None = None


def _session(caller: str) -> Session | None:
    if current is None:
        warnings.warn(f"{caller} does nothing outside a trial.", stacklevel=3)
    return current


def report(
    metrics: Mapping[str, Any] | None = None,
    *,
    checkpoint: Checkpoint | None = None,
    **keyword_metrics: Any,
) -> None:
    """Report a result, and a checkpoint of the trial as it is now. Both are kept once it returns.

    The checkpoint is copied first, so its folder can be reused or deleted. If the trial is to
    stop or pause, this raises `SystemExit` instead of returning.

        tune.report({"loss": loss}, checkpoint=tune.Checkpoint.from_directory(folder))
    """
    if keyword_metrics:
        if metrics is not None:
            raise TypeError(
                f"report has no argument {next(iter(keyword_metrics))!r}. "
                "It takes a dict of metrics and checkpoint=."
            )
        old_spelling("report(loss=...)", 'report({"loss": ...})')
        metrics = keyword_metrics
    if session := _session("report"):
        if session.is_class:
            raise TuneError("A Trainable class reports by returning a dict from step().")
        session.report(metrics, checkpoint)


def get_checkpoint() -> Checkpoint | None:
    """The checkpoint that this trial should continue from, or None if it starts afresh."""
    session = _session("get_checkpoint")
    if session is None:
        return None
    session.has_unread_checkpoint = False
    return session.checkpoint


@contextlib.contextmanager
def checkpoint_dir(step: int | None = None) -> Iterator[str]:
    """An old way to save: a folder whose files become the checkpoint of the next `report`.

    Checkpoints are numbered in order, so `step` only ever named the folder.
    """
    old_spelling("tune.checkpoint_dir(step)", "report(metrics, checkpoint=...)", stacklevel=4)
    folder = tempfile.TemporaryDirectory(prefix=f"checkpoint_{step}_")
    yield folder.name
    if current:
        current.unreported = folder


class TuneContext:
    """Facts about the running trial. Outside a trial, each is None."""

    def __init__(self, session: Session | None = None) -> None:
        self._session = session

    def get_trial_id(self) -> str | None:
        return self._session.start.trial if self._session else None

    def get_trial_name(self) -> str | None:
        return self._session.start.name if self._session else None

    def get_trial_dir(self) -> str | None:
        """The trial's folder. Its working directory is `files` inside it."""
        return self._session.start.folder if self._session else None

    def get_trial_resources(self) -> PlacementGroupFactory | None:
        return as_factory(self._session.start.resources) if self._session else None

    def get_experiment_name(self) -> str | None:
        return self._session.job.experiment if self._session else None


def get_context() -> TuneContext:
    """The running trial's id, name, folder and resources."""
    return TuneContext(current)
