"""The small interface behind which folders and buckets look alike."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol, runtime_checkable

CHUNK_BYTES = 2**20


class Store(Protocol):
    """Bytes under "/"-separated keys.

    A missing key is a `FileNotFoundError`. Any other `OSError` says nothing about the key.
    """

    def locate(self, key: str = "") -> str:
        """The path or URI of a key."""

    def get(self, key: str) -> bytes: ...

    def chunks(self, key: str) -> Iterator[bytes]:
        """Like `get`, in bounded memory."""

    def put(self, key: str, data: bytes) -> None:
        """Write all of `data` or none of it, durably."""

    def create(self, key: str, data: bytes) -> bool:
        """Like `put`, unless the key exists. Returns whether it was written.

        Over a network both False and an error may be wrong: only reading the key tells.
        """

    def children(self, key: str, after: str = "") -> list[str]:
        """The sorted names directly below a key; none if there is no such key.

        `after` skips the names up to that one, and is for keys with only files below them.
        """

    def delete(self, keys: Iterable[str]) -> None:
        """Remove each key that exists, and all below it.

        On a network disk, a file that somebody has open may stay, with its folders.
        """


class Bucket(Store, Protocol):
    """A store at the other end of a network. What fails there raises `UnavailableError`."""

    def sizes(self, key: str) -> dict[str, int]:
        """Every file below a key, by its name relative to it."""

    def upload(self, key: str, path: str) -> None:
        """Like `put`, from a local file of any size, in bounded memory."""

    def with_secrets(self) -> Callable[[], "Bucket"]:
        """Opens it again in a worker. Unlike the bucket, this is pickled with its credentials."""


class Appender(Protocol):
    """The writing end of a file on a disk. Any thread may call it."""

    def append(self, line: bytes) -> None:
        """Once this returns, whoever reads the file's key finds the line."""

    def keep_in_place(self) -> None:
        """Put the file back if it was deleted, or replaced by a copy. Raise if it cannot be."""

    def sync(self) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class Disk(Store, Protocol):
    """A store whose files can grow, and are written well before they are durable."""

    def exists(self, key: str) -> bool: ...

    def move(self, key: str, target: str) -> None:
        """Rename a file or a folder. This fails if the target is a folder that holds anything."""

    def copy(self, key: str, target: str) -> None:
        """Copy a file or a folder, with its links as links."""

    def open_to_append(self, key: str) -> Appender: ...

    def sync(self, keys: Iterable[str]) -> None:
        """Make these files or empty folders durable, with the folders that lead to them."""

    def lock(self, key: str, holder: str) -> AbstractContextManager[None]:
        """Keep other processes out until the block or this process ends.

        On a shared file system this may keep out nobody, so it is only a courtesy.
        """
