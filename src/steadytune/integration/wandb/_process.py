"""The process that makes the callback's calls to wandb. `_sender` starts it.

Its arguments are the descriptor of the file of messages, and the driver's pid. Each line that it
writes to its first standard output is a warning for the user.
"""

import contextlib
import numbers
import os
import pickle
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TextIO

from steadytune.checkpoint import Checkpoint
from steadytune.integration.wandb._runs import start_run
from steadytune.integration.wandb._sender import LENGTH

_POLL_S = 0.1
_ORPHAN_S = 10.0  # how long it goes on sending after the driver's death
_OUTAGE_S = 120.0  # how long new runs stay offline before the server is tried again
_MAX_CLOSING = 16  # runs that wait for their last uploads
# By each method that the driver can call, what is lost if it fails.
_LOSSES = {
    "open": "a trial's run",
    "configure": "a config",
    "log": "some results",
    "upload": "a checkpoint",
    "close": "the end of a run",
}


class Runs:
    """The open runs, by their trials' ids."""

    def __init__(self, warnings: TextIO) -> None:
        import wandb

        self._wandb = wandb
        self._warnings = warnings
        self._warned_of: set[str] = set()
        self._open: dict[str, Any] = {}
        self._closing: dict[str, Future[None]] = {}
        self._closer = ThreadPoolExecutor(_MAX_CLOSING)
        self._offline_until = 0.0

    def carry_out(self, method: str, trial: str, *arguments: Any) -> None:
        if method == "open" or trial in self._open:  # else its failure to open has been told
            with self.warning_of_failure(_LOSSES[method]):
                getattr(self, method)(trial, *arguments)

    def open(self, trial: str, arguments: dict[str, Any]) -> None:
        if closing := self._closing.pop(trial, None):
            closing.exception()
        arguments = arguments | {"reinit": "create_new"}
        if time.monotonic() < self._offline_until:
            arguments["mode"] = "offline"
        self._open[trial] = start_run(arguments, self._note_outage)

    def configure(self, trial: str, config: dict[str, Any]) -> None:
        self._open[trial].config.update(config, allow_val_change=True)

    def log(self, trial: str, step: int, values: dict[str, Any], media: dict[str, Any]) -> None:
        """`media` has the keywords for "Image" and for "Video"."""
        row = {}
        for name, value in values.items():
            with self.warning_of_failure("an image or a video"):
                if (loggable := self._loggable(value, media)) is not None:
                    row[name] = loggable
        self._open[trial].log(row, step=step, commit=True)

    def upload(self, trial: str, name: str, checkpoint: Checkpoint) -> None:
        artifact = self._wandb.Artifact(re.sub(r"[^\w.-]", "_", name, flags=re.A), type="model")
        with checkpoint.as_directory() as folder:
            artifact.add_dir(folder)  # which copies the files
        self._open[trial].log_artifact(artifact)

    def close(self, trial: str, exit_code: int) -> None:
        """Closing waits for the run's uploads, so it is left to another thread."""
        self._closing = {key: each for key, each in self._closing.items() if not each.done()}
        if len(self._closing) >= _MAX_CLOSING:
            next(iter(self._closing.values())).exception()
        self._closing[trial] = self._closer.submit(self._finish, self._open.pop(trial), exit_code)

    def end(self, exit_code: int = 0) -> None:
        for trial in list(self._open):
            self.close(trial, exit_code)
        self._closer.shutdown()

    @contextlib.contextmanager
    def warning_of_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:400]
            self._warn_once(what, f"W&B will lack {what} ({cause}). The run goes on.")

    def _finish(self, run: Any, exit_code: int) -> None:
        with self.warning_of_failure("the end of a run"):
            run.finish(exit_code)

    def _loggable(self, value: Any, media: dict[str, Any]) -> Any:
        """A number, or an array as media: 3 axes are an image, 4 are images and 5 are videos."""
        if isinstance(value, numbers.Real):
            return value
        axes = getattr(value, "ndim", 0)
        if axes in (3, 4, 5):
            kind = "Video" if axes == 5 else "Image"
            items = [value] if axes == 3 else value
            made = [getattr(self._wandb, kind)(item, **media[kind]) for item in items]
            return made[0] if len(made) == 1 else made
        return value.item() if getattr(value, "size", 0) == 1 else None

    def _note_outage(self, warning: str) -> None:
        self._offline_until = time.monotonic() + _OUTAGE_S
        self._warn_once("outage", warning)

    def _warn_once(self, topic: str, text: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            with contextlib.suppress(OSError):  # the driver may be gone
                print(text, file=self._warnings, flush=True)


def _messages(descriptor: int, is_orphan: threading.Event) -> Iterator[bytes]:
    """Follow the file as it grows, until the driver has died and all of it is read."""
    position = 0
    while True:
        was_orphan = is_orphan.is_set()
        header = os.pread(descriptor, LENGTH.size, position)
        if len(header) == LENGTH.size:
            (length,) = LENGTH.unpack(header)
            data = os.pread(descriptor, length, position + LENGTH.size)
            if len(data) == length:
                position += LENGTH.size + length
                yield data
                continue
        if was_orphan:
            return
        time.sleep(_POLL_S)


def _end_with(driver: int, is_orphan: threading.Event) -> None:
    while os.getppid() == driver:
        time.sleep(_POLL_S)
    is_orphan.set()
    time.sleep(_ORPHAN_S)
    os.killpg(0, signal.SIGKILL)


def main(descriptor: int, driver: int) -> None:
    warnings = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what wandb prints is no warning
    is_orphan = threading.Event()
    threading.Thread(target=_end_with, args=(driver, is_orphan), daemon=True).start()
    runs = Runs(warnings)
    for data in _messages(descriptor, is_orphan):
        with runs.warning_of_failure("some results"):
            method, arguments = pickle.loads(data)
            if method == "end":
                break
            runs.carry_out(method, *arguments)
    runs.end(exit_code=int(is_orphan.is_set()))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
