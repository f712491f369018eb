"""Where checkpoints wait for their upload, and where they are downloaded to for an attempt."""

import contextlib
from pathlib import Path
from typing import Any

from steadytune.checkpoint import Checkpoint, stored_checkpoint
from steadytune.experiment.state import CheckpointState
from steadytune.storage.download import download
from steadytune.storage.manifest import METADATA, verify
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.parallel import for_each
from steadytune.storage.stores.retrying import RetryingBucket


class LocalStaging:
    """Moves checkpoints between the bucket and `local`, the workspace on this machine.

    A cluster's backend replaces it with a subclass that uses the workspaces of its nodes.
    """

    def __init__(self, store: RetryingBucket, local: Store) -> None:
        self.store = store
        self.local = local

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        """A checkpoint as users see it, which reads the staged copy until it is stored."""
        key = checkpoint.key
        manifest = checkpoint.manifest
        staged = None if checkpoint.stored else self.local.locate(key)
        return stored_checkpoint(self.store.bucket, key, manifest, staged)

    def upload(self, checkpoint: CheckpointState, is_inherited: bool) -> None:
        """Upload a checkpoint's files, and then its metadata.

        Raises `DamagedError` or `FileNotFoundError` if the staged copy is not whole.
        """
        key = checkpoint.key
        if is_inherited:
            verify(self.local, key, checkpoint.manifest)
        for_each(self._send, [f"{key}/{name}" for name in checkpoint.manifest.files])
        self._upload_metadata(key)

    def _metadata(self, key: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return self.local.get(f"{key}/{METADATA}")
        return None

    def _upload_metadata(self, key: str) -> None:
        """Upload the metadata, if there is any, until it has not changed during its upload.

        `set_metadata` writes to the bucket too, and this older upload may have landed last.
        """
        sent = None
        while True:
            metadata = self._metadata(key)
            if metadata is None or metadata == sent:
                return
            self.store.put(f"{key}/{METADATA}", metadata)
            sent = metadata

    def may_have_metadata(self, key: str) -> bool:
        return self._metadata(key) is not None

    def _send(self, key: str) -> None:
        self.store.upload(key, self.local.locate(key))

    def fetch(self, checkpoint: CheckpointState, copy: str, grant: Any) -> str:
        """Download a checkpoint to the key `copy`, for the attempt with this grant."""
        folder = Path(self.local.locate(copy))
        bucket = self.store.bucket
        self.store.retry(lambda: download(bucket, checkpoint.key, checkpoint.manifest, folder))
        return str(folder)

    def discard(self, keys: list[str]) -> None:
        self.local.delete(keys)
