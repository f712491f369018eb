"""A bucket that rides out failures and outages."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from steadytune.errors import StorageError, UnavailableError, log
from steadytune.storage.store import Bucket

_OUTAGE_S = 5.0  # of failures with no success between, before the user is told
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 2.0

_Out = TypeVar("_Out")


class Patient:
    """Implements `Bucket`. Each request is tried again until it has failed for `timeout_s`."""

    def __init__(self, bucket: Bucket, timeout_s: float, clock: Any = time) -> None:
        self.bucket = bucket
        self.locate, self.with_secrets = bucket.locate, bucket.with_secrets
        self._timeout_s, self._clock = timeout_s, clock
        self._lock = threading.Lock()
        self._succeeded_at = clock.monotonic()
        self._down_since: float | None = None  # once the user has been told
        self._is_closed = False

    def __reduce__(self) -> Any:
        """Results that are pickled take the bucket along, but not the run's patience."""
        return self.bucket.__reduce__()

    def close(self) -> None:
        """Try nothing again from now on."""
        self._is_closed = True

    def retry(self, request: Callable[..., _Out], *arguments: Any) -> _Out:
        pause, began, failing_since = _FIRST_PAUSE_S, self._clock.monotonic(), None
        while True:
            try:
                outcome = request(*arguments)
            except UnavailableError as error:
                now = self._clock.monotonic()
                failing_since = now if failing_since is None else failing_since
                if self._is_closed or now - failing_since >= self._timeout_s:
                    raise StorageError(
                        f"{self.locate()} has failed for {now - failing_since:.0f} s, and "
                        f"SyncConfig.sync_timeout is {self._timeout_s:g} s. {error}\nThe run has "
                        "stopped. Once the store works, resume with RunConfig(resume=True). A "
                        "resume on the driver's machine also picks up what waits there for upload."
                    ) from error
                self._note_failure(error, began, now)
                self._clock.sleep(pause)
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
                    self._timeout_s,
                    error,
                )

    def _note_success(self) -> None:
        with self._lock:
            self._succeeded_at = now = self._clock.monotonic()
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
