"""The thread that talks to MLflow, so that the driver never waits for it while trials run."""

import contextlib
import itertools
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from steadytune.errors import DamagedError, TuneError, log
from steadytune.integration.mlflow._backlog import Backlog, Ending, Update
from steadytune.integration.mlflow._runs import Run, Runs, batches
from steadytune.integration.mlflow._settings import settings

START_S = 3.0  # how long a run's start waits to learn whether a setting is wrong
SILENCE_S = 10.0  # how long the end of a run waits for a store that does not answer
FLUSH_S = 60.0  # how long it waits in all

_GATHER_S = 0.2  # lets results gather, so that quick trials cause few requests
_LONGEST_PAUSE_S = 2.0  # between tries during an outage
_BLIP_S = 1.0  # a shorter outage is not worth a warning
_UPLOAD_TRIES = 3
_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_REQUEST_S = 30
_UPLOAD_S = 120  # MLflow's own default, as a server may pass a file on before it answers

# MLflow's codes for a request that will be refused however often it is made.
_REJECTED = {"INVALID_PARAMETER_VALUE", "INVALID_STATE", "RESOURCE_DOES_NOT_EXIST"}
_DENIED = {"PERMISSION_DENIED", "UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED"}
_PASSWORD = re.compile(
    r"(?<=://)[^/\s]*:[^/\s]*(?=@)|(?<=password=)[^&;\s]*|(?<=pwd=)[^&;\s]*", re.I
)


class _AbandonedError(Exception):
    """Nobody waits for the sender any more."""


