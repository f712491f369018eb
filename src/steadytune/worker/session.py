"""`Session`: the worker's side of one attempt. A trainable reaches it through `calls`."""

import collections
import contextlib
import functools
import importlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Protocol

from steadytune.checkpoint import Checkpoint, stored_checkpoint
from steadytune.errors import TuneError
from steadytune.experiment.checkpoint_names import checkpoint_name
from steadytune.experiment.records import Manifest
from steadytune.experiment.steps import RESERVED_KEYS
from steadytune.experiment.values import Encoded, decode, encode_metrics
from steadytune.storage.manifest import copy_in, size_of
from steadytune.worker.facts import TrialFacts
from steadytune.worker.faults.interruptions import watch
from steadytune.worker.messages import Answer, Notice, Report, Reserve, Saved, Start
from steadytune.worker.portable import make_portable
from steadytune.worker.progress import Progress
from steadytune.worker.setup import WorkerSetup
from steadytune.worker.stopped import Stopped

# How often a stopped trial may report again. A `finally` block or two may have reason to.
_MAX_IGNORED_STOPS = 3
_NOT_RESERVED = -1  # less than any size, since even an empty checkpoint must be reserved
CLASSES_RETURN_RESULTS = "A Trainable class reports by returning a dict from step()."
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
        self.has_stopped_descendant = False  # whether a process that the trial started got STOP
        self.has_trainable_ended = threading.Event()  # by a return, a stop or an error
        self.config: dict[Any, Any] = {}  # a copy that the trainable cannot change
        self.pid = os.getpid()
        self.thread_id = threading.get_ident()
        self._link = link
        self._next_checkpoint = start.next_checkpoint
        self._lock = threading.Lock()  # the trial's threads report one at a time
        # The asyncio tasks that were told to stop, or None for code in no task, and how often each
        # has reported too late.
        self.stops_by_task: collections.Counter[object] = collections.Counter()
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

    def close(self) -> bool:
        """Let a report under way finish, and refuse later ones. Returns whether it was open."""
        with self._lock:
            was_open = not self.is_over
            self.is_over = True
        return was_open

    def facts(self) -> TrialFacts:
        return TrialFacts(
            trial=self.start.trial,
            name=self.start.name,
            folder=self.start.folder,
            experiment=self.setup.experiment,
            resources=self.start.resources,
            config=self.config,
            seed=self.start.seed,
            repeat=self.start.repeat or 0,
        )

    def _stop_again(self) -> NoReturn:
        """Answer a report that comes after the stop, and exit if the trial keeps ignoring it.

        A loop with a bare `except:` would otherwise train on, and hold its resources.
        """
        task = _current_task()
        if task or threading.get_ident() == self.thread_id:
            self.stops_by_task[task] += 1
        if self.stops_by_task[task] > _MAX_IGNORED_STOPS:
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
        encoded = encode_result(metrics)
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
            self.stops_by_task[_current_task()] = 0  # it has ignored none yet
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


def _current_task() -> object:
    with contextlib.suppress(KeyError, AttributeError, RuntimeError):
        return sys.modules["asyncio"].current_task()
    return None


def encode_result(metrics: object) -> Encoded:
    if not isinstance(metrics, Mapping):
        raise ValueError(
            f'A result must be a dict, such as {{"loss": 0.1}}, not {type(metrics).__name__}.'
        )
    allowed = {key: value for key, value in metrics.items() if key not in RESERVED_KEYS}
    encoded = encode_metrics(allowed)
    if "done" in encoded:
        encoded["done"] = bool(metrics["done"])
    return encoded


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


current: Session | None = None  # the latest attempt of this process; None outside a worker


def __getattr__(name: str) -> Any:
    """Earlier releases had the public calls here, and their pickles name this module."""
    if name not in ("TuneContext", "checkpoint_dir", "get_checkpoint", "get_context", "report"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("steadytune"), name)
