"""`logs`."""

import codecs
import os
import sys
import time
from collections.abc import Iterator

from steadytune.cli.lookup import find_trial
from steadytune.cli.output import say_json, write
from steadytune.display.text import safe
from steadytune.experiment.transitions import FINISHED
from steadytune.results.live import LiveRun
from steadytune.storage.run import Run
from steadytune.storage.stores.base import CHUNK_BYTES, Disk, Store

_USUAL = ("output.log", "stdout", "stderr")


class _Tail:
    """A file that grows, and how much of it has been read."""

    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key
        self._offset = 0
        self.decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode

    def news(self) -> Iterator[bytes]:
        if isinstance(self._store, Disk):
            with open(self._store.locate(self._key), "rb") as file:
                file.seek(self._offset)
                while chunk := file.read(CHUNK_BYTES):
                    self._offset += len(chunk)
                    yield chunk
            return
        end = 0
        for chunk in self._store.chunks(self._key):
            end += len(chunk)
            if end > self._offset:
                fresh = chunk[self._offset - end :]
                self._offset = end
                yield fresh


def print_logs(
    run: Run, word: str, file: str | None, interval: float | None, raw: bool, as_json: bool
) -> None:
    """With an `interval`, go on until the trial has finished or the driver is gone."""
    if raw and as_json:
        raise ValueError("--raw and --json disagree. Leave one out: JSON keeps escape codes.")
    if file is not None and os.path.basename(file) != file:
        raise ValueError(f"--file takes a name in the trial's folder, not the path {file!r}.")
    sight = LiveRun(run)
    store = run.store
    trial = find_trial(sight.state, word)
    folder = trial.created.folder
    is_local = isinstance(store, Disk)
    tails: dict[str, _Tail] = {}
    texts: dict[str, str] = {}

    def emit(name: str, chunk: bytes) -> None:
        if raw:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
            return
        text = tails[name].decode(chunk, not chunk)
        if not as_json:
            write(_harmless(text))
        elif interval is None:
            texts[name] = texts.get(name, "") + text
        elif text:
            say_json({name: text}, one_line=True)

    while True:
        # Before reading, so that the last words are not missed.
        has_ended = sight.state.trials[trial.id].status in FINISHED
        present = store.children(folder)
        for name in filter(present.__contains__, [file] if file else _USUAL):
            for chunk in tails.setdefault(name, _Tail(store, f"{folder}/{name}")).news():
                emit(name, chunk)
        # A bucket gets a trial's last lines after its end, and surely only by the driver's.
        if interval is None or sight.phase.is_over or (has_ended and is_local):
            break
        time.sleep(interval)
        sight.refresh()
    for name in tails:
        emit(name, b"")
    if not tails:
        fix = "If log_to_file named another, pass --file."
        if not trial.attempts:
            fix = "It has not started."
        elif not is_local and not sight.state.closed:
            fix = "A bucket gets it when an attempt ends, and every SyncConfig.sync_period."
        raise ValueError(f"Trial {trial.created.name} has no {file or 'log'}. {fix}")
    if as_json and interval is None:
        say_json(texts)


def _harmless(text: str) -> str:
    """Lines and tabs stay. A progress bar's carriage returns become lines."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return "\n".join("\t".join(map(safe, line.split("\t"))) for line in lines)