class Sender:
    """Sends a backlog, and tries again for as long as the run lasts.

    `start`, `flush` and `abandon` are for the driver. The rest runs on the thread.
    """

    def __init__(self, connect: Callable[[], Runs], uri: str, token: str | None) -> None:
        self.backlog = Backlog()
        self._connect = connect
        self._uri = uri
        self._token = token
        self._runs: Runs | None = None
        self._open: dict[str, Run] = {}  # by their trials' keys
        self._unconfirmed: list[Update] = []  # see `flush`
        self._failed_uploads: Counter[str] = Counter()  # by the id of the run
        self._has_tried = threading.Event()
        self._abandoned = threading.Event()
        self._error: Exception | None = None  # of the last try
        self._answered_at = time.monotonic()
        self._is_in_long_request = False  # in which the store's silence is no outage
        self._warned_of: set[str] = set()

    def start(self) -> None:
        """Start the thread. Raise if a setting soon proves wrong, but not if the store is down."""
        threading.Thread(target=self._work, name="steadytune-mlflow", daemon=True).start()
        self._has_tried.wait(START_S)
        error = self._error
        if error and (
            isinstance(error, TuneError | ImportError) or _error_code(error) in _REJECTED
        ):
            self.abandon()
            if isinstance(error, TuneError):
                raise error
            raise TuneError(
                f"MLflowLoggerCallback cannot use {_masked(self._uri)} ({_describe(error)}). "
                f"{_advice(error)}"
            ) from None

    def flush(self, unconfirmed: list[Update], timeout_s: float, silence_s: float) -> None:
        """Wait until the backlog is sent, then end the thread.

        `unconfirmed` are the last updates of earlier drivers' trials. Each is sent only if its run
        does not have that status yet. The wait ends after `timeout_s` seconds, or once the store
        has not answered for `silence_s`.
        """
        began = time.monotonic()
        try:
            with self.backlog.changed:
                self._unconfirmed = unconfirmed
                self.backlog.changed.notify_all()
                while self._has_work():
                    now = time.monotonic()
                    is_busy = self._is_in_long_request and not self._error
                    silent_for = now - max(began, self._answered_at)
                    is_silent = not is_busy and silent_for >= silence_s
                    if is_silent or now - began >= timeout_s:
                        self._warn_of_unsent(now - began)
                        return
                    self.backlog.changed.wait(0.1)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """End the thread, after any request that it is in."""
        self._abandoned.set()
        with self.backlog.changed:
            self.backlog.changed.notify_all()

    def _has_work(self) -> bool:
        return bool(self._unconfirmed) or not self.backlog.is_empty

    def _work(self) -> None:
        """The thread's loop: send, pause for longer after each failure, and sleep while idle."""
        # MLflow's own retries take minutes, in which it would miss the server's return.
        values: dict[str, Any] = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": 0, **_timeout(_REQUEST_S)}
        if self._token:
            values["MLFLOW_TRACKING_TOKEN"] = self._token
        pause = _GATHER_S
        failing_since = 0.0
        with settings(values):
            while not self._abandoned.is_set():
                if not self._error:
                    failing_since = time.monotonic()
                    pause = _GATHER_S
                self._try_step()
                if self._error:
                    if time.monotonic() - failing_since >= _BLIP_S:
                        self._warn_of_outage(self._error)
                    self._abandoned.wait(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE_S)
                elif not self._has_work():
                    with self.backlog.changed:
                        self.backlog.changed.wait_for(self._should_wake)
                    self._abandoned.wait(_GATHER_S)

    def _should_wake(self) -> bool:
        return self._has_work() or self._abandoned.is_set()

    def _try_step(self) -> None:
        try:
            self._step()
            self._error = None
        except Exception as error:
            self._error = error
        self._has_tried.set()

    def _step(self) -> None:
        """Connect or send one update, and then look at any unconfirmed trials."""
        if self._runs is None:
            # The first use of a SQLite file runs all of MLflow's migrations.
            with self._request(is_long=self._uri.startswith("sqlite")):
                self._runs = self._connect()
        elif update := self.backlog.take():
            is_sent = False
            try:
                self._send(self._runs, update)
                is_sent = True
            finally:
                self.backlog.finish(update, is_sent)
        if self._unconfirmed:
            self._queue_unconfirmed(self._runs)

    @contextlib.contextmanager
    def _request(self, is_long: bool = False) -> Iterator[None]:
        """Wraps each request, to note when the store last answered and to stop if abandoned."""
        if self._abandoned.is_set():
            raise _AbandonedError
        self._is_in_long_request = is_long
        try:
            yield
            self._answered_at = time.monotonic()
        finally:
            self._is_in_long_request = False

    @contextlib.contextmanager
    def _rejectable(self, update: Update, what: str) -> Iterator[None]:
        """Wraps a request that is given up, with a warning, if MLflow objects to its content."""
        try:
            with self._request():
                yield
        except Exception as error:
            if _error_code(error) not in _REJECTED:
                raise
            self._answered_at = time.monotonic()
            self._warn_of_loss(update, what, error)

    def _queue_unconfirmed(self, runs: Runs) -> None:
        """Queue the trials of earlier drivers whose runs were not closed as they should be."""
        with self._request():
            statuses = runs.statuses(update.trial_info.key for update in self._unconfirmed)
        with self.backlog.changed:
            for update in self._unconfirmed:
                assert update.ending is not None
                if statuses.get(update.trial_info.key) not in (update.ending.status, "DELETED"):
                    self.backlog.add(update)
            self._unconfirmed = []

    def _send(self, runs: Runs, update: Update) -> None:
        """Send one update. If this raises, sending the same update again is safe."""
        trial_info = update.trial_info
        if trial_info.key not in self._open:
            with self._request():
                self._open[trial_info.key] = runs.open(trial_info.key, trial_info.name)
        run = self._open[trial_info.key]
        if update.params:
            with self._rejectable(update, "the config"):
                runs.log_params(run, update.params)
        stored = trial_info.stored_points() if update.has_gaps else ()
        for batch in batches(run, itertools.chain(update.points, stored)):
            with self._rejectable(update, "some results"):
                runs.log_points(run, batch)
        if ending := update.ending:
            if ending.uploads:
                self._upload(runs, run, update, ending)
            # This goes last, so that the status tells a resume that nothing is missing.
            with self._rejectable(update, "the status"):
                runs.close(run, ending.status, ending.millis)
            del self._open[trial_info.key]

    def _upload(self, runs: Runs, run: Run, update: Update, ending: Ending) -> None:
        """Send a trial's files. If only that keeps failing, give the files up with a warning."""
        try:
            with self._request(is_long=True), settings(_timeout(_UPLOAD_S)):
                runs.upload(run, update.trial_info.folder, ending.checkpoint)
        except (DamagedError, ImportError) as error:
            self._warn_of_loss(update, "some files", error)
        except Exception as error:
            # Artifacts may have a store of their own, whose failure must not keep the run open for
            # ever. During an outage of MLflow itself, `check` raises and this try is not counted.
            with self._request():
                runs.check()
            self._failed_uploads[run.id] += 1
            if self._failed_uploads[run.id] < _UPLOAD_TRIES:
                raise
            self._warn_of_loss(update, "some files", error)

    def _warn_of_outage(self, error: Exception) -> None:
        self._warn_once(
            "outage",
            f"Logging to MLflow at {_masked(self._uri)} fails ({_describe(error)}). Training goes "
            f"on, and what is held back is sent once that works again. {_advice(error)}",
        )

    def _warn_of_loss(self, update: Update, what: str, error: Exception) -> None:
        self._warn_once(
            "loss",
            f"MLflow will lack {what} of trial {update.trial_info.name} ({_describe(error)}). "
            "The run goes on. Further losses of this kind are not told.",
        )

    def _warn_of_unsent(self, waited_s: float) -> None:
        count = len(self.backlog.unsent()) + len(self._unconfirmed)
        cause = f" ({_describe(self._error)})" if self._error else ""
        self._warn_once(
            "unsent",
            f"MLflow at {_masked(self._uri)} may lack results of {count} "
            f"{'trial' if count == 1 else 'trials'}, after a wait of {waited_s:.0f} s{cause}. "
            "The experiment has them all. To send them, run it again with "
            "RunConfig(name=..., resume=True). The logger's flush_timeout sets the wait.",
        )

    def _warn_once(self, topic: str, text: str) -> None:
        if topic not in self._warned_of and not self._abandoned.is_set():
            self._warned_of.add(topic)
            log.warning("%s", text)


def _timeout(seconds: int) -> dict[str, int]:
    """The setting for this timeout, unless the user has chosen one."""
    return {} if _TIMEOUT in os.environ else {_TIMEOUT: seconds}


def _error_code(error: Exception) -> str | None:
    return getattr(error, "error_code", None)


def _advice(error: Exception) -> str:
    if isinstance(error, ImportError):
        return "Install what it lacks. For SQLite that is `pip install alembic sqlalchemy`."
    if _error_code(error) in _DENIED:
        return "Check tracking_token, or MLflow's variables for credentials."
    return "Check tracking_uri and the experiment, and that the store is up."


def _describe(error: Exception) -> str:
    """An error in one short line. Its text may be a proxy's whole page."""
    text = _masked(" ".join(str(error).split())) or type(error).__name__
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"


def _masked(text: str) -> str:
    return _PASSWORD.sub("***", text)
