"""A run's mailbox, where any process leaves requests for the driver: one small file for each."""

import contextlib
import os
import re
import time
from collections.abc import Iterable

from steadytune.experiment import requests
from steadytune.storage.run import MAILBOX, Run
from steadytune.storage.stores.folder import Folder
from steadytune.storage.stores.retrying import RetryingBucket

_FILE_NAME = re.compile(r"([\w-]{1,64})\.json", re.ASCII)


def new_id() -> str:
    """An id that sorts by the time of sending, so that requests are taken in that order."""
    return f"{time.time_ns():020d}-{os.urandom(4).hex()}"


class Mailbox:
    """Senders only add files. The driver deletes each once the journal has its answer."""

    def __init__(self, run: Run) -> None:
        self._store = run.store
        self._folder = run.key(MAILBOX)

    def _key(self, request_id: str) -> str:
        return f"{self._folder}/{request_id}.json"

    def send(self, request_id: str, request: requests.Request) -> None:
        """Store a request, whole or not at all."""
        self._store.put(self._key(request_id), requests.to_bytes(request))

    def ids(self) -> list[str]:
        """The ids of the requests that are there, oldest first. Drafts have other names."""
        matches = map(_FILE_NAME.fullmatch, self._store.children(self._folder))
        return [match[1] for match in matches if match]

    def read(self, request_id: str) -> requests.Request | requests.Unreadable | None:
        """A request, or None if it is no longer there."""
        store = self._store
        key = self._key(request_id)
        path = store.locate(key)
        # To open a named pipe would block for ever.
        if isinstance(store, Folder) and os.path.exists(path) and not os.path.isfile(path):
            return requests.Unreadable("The request is not a file.")
        try:
            if isinstance(store, RetryingBucket):
                data = store.retry(self._start_of, key)
            else:
                data = self._start_of(key)
        except FileNotFoundError:
            return None
        except PermissionError:
            return requests.Unreadable("The driver has no permission to read the request.")
        return requests.from_bytes(data)

    def _start_of(self, key: str) -> bytes:
        """All of a file, or enough to show that it is too large."""
        data = b""
        for chunk in self._store.chunks(key):
            data += chunk
            if len(data) > requests.MAX_BYTES:
                break
        return data

    def remove(self, request_ids: Iterable[str]) -> None:
        """Delete requests. One that stays does no harm, since the journal knows its id."""
        with contextlib.suppress(PermissionError):
            self._store.delete([self._key(each) for each in request_ids])
