"""A store in S3, GCS or Azure."""

import errno
import functools
import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

from steadytune.errors import StorageError, UnavailableError
from steadytune.storage.stores.address import Address, tidy
from steadytune.storage.stores.base import CHUNK_BYTES
from steadytune.storage.stores.client_errors import (
    CredentialsError,
    explain,
    is_directory,
    is_missing_key,
)
from steadytune.storage.stores.connection import Connection

_T = TypeVar("_T")

PATIENCE_S = 8  # how long the server may be silent before a small request fails
_SLOWEST_BYTES_PER_S = 2**16  # the slowest connection that an upload allows for
_PART_BYTES = 5 * 2**20  # the smallest part of an upload that S3 takes
_MAX_PARTS = 10_000  # the most parts that S3 takes
_PARTS_AT_ONCE = 4
_UPLOAD_MEMORY = 2**27  # fewer parts are sent at once if they would take more bytes than this
_LISTED_ONE_BY_ONE = 8  # to delete more keys in one folder than this, list the whole folder


def part_bytes(size: int) -> int:
    """The size of the parts in which a file of this size is uploaded."""
    return max(_PART_BYTES, math.ceil(size / _MAX_PARTS))


def patience_s(sent_bytes: int) -> int:
    """How long the server may be silent in a request that sends this much.

    A server is silent while it receives, so a long request gets longer. Each value needs a client
    of its own, so the time is rounded up to `PATIENCE_S` times a power of two.
    """
    factor = sent_bytes / _SLOWEST_BYTES_PER_S / PATIENCE_S
    doublings = math.ceil(math.log2(max(1, factor)))
    return PATIENCE_S << doublings


