"""Opens the store at a path or a URI, and checks that a bucket can hold an experiment."""

import contextlib
import os
import posixpath
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from steadytune.errors import StorageError, UnavailableError
from steadytune.storage import stores
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.folder import Folder

_T = TypeVar("_T")

# `check_writable` tries each request this often, and for this long, so that a mistake shows soon.
_TRIES = 8
_GIVE_UP_S = 15


def open_store(
    path: str | os.PathLike[str],
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    *,
    name: str = "",
) -> Store:
    """The store at a path or URI, or at `name` below it. No request is made."""
    text = os.fspath(path).removeprefix("file://")
    if filesystem is not None:
        if storage_options:
            raise ValueError(
                "storage_options has no effect on a storage_filesystem. Set up the filesystem "
                "itself, or leave it out."
            )
        return _on_filesystem(text, filesystem, name)
    if "://" in text:
        store = stores.ObjectStore(stores.address.parse(text, storage_options))
        return store.at(store.address.path(name))
    scheme, separator, _ = text.partition(":/")
    if separator and scheme in stores.address.SCHEMES:
        raise ValueError(f"Write {scheme}:// with two slashes, as a str: a Path drops one.")
    if storage_options:
        raise ValueError(
            f"storage_options is for s3://, gs:// and az:// paths, and {text!r} is a folder. "
            "Leave it out, or give a URI."
        )
    return Folder(os.path.join(text, name))


def _on_filesystem(text: str, filesystem: Any, name: str) -> Store:
    """The store at a path on a user's pyarrow or fsspec filesystem."""
    # The `filesystem` attribute of a result or a checkpoint may wrap one of our own stores.
    ours = getattr(getattr(filesystem, "handler", None), "steadytune_store", None)
    if isinstance(ours, stores.ObjectStore):
        return ours.at(f"{filesystem.handler.key(text)}/{name}")
    if stores.is_arrow(filesystem):
        is_local = filesystem.type_name == "local"
    elif hasattr(filesystem, "_strip_protocol") and not isinstance(filesystem, type):
        is_local = "file" in filesystem.protocol
    else:
        raise ValueError(
            "storage_filesystem must be a pyarrow or fsspec filesystem, not "
            f"{type(filesystem).__name__}. For a URI, leave it out."
        )
    if is_local and "://" in text:
        raise ValueError("A local storage_filesystem takes a folder. For a URI, leave it out.")
    if is_local:
        return Folder(os.path.join(text, name))
    if stores.is_arrow(filesystem):
        root = text.rpartition("://")[2]
        has_keys = "@" in root.partition("/")[0]
        has_options = "=" in root.partition("?")[2]
        if "://" in text and (has_keys or has_options):
            raise ValueError("With a storage_filesystem, give a plain path: <bucket>/<prefix>.")
    else:
        root = filesystem._strip_protocol(text)
    root = posixpath.join(root, name)
    return stores.FilesystemStore(filesystem, root.rstrip("/") or root)


def split_store(store: Store) -> tuple[Store, str]:
    """The store one level up, and this one's name in it."""
    if isinstance(store, stores.ObjectStore):
        above, name = posixpath.split(store.address.prefix)
        return store.at(above), name
    above, name = os.path.split(store.locate())
    if isinstance(store, stores.FilesystemStore):
        return store.at(above), name
    return Folder(above), name


def check_writable(bucket: Store) -> None:
    """Raise a `StorageError` that names the cause, unless an experiment can be kept here."""
    key = f".probe-{uuid.uuid4().hex}"

    def holds_after_creating(data: bytes) -> bytes:
        # What `create` answers may be wrong either way, so only what is stored counts.
        bucket.create(key, data)
        try:
            return bucket.get(key)
        except FileNotFoundError:
            raise UnavailableError(
                f"{bucket.locate()} does not return what was just written to it. Use a store "
                "with read-after-write consistency."
            ) from None

    _try_briefly(lambda: bucket.children(key))
    try:
        _try_briefly(lambda: holds_after_creating(b"first"))
        # Twice, since a passing conflict looks just like a write that was rightly refused.
        for _ in range(2):
            if _try_briefly(lambda: holds_after_creating(b"second")) != b"first":
                raise StorageError(
                    f"{bucket.locate()} ignores conditional writes, so two drivers could overwrite "
                    "each other. Upgrade the server, or pass it as storage_filesystem and see to "
                    "it yourself that only one driver runs."
                )
    except StorageError:
        with contextlib.suppress(StorageError):
            bucket.delete([key])
        raise
    _try_briefly(lambda: bucket.delete([key]))


def _try_briefly(request: Callable[[], _T]) -> _T:
    """Make a request, and repeat it a few times unless the store has refused it for good."""
    deadline = time.monotonic() + _GIVE_UP_S
    for _ in range(_TRIES - 1):
        try:
            return request()
        except UnavailableError as error:
            if isinstance(error, stores.RefusedError) or time.monotonic() > deadline:
                raise
        time.sleep(0.1)
    return request()
