"""`Checkpoint`: a reference to a folder of a trial's saved files."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, NoReturn, Self

from steadytune.errors import DamagedError, missing_extra
from steadytune.experiment.records import Manifest
from steadytune.storage.manifest import METADATA, verify
from steadytune.storage.run import open_store
from steadytune.storage.store import Store


class Checkpoint:
    """A folder of saved files. Making one copies nothing; `report` takes the copy.

    with tempfile.TemporaryDirectory() as folder:
        torch.save(model.state_dict(), f"{folder}/model.pt")
        tune.report(metrics, checkpoint=Checkpoint.from_directory(folder))
    """

    def __init__(self, path: str | os.PathLike[str], filesystem: Any = None) -> None:
        if filesystem is not None and getattr(filesystem, "type_name", None) != "local":
            raise ValueError("Checkpoint takes a local folder. Leave out `filesystem`.")
        self._store = open_store(path)
        self._manifest: Manifest | None = None

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> Self:
        """The checkpoint whose files are in a local folder."""
        return cls(path)

    @property
    def path(self) -> str:
        """Where the files are."""
        return self._store.locate()

    @property
    def filesystem(self) -> Any:
        """The pyarrow filesystem that `path` is on."""
        return filesystem_of(self._store)

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        """A local folder with the files, verified, to read within the block and not to change."""
        self._verify()
        yield self.path

    def to_directory(self, path: str | os.PathLike[str] | None = None) -> str:
        """Copy the files, verified, into `path` or a new temporary folder, and return it."""
        self._verify()
        target = os.fspath(path or tempfile.mkdtemp(prefix="checkpoint_"))
        if os.path.realpath(target) != os.path.realpath(self.path):
            shutil.copytree(self.path, target, dirs_exist_ok=True)
        return target

    def _verify(self) -> None:
        if self._manifest is None:
            if not os.path.isdir(self.path):
                raise FileNotFoundError(f"There is no checkpoint folder at {self.path}.")
            return
        try:
            verify(self._store, "", self._manifest)
        except DamagedError as error:
            raise DamagedError(
                f"The checkpoint {self.path} is not whole: {error}. If its run is still going, "
                "load the results again. Else put back a good copy, or use another checkpoint."
            ) from None

    def get_metadata(self) -> dict[str, Any]:
        """What `set_metadata` stored, or an empty dict."""
        try:
            metadata: dict[str, Any] = json.loads(self._store.get(METADATA))
        except FileNotFoundError:
            return {}
        return metadata

    def set_metadata(self, metadata: dict[str, Any]) -> None:
        """Store a JSON-serialisable dict beside the files, in place of any earlier one."""
        self._store.put(METADATA, json.dumps(metadata).encode())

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


def stored_checkpoint(store: Store, key: str, manifest: Manifest) -> Checkpoint:
    """A checkpoint of an experiment, which is checked against its manifest when read."""
    checkpoint = Checkpoint(store.locate(key))
    checkpoint._manifest = manifest
    return checkpoint


def filesystem_of(store: Store) -> Any:
    """The pyarrow filesystem for a store's paths."""
    try:
        import pyarrow.fs
    except ImportError:
        raise missing_extra("pyarrow", "The `filesystem` attribute", "arrow") from None
    return pyarrow.fs.LocalFileSystem()