class ObjectStore:
    """Implements `Bucket`, through obstore."""

    _used_by: int | None = None  # the process in which obstore has started its threads

    def __init__(self, address: Address) -> None:
        self.address = address
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._region: str | None = None  # the bucket's true region, once an error has named it

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.address.without_secrets(),)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"ObjectStore({self.locate()!r})"

    def with_secrets(self) -> Callable[[], "ObjectStore"]:
        """Opens this store in another process. Send it there; never store it."""
        return functools.partial(ObjectStore, self.address)

    def at(self, prefix: str) -> "ObjectStore":
        """The store at another prefix of the same bucket."""
        return ObjectStore(replace(self.address, prefix=tidy(prefix)))

    def locate(self, key: str = "") -> str:
        return self.address.uri(key)

    def _path(self, key: str) -> str:
        try:
            return tidy(self.address.path(key))
        except ValueError as error:
            raise StorageError(f"Cannot use {self.locate(key)!r}. {error}") from None

    def _connect(self) -> Connection:
        if ObjectStore._used_by not in (None, os.getpid()):
            raise StorageError(
                f"Cannot reach {self.locate()} from a fork of a process that has used a bucket: "
                'the client would hang. Read it in the parent, or start processes with "spawn".'
            )
        ObjectStore._used_by = os.getpid()
        with self._lock:
            self._connection = self._connection or Connection(self.address, self._region)
            return self._connection

    def _request(
        self,
        action: str,
        key: str,
        send: Callable[[Any], _T],
        size: int = 0,
        is_multipart: bool = False,
    ) -> _T:
        """Call `send` with a client, and turn its error into one of ours.

        `action` is the verb for that error's message, and `size` is how many bytes are sent. A
        request that is refused for its region or its keys had no effect. So it is sent again on a
        new connection: up to twice for the region, or once for the keys.
        """
        renewals = 2
        while True:
            connection = self._connect()
            try:
                client = connection.client(patience_s(size), is_multipart)
            except CredentialsError:
                self._connection = None
                raise
            try:
                return send(client)
            except StorageError:
                raise
            except Exception as error:
                if action == "read" and is_missing_key(error):
                    raise FileNotFoundError(errno.ENOENT, "No such key", self.locate(key)) from None
                failure = self._explain(error, action, key)
                region = connection.better_region(error)
            if not region and not isinstance(failure, CredentialsError):
                raise failure
            with self._lock:
                self._region = region or self._region
                if self._connection is connection:
                    self._connection = None
            renewals -= 1 if region else 2
            if renewals < 0:
                raise failure

    def _explain(self, error: Exception, action: str, key: str) -> UnavailableError:
        return explain(error, action, self.locate(key), self.address.secrets())

    def get(self, key: str) -> bytes:
        return b"".join(self.chunks(key))

    def chunks(self, key: str) -> Iterator[bytes]:
        """A download that breaks off after some progress goes on from where it was."""
        path = self._path(key)
        done = 0
        options: dict[str, Any] = {}
        while True:
            reply = self._request("read", key, lambda client: client.get(path, options=options))
            meta = reply.meta
            start = done
            try:
                for chunk in reply.stream(CHUNK_BYTES):
                    done += len(chunk)
                    yield bytes(chunk)
            except Exception as error:
                if done == start:
                    raise self._explain(error, "read", key) from None
            if done >= meta["size"]:
                return
            if done == start or not meta["e_tag"]:
                raise self._explain(ConnectionError(), "read", key)
            # The tag makes sure that the rest comes from the same version of the object.
            options.update(range={"offset": done}, if_match=meta["e_tag"])

    def put(self, key: str, data: bytes) -> None:
        self._write(key, data, len(data))

    def upload(self, key: str, path: str) -> None:
        self._write(key, Path(path), os.path.getsize(path))

    def _write(self, key: str, source: bytes | Path, size: int) -> None:
        path = self._path(key)
        part = part_bytes(size)
        settings = {
            "use_multipart": size > part,
            "chunk_size": part,
            "max_concurrency": max(1, min(_PARTS_AT_ONCE, _UPLOAD_MEMORY // part)),
        }
        self._request(
            "write",
            key,
            lambda client: client.put(path, source, **settings),
            size=min(size, part),
            is_multipart=size > part,
        )

    def create(self, key: str, data: bytes) -> bool:
        def send(client: Any) -> bool:
            from obstore.exceptions import AlreadyExistsError, PreconditionError

            try:
                client.put(self._path(key), data, mode="create")
            except (AlreadyExistsError, PreconditionError):
                return False
            return True

        return self._request("write", key, send, len(data))

    def children(self, key: str, after: str = "") -> list[str]:
        path = self._path(key)
        below = f"{path}/" if path else ""

        def send(client: Any) -> list[str]:
            if after:
                found = client.list(path or None, offset=below + after).collect()
                return [each["path"] for each in found]
            listing = client.list_with_delimiter(path or None)
            return [*listing["common_prefixes"], *(each["path"] for each in listing["objects"])]

        paths = self._request("list", key, send)
        relative = [each.removeprefix(below) for each in paths if each.startswith(below)]
        names = {each.partition("/")[0] for each in relative}
        return sorted(name for name in names if name > after)

    def sizes(self, key: str) -> dict[str, int]:
        """Every file below a key, by its name relative to it."""
        path = self._path(key)
        below = f"{path}/" if path else ""
        found = self._request("list", key, lambda client: client.list(path or None).collect())
        sizes = {
            each["path"].removeprefix(below): each["size"]
            for each in found
            if each["path"].startswith(below)
        }
        # Other tools mark a folder with an empty object, which lists as a file of its name.
        folders = {above for name in sizes for above in _lineage(name)[:-1]}
        return {name: size for name, size in sizes.items() if size or name not in folders}

    def size(self, key: str) -> int:
        path = self._path(key)
        return int(self._request("read", key, lambda client: client.head(path))["size"])

    def delete(self, keys: Iterable[str]) -> None:
        keys = set(keys)
        targets = self._all_at_or_below(keys)
        folders = _folders_of(targets, keys) if self.address.scheme == "az" else set()
        paths = sorted(self._path(key) for key in targets - folders if key)
        if paths:
            self._request("delete from", "", functools.partial(_delete, paths))
        # In ADLS Gen2 a folder is an entry of its own, which can go only once it is empty.
        for folder in sorted(folders, reverse=True):
            self._request("delete from", "", functools.partial(_delete, [self._path(folder)]))

    def _all_at_or_below(self, keys: set[str]) -> set[str]:
        """The keys to delete for these to be gone, found with few listings."""
        by_parent = defaultdict(set)
        for key in keys:
            by_parent[key.rpartition("/")[0]].add(key)
        found: set[str] = set()
        for parent, siblings in by_parent.items():
            if len(siblings) > _LISTED_ONE_BY_ONE:
                found.update(key for key in self._keys_below(parent) if _is_within(key, siblings))
            else:
                for key in siblings:
                    found.add(key)
                    found.update(self._keys_below(key))
        return found

    def _keys_below(self, key: str) -> list[str]:
        return [f"{key}/{name}".lstrip("/") for name in self.sizes(key)]


def _is_within(key: str, keys: set[str]) -> bool:
    """Whether a key is one of `keys`, or is below one."""
    return not keys.isdisjoint(["", *_lineage(key)])


def _folders_of(files: set[str], keys: set[str]) -> set[str]:
    """The folders that hold these files, from each of the keys down."""
    above = {folder for file in files for folder in _lineage(file)[:-1]}
    return {folder for folder in above if _is_within(folder, keys)}


def _delete(paths: list[str], client: Any) -> None:
    try:
        client.delete(paths)
    except Exception as error:
        # A folder that ADLS Gen2 will not delete holds no file, and does no harm.
        if not is_missing_key(error) and not is_directory(error):
            raise
        # GCS and Azure end a batch at the first key that fails.
        if len(paths) > 1:
            for path in paths:
                _delete([path], client)


def _lineage(key: str) -> list[str]:
    """For "a/b/c", the keys "a", "a/b" and "a/b/c"."""
    parts = key.split("/")
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]
