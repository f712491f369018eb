"""Uploads a checkpoint that an earlier driver left staged on a node."""

import contextlib
from collections.abc import Callable

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from steadytune.backends.ray.file_actor import upload_checkpoint
from steadytune.errors import DamagedError, StorageError
from steadytune.experiment.records import Manifest
from steadytune.experiment.state import CheckpointState
from steadytune.storage.manifest import verify
from steadytune.storage.scratch import scratch_folder, scratch_stem
from steadytune.storage.stores.base import Bucket
from steadytune.storage.stores.folder import Folder
from steadytune.storage.stores.retrying import RetryingBucket


def rescue(store: RetryingBucket, checkpoint: CheckpointState) -> bool:
    """Ask the machine that saved a checkpoint to upload it. Returns whether it did."""
    worker = checkpoint.step.attempt.worker
    if worker is None:
        return False
    open_store = store.with_secrets()
    for node in ray.nodes():
        # A node's id changes when Ray is started anew on it, so compare names and addresses.
        has_same_name = worker.host == node["NodeManagerHostname"]
        has_same_address = worker.ip == node["NodeManagerAddress"]
        if not node["Alive"] or not (has_same_name or has_same_address):
            continue
        place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        # `max_calls` ends the process, so that no trial runs in one that has used a client.
        task = ray.remote(num_cpus=0, max_calls=1)(_upload_if_here)
        try:
            has_uploaded = task.options(scheduling_strategy=place).remote(
                open_store, store.timeout_s, checkpoint.key, checkpoint.manifest
            )
            if ray.get(has_uploaded):
                return True
        except RayTaskError as error:
            # If the bucket fails, the checkpoint must not be given up as lost.
            if isinstance(error.cause, StorageError):
                raise error.cause from None
        except RayError:
            continue  # the node has gone
    return False


def _upload_if_here(
    open_store: Callable[[], Bucket], timeout_s: float, key: str, manifest: Manifest
) -> bool:
    """On a node, look for a whole copy of the checkpoint in the run's workspaces, and upload it."""
    store = RetryingBucket(open_store(), timeout_s)
    for root in scratch_folder().glob(f"{scratch_stem(store.locate())}-*/*"):
        if not (root / key).is_dir():
            continue
        with contextlib.suppress(DamagedError, FileNotFoundError):
            verify(Folder(root), key, manifest)
            upload_checkpoint(store, root, key, manifest)
            Folder(root).delete([key])
            return True
    return False
