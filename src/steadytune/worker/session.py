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

# How often a stopped trial may report again. A `finally` block or two may have reason to.
_MAX_IGNORED_STOPS = 3
_NOT_RESERVED = -1  # less than any size, since even an empty checkpoint must be reserved
_IGNORED_CHECKPOINT = (
    "was started from a checkpoint, but reported without calling get_checkpoint(). "
    "So it has begun again while its training_iteration goes on, and its results are misnumbered. "
    "Load the state from steadytune.get_checkpoint() when that is not None."
)


class Link(Protocol):
    """A worker's connection to its driver. Each backend has its own kind."""

    def send(self, message: object) -> None: ...

    def receive(self) -> Any:
        """The next message. Raises `EOFError` if the driver has hung up."""


class Stopped(SystemExit):
    """Unwinds the trainable when the driver ends its attempt."""


class Session:
    """The worker's side of one attempt: it counts steps, saves checkpoints and sends results.

    A function reaches it through `report`. For a class, the runner calls `end_step`, `save` and
    `send` itself.
    """

    def __init__(self, setup: WorkerSetup, start: Start, link: Link) -> None:
        self.setup = setup
        self.start = start
        self.progress = Progress(start.iteration, start.total, decode(start.metrics))
        self.checkpoint = Checkpoint(start.checkpoint) if start.checkpoint else None
        self.is_class = isinstance(setup.trainable, type)
        self.is_over = False  # whether the driver said STOP, or was told of the end
        self.has_returned = False  # whether a function came to its own end
        self.has_unread_checkpoint = self.checkpoint is not None
        self._link = link
        self._pid = os.getpid()
        self._thread = threading.current_thread()
        self._next_checkpoint = start.next_checkpoint
        self._lock = threading.Lock()  # the trial's threads report one at a time
        self._ignored_stops = 0
        # This is None unless checkpoints are staged here and then uploaded to a bucket.
        self._open_store = functools.cache(setup.open_store) if setup.open_store else None
        self._reserved_bytes = _NOT_RESERVED
        # What `checkpoint_dir` has saved, which goes with the next report.
        self.unreported_folder: tempfile.TemporaryDirectory[str] | None = None
        self.last_checkpoint_size = 0  # in bytes

    def report(
        self, metrics: object, checkpoint: Checkpoint | None = None, is_last: bool = False
    ) -> None:
        """Report for a function: copy its checkpoint, then wait for the driver's answer."""
        if os.getpid() != self._pid:
            raise TuneError(
                "report was called in a process that the trial started. "
                "Send the metrics to the trial's own process, and report them there."
            )
        # Ray's own Checkpoint serves as well, since it also has `as_directory`.
        is_from_ray = type(checkpoint).__module__.startswith("ray.")
        if checkpoint is not None and not is_from_ray and not isinstance(checkpoint, Checkpoint):
            raise TypeError(
                f"checkpoint must be a Checkpoint, not {type(checkpoint).__name__}. "
                "Pass Checkpoint.from_directory(folder)."
            )
        with watch, self._lock:  # `watch` holds the trial's signal handlers back meanwhile
            if self.is_over:
                self._stop_again()
            if self.has_unread_checkpoint:
                self.has_unread_checkpoint = False
                self._link.send(Notice(_IGNORED_CHECKPOINT))
            encoded = self.end_step(metrics)
            encoded.pop("timestamp", None)
            folder = self.unreported_folder
            self.unreported_folder = None
            if folder and not checkpoint:
                checkpoint = Checkpoint(folder.name)
            saved = None
            if checkpoint:
                with folder or contextlib.nullcontext():  # deletes the temporary folder
                    saved = self.save(functools.partial(self._copy, checkpoint))
            encoded["checkpoint_dir_name"] = saved.name if saved else None
            if saved:
                encoded["should_checkpoint"] = True
            self.send(encoded, saved, is_last=is_last or encoded.get("done") is True)

    def _stop_again(self) -> NoReturn:
        """Answer a report that comes after the stop, and exit if the trial keeps ignoring it.

        A loop with a bare `except:` would otherwise train on, and hold its resources.
        """
        if threading.current_thread() is self._thread:
            self._ignored_stops += 1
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
        """Count a finished step, and return its metrics as the journal will hold them."""
        if not isinstance(metrics, Mapping):
            raise ValueError(
                f'A result must be a dict, such as {{"loss": 0.1}}, not {type(metrics).__name__}.'
            )
        allowed = {key: value for key, value in metrics.items() if key not in RESERVED_KEYS}
        encoded = encode_metrics(allowed)
        if "done" in encoded:
            encoded["done"] = bool(metrics["done"])
        self.progress.end_step(encoded)
        return encoded

    def save(self, write: Callable[[Path], Manifest]) -> Saved:
        """Have `write` make the next checkpoint's folder, and leave none behind if it fails.

        `machine_faults` looks for this method's name in tracebacks, to recognise a full disk.
        """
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
        self._reserved_bytes = _NOT_RESERVED
        self.last_checkpoint_size = manifest.size
        if self._open_store:
            # The staged copy is deleted once it is uploaded, so point to the bucket as well.
            key = f"{target.parent.name}/{name}"
            self.checkpoint = stored_checkpoint(self._open_store(), key, manifest, str(target))
        else:
            self.checkpoint = Checkpoint(target)
        return Saved(name, manifest)

    def reserve(self, size: int) -> None:
        """Wait until there is room for the next checkpoint."""
        if size > self._reserved_bytes:
            name = checkpoint_name(self._next_checkpoint, self.start.attempt)
            self._expect(Answer.ROOM, self._ask(Reserve(name, size)))
            self._reserved_bytes = size

    def _expect(self, wanted: Answer, answer: int) -> None:
        """End the attempt unless the driver's answer is the one that lets it go on."""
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
        """Send the step's result and wait for the driver. Raises `Stopped` if the attempt is over.

        A class passes `save`, which makes a checkpoint if the driver asks for one.
        """
        progress = self.progress
        message = Report(
            metrics=metrics,
            iteration=progress.iteration,
            took=progress.took,
            total=progress.total,
            checkpoint=saved,
            is_last=is_last,
        )
        answer = self._ask(message)
        while answer == Answer.SAVE and save:
            answer = self._ask(save())
        self._expect(Answer.CONTINUE, answer)
        progress.begin_step()

    def _ask(self, message: Report | Reserve | Saved) -> int:
        """Send a message and wait for its answer. A driver that has gone counts as STOP."""
        try:
            self._link.send(message)
            answer: int = self._link.receive()
        except (EOFError, ConnectionError):
            return Answer.STOP
        return answer

    def _copy(self, checkpoint: Checkpoint, target: Path) -> Manifest:
        """Copy a function's checkpoint to `target`, once there is room for it."""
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


current: Session | None = None  # the latest attempt of this process; None outside a worker


def _session(caller: str) -> Session | None:
    """The current session. Without one, warn that the public function `caller` does nothing."""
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
    session = _session("report")
    if session is None:
        return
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
        current.unreported_folder = folder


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
        return self._session.setup.experiment if self._session else None


def get_context() -> TuneContext:
    """The running trial's id, name, folder and resources."""
    return TuneContext(current)
