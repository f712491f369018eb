"""A bucket that rides out failures and outages."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, TypeVar

from steadytune.errors import StorageError, UnavailableError, log
from steadytune.storage.stores.base import Bucket

_OUTAGE_S = 5.0  # the user is told once requests have failed for this long, with no success
_FIRST_PAUSE_S = 0.05  # between two tries; it doubles with each
_LONGEST_PAUSE_S = 2.0

_LEAVE_AFTER_S = 4.0  # a driver that was told to stop leaves after this much failure or silence
_PROBE_S = 1.0  # how often such a driver checks that the store still answers
_POLL_S = 0.1  # how often a thread that waits for a request looks whether it should leave

_Out = TypeVar("_Out")


class AbandonedError(StorageError):
    """The driver was told to stop while the store was down, and has not waited for it."""


class RetryingBucket:
    """Implements `Bucket`. Each request is tried again until it has failed for `timeout_s`."""

    def __init__(self, bucket: Bucket, timeout_s: float, clock: Any = None) -> None:
        """A simulation gives a `clock` of its own, and then no thread is started."""
        self.bucket = bucket
        self.locate = bucket.locate
        self.with_secrets = bucket.with_secrets
        self.timeout_s = timeout_s
        self._clock = clock or time
        self._is_simulated = clock is not None
        self._lock = threading.Lock()
        self._succeeded_at = self._clock.monotonic()  # when the store last answered
        self._down_since: float | None = None  # when the outage that the user was told of began
        self._is_closed = False
        # These matter only once the driver has been told to stop, and has called `hurry`.
        self._told_to_stop_at = 0.0
        self._may_leave: Callable[[], bool] | None = None
        self._probed_at = 0.0
        self._is_abandoned = False

    def __reduce__(self) -> Any:
        """A result that is pickled takes the plain bucket along, without these retries."""
        return self.bucket.__reduce__()

    def close(self) -> None:
        """Try nothing again from now on."""
        self._is_closed = True

    def hurry(self, may_leave: Callable[[], bool]) -> None:
        """From now on, an outage of a few seconds ends each request with `AbandonedError`.

        No request is abandoned before `may_leave` returns True; any thread may call that function.
        This method is safe to call from a signal's handler.
        """
        self._told_to_stop_at = self._clock.monotonic()
        self._may_leave = may_leave

    def attend(self, request: Callable[..., _Out], *arguments: Any) -> _Out:
        """Make a request once, in such a way that `hurry` can end the wait for it.

        The clients cannot be interrupted, nor do they let Python handle a signal. So the request
        runs on a thread of its own, which is left behind if it hangs.
        """
        self._raise_if_abandoned()
        if self._is_simulated:
            return request(*arguments)
        outcome: futures.Future[_Out] = futures.Future()

        def run() -> None:
            try:
                outcome.set_result(request(*arguments))
            except BaseException as error:
                outcome.set_exception(error)

        began = self._clock.monotonic()
        threading.Thread(target=run, name="steadytune-request", daemon=True).start()
        while not futures.wait([outcome], _POLL_S).done:
            if self._may_leave:
                self._probe()
                self._leave_if_down(since=max(began, self._succeeded_at))
        return outcome.result()

    def _probe(self) -> None:
        """A long upload is as silent as a dead store, so a small request tells them apart."""

        def probe() -> None:
            with contextlib.suppress(StorageError, OSError):
                self.bucket.children(".probe")
                self._succeeded_at = self._clock.monotonic()

        with self._lock:
            now = self._clock.monotonic()
            if now - max(self._probed_at, self._succeeded_at) < _PROBE_S:
                return
            self._probed_at = now
        threading.Thread(target=probe, name="steadytune-probe", daemon=True).start()

    def _leave_if_down(self, since: float) -> None:
        """Abandon the store if the driver is to stop, and the trouble `since` has lasted."""
        if self._may_leave is None:
            return
        now = self._clock.monotonic()
        if now - max(since, self._told_to_stop_at) >= _LEAVE_AFTER_S and self._may_leave():
            self._is_abandoned = True
        self._raise_if_abandoned()

    def _raise_if_abandoned(self) -> None:
        if self._is_abandoned:
            raise AbandonedError(
                f"{self.locate()} is failing, so the run has stopped without waiting for it. What "
                "was not uploaded is kept where it was staged. Resume on this machine, with "
                "RunConfig(resume=True), to upload it and go on."
            )

    def retry(self, request: Callable[..., _Out], *arguments: Any) -> _Out:
        """Make a request until it succeeds, or raise `StorageError` after `timeout_s`."""
        pause = _FIRST_PAUSE_S
        began = self._clock.monotonic()
        failing_since = None
        while True:
            try:
                outcome = self.attend(request, *arguments)
            except UnavailableError as error:
                now = self._clock.monotonic()
                if failing_since is None:
                    failing_since = now
                if self._is_closed or now - failing_since >= self.timeout_s:
                    raise StorageError(
                        f"{self.locate()} has failed for {now - failing_since:.0f} s, and "
                        f"SyncConfig.sync_timeout is {self.timeout_s:g} s. {error}\nThe run has "
                        "stopped. Once the store works, resume with RunConfig(resume=True). A "
                        "resume on the driver's machine also picks up what waits there for upload."
                    ) from error
                self._note_failure(error, began, now)
                self._leave_if_down(since=failing_since)
                self._clock.sleep(min(pause, _PROBE_S / 2) if self._may_leave else pause)
                pause = min(2 * pause, _LONGEST_PAUSE_S)
            else:
                self._note_success()
                return outcome

    def _note_failure(self, error: UnavailableError, began: float, now: float) -> None:
        with self._lock:
            since = max(began, self._succeeded_at)
            if self._down_since is None and now - since >= _OUTAGE_S:
                self._down_since = since
                log.warning(
                    "The store is failing. Trials go on, and uploads are tried again for up to "
                    "%g s. %s",
                    self.timeout_s,
                    error,
                )

    def _note_success(self) -> None:
        with self._lock:
            now = self._clock.monotonic()
            self._succeeded_at = now
            if self._down_since is not None:
                log.warning("The store works again, after %.0f s.", now - self._down_since)
                self._down_since = None

    def get(self, key: str) -> bytes:
        return self.retry(self.bucket.get, key)

    def chunks(self, key: str) -> Iterator[bytes]:
        """Not tried again, since chunks cannot be taken back: put `retry` around their use."""
        return self.bucket.chunks(key)

    def put(self, key: str, data: bytes) -> None:
        self.retry(self.bucket.put, key, data)

    def upload(self, key: str, path: str) -> None:
        self.retry(self.bucket.upload, key, path)

    def children(self, key: str, after: str = "") -> list[str]:
        return self.retry(self.bucket.children, key, after)

    def sizes(self, key: str) -> dict[str, int]:
        return self.retry(self.bucket.sizes, key)

    def delete(self, keys: Iterable[str]) -> None:
        self.retry(self.bucket.delete, list(keys))

    def create(self, key: str, data: bytes) -> bool:
        """Whether the key holds `data` now, which must be bytes that no rival would write."""
        return self.retry(self._create, key, data)

    def _create(self, key: str, data: bytes) -> bool:
        # "It exists" may be about our own earlier request, whose reply was lost, or about a
        # rival's that then failed.
        if self.bucket.create(key, data):
            return True
        try:
            return self.bucket.get(key) == data
        except FileNotFoundError:
            raise UnavailableError(f"Writing {self.locate(key)} met a conflict.") from None
