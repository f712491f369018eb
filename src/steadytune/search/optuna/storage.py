"""The Optuna storage that a user names, kept apart from its credentials. This imports Optuna."""

import os
import re
from typing import Any
from urllib.parse import unquote

from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend

_SQLITE = "sqlite:///"
# What comes before the host, and the query. Drivers take secrets there under many names.
_PRIVATE = re.compile(r"://(?P<user>.*)@|\?(?P<query>.*)", re.DOTALL)


class GivenStorage:
    """A storage or its URL. A pickle of this leaves out one that may hold credentials."""

    def __init__(self, storage: Any) -> None:
        if not isinstance(storage, str | BaseStorage) or (
            isinstance(storage, str) and "://" not in storage
        ):
            raise TypeError(
                'storage must be a URL such as "sqlite:///study.db", or an Optuna storage. '
                f"This {type(storage).__name__} is neither."
            )
        # It is None once it has been left out of a pickle.
        self.storage: str | BaseStorage | None = _absolute(storage)

    def __deepcopy__(self, memo: dict[int, Any]) -> "GivenStorage":
        return self

    def __getstate__(self) -> dict[str, Any]:
        storage = self.storage
        if isinstance(storage, RDBStorage) and "connect_args" not in storage.engine_kwargs:
            storage = _absolute(storage.url)
        if isinstance(storage, str):
            is_safe = not _secrets(storage)
        else:
            is_journal = isinstance(storage, JournalStorage)
            is_safe = is_journal and isinstance(vars(storage)["_backend"], JournalFileBackend)
        return {"storage": storage if is_safe else None}

    def explain(self, error: Exception) -> str:
        """An error of the storage in one line, without any credentials of its URL."""
        text = f"{type(error).__name__}: {error.__cause__ or error}"
        url = getattr(self.storage, "url", self.storage)
        for secret in _secrets(url) if isinstance(url, str) else ():
            text = text.replace(secret, "***").replace(unquote(secret), "***")
        return text.splitlines()[0]


def _secrets(url: str) -> list[str]:
    """The parts of a URL that may be credentials."""
    if url.startswith(_SQLITE):
        return []
    found = []
    for match in _PRIVATE.finditer(url):
        found.append((match["user"] or "").partition(":")[2])
        found += [pair.partition("=")[2] for pair in (match["query"] or "").split("&")]
    return sorted(filter(None, found), key=len, reverse=True)


def _absolute(storage: Any) -> Any:
    """A SQLite URL that names the same file from any working directory. Others stay as they are."""
    if not isinstance(storage, str) or not storage.startswith(_SQLITE):
        return storage
    path = storage.removeprefix(_SQLITE)
    is_plain_path = path and not path.startswith((":memory:", "file:"))
    return _SQLITE + os.path.join(os.getcwd(), path) if is_plain_path else storage
