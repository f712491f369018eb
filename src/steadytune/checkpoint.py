"""`Checkpoint`: a reference to a folder of a trial's saved files."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn, Self

from steadytune.errors import DamagedError, missing_extra
from steadytune.experiment.checkpoint_names import PARTIAL
from steadytune.experiment.records import Manifest
from steadytune.storage import stores
from steadytune.storage.download import download, fetch
from steadytune.storage.manifest import METADATA, check_names, file_key, has_layout, verify
from steadytune.storage.stores.base import Disk, Store
from steadytune.storage.stores.folder import Folder
from steadytune.storage.stores.locations import open_store


class Checkpoint:
    """A folder of saved files. Making one copies nothing; `report` takes the copy.

    with tempfile.TemporaryDirectory() as folder:
        torch.save(model.state_dict(), f"{folder}/model.pt")
        tune.report(metrics, checkpoint=Checkpoint.from_directory(folder))
    """

    def __init__(self, path: str | os.PathLike[str], filesystem: Any = None) -> None:
        self._store = open_store(path, filesystem=filesystem)
        # `stored_checkpoint` sets these three for a checkpoint that belongs to an experiment.
        self._key = ""  # where the files are in the store
        self._manifest: Manifest | None = None  # what they are verified against
        self._staged: str | None = None  # a local folder with the same files, until their upload

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> Self:
        """The checkpoint whose files are in a local folder."""
        return cls(path)

    @property
    def path(self) -> str:
        """Where the files are: a folder, a URI, or a path on the user's own filesystem."""
        return self._store.locate(self._key)

    @property
    def filesystem(self) -> Any:
        """The pyarrow filesystem that `path` is on."""
        return filesystem_of(self._store)

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        """A local folder with the files, verified, to read within the block and not to change.

        From an object store it is a temporary download, which is removed after the block.
        """
        if self._is_usable_in_place():
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="checkpoint_") as scratch:
            yield str(self._download(Path(scratch)))

    def to_directory(self, path: str | os.PathLike[str] | None = None) -> str:
        """Copy the files, verified, into `path` or a new temporary folder, and return it."""
        if self._is_usable_in_place():
            target = os.fspath(path or tempfile.mkdtemp(prefix="checkpoint_"))
            if os.path.realpath(target) != os.path.realpath(self.path):
                shutil.copytree(self.path, target, dirs_exist_ok=True)
            return target
        target = os.fspath(path or tempfile.mkdtemp(prefix="checkpoint_"))
        is_new_folder = not path or not os.path.lexists(target)
        os.makedirs(target, exist_ok=True)
        try:
            # Download inside the target, so that the files can be renamed into place once all
            # of them are whole.
            with tempfile.TemporaryDirectory(prefix=".download_", dir=target) as scratch:
                folder = self._download(Path(scratch))
                shutil.copytree(folder, target, copy_function=shutil.move, dirs_exist_ok=True)
        except BaseException:
            if is_new_folder:
                shutil.rmtree(target, ignore_errors=True)
            raise
        return target

    def _is_usable_in_place(self) -> bool:
        """Whether it is in a local folder, just as it was saved. A local one is also verified.

        One that was copied out of a bucket lacks its executable bits and its empty folders.
        """
        if not isinstance(self._store, Folder):
            return False
        self._verify()
        return self._manifest is None or has_layout(self.path, self._manifest)

    def _download(self, scratch: Path) -> Path:
        """A new folder in `scratch` that holds the whole checkpoint."""
        folder = scratch / "checkpoint"
        if self._copy_staged(folder):
            return folder
        with self._naming_damage():
            if self._manifest is None:
                self._download_as_listed(folder)
            else:
                download(self._store, self._key, self._manifest, folder)
        return folder

    def _copy_staged(self, folder: Path) -> bool:
        """Copy the staged files, which may vanish at any moment. Returns whether that worked."""
        if not self._staged or self._manifest is None:
            return False
        with contextlib.suppress(DamagedError, OSError):
            # The files are copied and not linked, or a careless reader could spoil their upload.
            download(Folder(self._staged), "", self._manifest, folder)
            # If the folder is gone by now, its metadata may have gone before it was copied.
            if os.path.isdir(self._staged):
                return True
        shutil.rmtree(folder, ignore_errors=True)
        return False

    def _download_as_listed(self, folder: Path) -> None:
        """Download a checkpoint that has no manifest, and check its files by their listed sizes."""
        assert isinstance(self._store, stores.ObjectStore | stores.FilesystemStore)
        sizes = self._store.sizes(self._key)
        if not sizes:
            raise FileNotFoundError(f"There is no checkpoint at {self.path}.")
        check_names(Manifest({name: (size, "") for name, size in sizes.items()}, ()))

        def check(name: str, found: tuple[int, str]) -> None:
            size, _ = found
            if size != sizes[name]:
                raise DamagedError(f"{name!r} changed while it was read")

        fetch(self._store, self._key, names=sizes, folder=folder, check=check)

    def _verify(self) -> None:
        if self._manifest is None:
            if not os.path.isdir(self.path):
                raise FileNotFoundError(f"There is no checkpoint folder at {self.path}.")
            return
        with self._naming_damage():
            verify(self._store, self._key, self._manifest)

    @contextlib.contextmanager
    def _naming_damage(self) -> Iterator[None]:
        """Add the checkpoint's path, and advice, to a `DamagedError`."""
        try:
            yield
        except DamagedError as error:
            raise DamagedError(
                f"The checkpoint {self.path} is not whole: {error}. If its run is still going, "
                "load the results again. Else put back a good copy, or use another checkpoint."
            ) from None

    @property
    def _metadata_key(self) -> str:
        return file_key(self._key, METADATA)

    def get_metadata(self) -> dict[str, Any]:
        """What `set_metadata` stored, or an empty dict."""
        places: list[tuple[Store, str]] = []
        if self._staged:
            places.append((Folder(self._staged), METADATA))
        places.append((self._store, self._metadata_key))
        for store, key in places:
            with contextlib.suppress(FileNotFoundError):
                metadata: dict[str, Any] = json.loads(store.get(key))
                return metadata
        return {}

    def set_metadata(self, metadata: dict[str, Any]) -> None:
        """Store a JSON-serialisable dict beside the files, in place of any earlier one."""
        data = json.dumps(metadata).encode()
        if self._staged:
            # Change the staged copy too, or its upload would put the older metadata back. If that
            # folder is gone, it must not be made anew.
            with contextlib.suppress(FileNotFoundError):
                beside = Path(self._staged, METADATA + PARTIAL)
                beside.write_bytes(data)
                beside.replace(Path(self._staged, METADATA))
        self._store.put(self._metadata_key, data)

    def update_metadata(self, metadata: dict[str, Any]) -> None:
        """Add keys to the metadata."""
        self.set_metadata(self.get_metadata() | metadata)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        return f"Checkpoint(path={self.path!r})"

    def __fspath__(self) -> NoReturn:
        raise TypeError(
            "A Checkpoint is not a path. Use `with checkpoint.as_directory() as folder:`."
        )


def stored_checkpoint(
    store: Store, key: str, manifest: Manifest, staged: str | None = None
) -> Checkpoint:
    """A checkpoint of an experiment, which is checked against its manifest when read.

    `staged` is a local folder that may hold the same files, and may vanish at any moment.
    """
    checkpoint = Checkpoint(os.sep)
    if isinstance(store, Disk):
        checkpoint._store = Folder(store.locate(key))
    else:
        checkpoint._store = store
        checkpoint._key = key
        checkpoint._staged = staged
    checkpoint._manifest = manifest
    return checkpoint


def filesystem_of(store: Store) -> Any:
    """The pyarrow filesystem for a store's paths."""
    try:
        from pyarrow import fs
    except ImportError:
        raise missing_extra("pyarrow", "The `filesystem` attribute", "arrow") from None
    if isinstance(store, stores.ObjectStore):
        from steadytune.storage.stores.arrow_filesystem import BucketHandler

        return fs.PyFileSystem(BucketHandler(store))
    if isinstance(store, stores.FilesystemStore):
        own = store.filesystem
        return own if stores.is_arrow(own) else fs.PyFileSystem(fs.FSSpecHandler(own))
    return fs.LocalFileSystem()
