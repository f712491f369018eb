"""The verb `logs`, which prints what a trial printed, and can follow it as it grows."""

import codecs
import os
import sys
import time
from collections.abc import Iterator

from steadytune.cli.lookup import find_trial
from steadytune.cli.output import say_json, write
from steadytune.display.text import harmless
from steadytune.errors import StorageError
from steadytune.experiment.state import TrialState
from steadytune.experiment.transitions import FINISHED
from steadytune.results.live import LiveRun
from steadytune.storage.run import LOG_FILES, Run
from steadytune.storage.stores.base import Disk, Store


class _Tail:
    """A file that grows, and how much of it has been read."""

    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key
        self._offset = 0

    def new_chunks(self) -> Iterator[bytes]:
        """The bytes that have been added since the last call."""
        if isinstance(self._store, Disk):
            for chunk in self._store.chunks(self._key, self._offset):
                self._offset += len(chunk)
                yield chunk
            return
        # A bucket's object is read from its start, and what was seen before is skipped.
        end = 0
        for chunk in self._store.chunks(self._key):
            end += len(chunk)
            if end > self._offset:
                unseen = end - self._offset
                self._offset = end
                yield chunk[-unseen:]


class _Printer:
    """Prints the chunks of log files as raw bytes, as harmless text or as JSON."""

    def __init__(self, *, raw: bool, as_json: bool, is_following: bool) -> None:
        self._raw = raw
        self._as_json = as_json
        self._is_following = is_following
        # Each file has its own decoder, because a chunk may end inside a character.
        self._decoders: dict[str, codecs.IncrementalDecoder] = {}
        self.texts: dict[str, str] = {}  # by file name, gathered for a single JSON document

    def add(self, name: str, chunk: bytes) -> None:
        """Take the next bytes of the file `name`. An empty chunk marks its end."""
        if self._raw:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
            return
        if name not in self._decoders:
            self._decoders[name] = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        text = self._decoders[name].decode(chunk, final=not chunk)
        if not self._as_json:
            write(harmless(text))
        elif not self._is_following:
            self.texts[name] = self.texts.get(name, "") + text
        elif text:
            say_json({name: text}, one_line=True)


def logs(
    run: Run, word: str, *, file: str | None, interval: float | None, raw: bool, as_json: bool
) -> None:
    """Print the logs of the trial that `word` names.

    With an `interval`, go on until the trial has finished or the driver is gone.
    """
    if raw and as_json:
        raise ValueError("--raw and --json disagree. Leave one out: JSON keeps escape codes.")
    if file is not None and os.path.basename(file) != file:
        raise ValueError(f"--file takes a name in the trial's folder, not the path {file!r}.")
    live_run = LiveRun(run)
    store = run.store
    trial = find_trial(live_run.state, word)
    folder = trial.created.folder
    wanted = (file,) if file else LOG_FILES
    printer = _Printer(raw=raw, as_json=as_json, is_following=interval is not None)
    tails: dict[str, _Tail] = {}

    while True:
        # The status is taken before the files are read, so that no last lines are missed.
        has_ended = live_run.state.trials[trial.id].status in FINISHED
        present = store.children(folder)
        for name in wanted:
            if name in present:
                tail = tails.setdefault(name, _Tail(store, f"{folder}/{name}"))
                for chunk in tail.new_chunks():
                    printer.add(name, chunk)
        # A bucket gets a trial's last lines later, and for certain only when the driver ends.
        is_complete = live_run.phase.is_over or (has_ended and isinstance(store, Disk))
        if interval is None or is_complete:
            break
        time.sleep(interval)
        live_run.refresh()
        if trial.id not in live_run.state.trials:
            raise StorageError(f"Trial {trial.created.name} is no longer in {store.locate()}.")

    if not tails:
        advice = _advice_on_missing_log(live_run, trial)
        raise ValueError(f"Trial {trial.created.name} has no {file or 'log'}. {advice}")
    for name in tails:
        printer.add(name, b"")
    if as_json and interval is None:
        say_json(printer.texts)


def _advice_on_missing_log(live_run: LiveRun, trial: TrialState) -> str:
    if not trial.attempts:
        return "It has not started."
    if not isinstance(live_run.run.store, Disk) and not live_run.state.closed:
        return "A bucket gets it when an attempt ends, and every SyncConfig.sync_period."
    return "If log_to_file named another, pass --file."
