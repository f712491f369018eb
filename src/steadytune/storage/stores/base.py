"""The small interface behind which folders and buckets look alike.

Every store is a `Store`, which is all that reading a run takes. To be written to, it must also be
one of two kinds. A `Disk` is a folder that workers write into directly, and whose files can grow. A
`Bucket` holds whole objects, which the driver uploads. Code tells them apart with
`isinstance(store, Disk)`.

A new store is nearly always a `Bucket`. If there is a pyarrow or fsspec filesystem for it, users
can already pass that as `storage_filesystem`. Otherwise:

1. Write a class with the methods of `Store` and `Bucket`; it need not inherit from them. Any thread
   may call them, several at once. `FilesystemStore` is the shorter example.
2. Make a write visible to `get` as soon as it returns, and make `create` atomic. `create` is what
   keeps two drivers from writing one journal.
3. Raise `UnavailableError` when a request fails; `client_errors.explain` makes one from a client's
   error. Do not wait out an outage, since the driver wraps the store in `RetryingBucket` for that.
4. Give it a `__reduce__` that leaves out credentials. Results and checkpoints hold their store, and
   users pickle them.
5. Return it from `locations.open_store`. `locations.split_store`, `checkpoint.py` and `run.py`
   also ask whether a store is an `ObjectStore`, and need to learn of the new class.
6. Add it to the `store` fixture in tests/storage/test_store_contract.py.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol, runtime_checkable

CHUNK_BYTES = 2**20  # a good size for the pieces that `chunks` yields


class Store(Protocol):
    """Bytes under "/"-separated keys, which are relative to the store's root. The root is "".

    Reading a key that is missing, or is only a folder, raises `FileNotFoundError`. No other failure
    may raise that, because callers take it as proof that the file is gone.
    """

    def locate(self, key: str = "") -> str:
        """The path or URI of a key, to show to users. It makes no request, and holds no secret."""

    def get(self, key: str) -> bytes:
        """The whole content of a file."""

    def chunks(self, key: str) -> Iterator[bytes]:
        """Like `get`, in bounded memory."""

    def put(self, key: str, data: bytes) -> None:
        """Write all of `data` or none of it, durably. It replaces any file of that key."""

    def create(self, key: str, data: bytes) -> bool:
        """Like `put`, unless the key exists. Returns whether it was written.

        Over a network a reply can be lost. So after False or an error the key may hold `data` all
        the same, and only reading it tells.
        """

    def children(self, key: str, after: str = "") -> list[str]:
        """The sorted names of the files and folders directly below a key; [] if there are none.

        `after` skips the names up to and including that one. It is only for keys that have no
        folders below them.
        """

    def delete(self, keys: Iterable[str]) -> None:
        """Remove each key that exists, and all below it.

        On a network disk, a file that somebody has open may stay, with its folders.
        """


class Bucket(Store, Protocol):
    """A store at the other end of a network. What fails there raises `UnavailableError`."""

    def sizes(self, key: str) -> dict[str, int]:
        """The size of every file at any depth below a key, by its name relative to the key."""

    def upload(self, key: str, path: str) -> None:
        """Like `put`, from a local file of any size, in bounded memory."""

    def with_secrets(self) -> Callable[[], "Bucket"]:
        """A function that opens this bucket again, in another process.

        Unlike the bucket itself, it is pickled with the credentials. So it must never be stored.
        """


class Appender(Protocol):
    """The writing end of a file on a disk. Any thread may call it."""

    def append(self, line: bytes) -> None:
        """Once this returns, whoever reads the file's key finds the line."""

    def keep_in_place(self) -> None:
        """Put the file back if it was deleted, or replaced by a copy. Raise if it cannot be."""

    def sync(self) -> None:
        """Make all that was appended durable."""

    def close(self) -> None: ...


@runtime_checkable
class Disk(Store, Protocol):
    """A store whose files can grow, and are written well before they are durable."""

    def chunks(self, key: str, start: int = 0) -> Iterator[bytes]:
        """A file's bytes from the offset `start` on, in bounded memory."""

    def exists(self, key: str) -> bool: ...

    def move(self, key: str, target: str) -> None:
        """Rename a file or a folder. This fails if the target is a folder that holds anything."""

    def copy(self, key: str, target: str) -> None:
        """Copy a file or a folder, with its links as links."""

    def open_to_append(self, key: str) -> Appender:
        """Open a file that exists already."""

    def sync(self, keys: Iterable[str]) -> None:
        """Make these files or empty folders durable, with the folders that lead to them."""

    def lock(self, key: str, holder: str) -> AbstractContextManager[None]:
        """Keep other processes out until the block or this process ends.

        On a shared file system this may keep out nobody, so it is only a courtesy.
        """
