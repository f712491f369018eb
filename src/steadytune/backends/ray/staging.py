"""For a run in a bucket, has the nodes upload and download checkpoints instead of the driver."""

import contextlib
import time
from collections import defaultdict
from typing import Any

from steadytune.backends.ray.nodes import Node, NodeLostError
from steadytune.backends.ray.rescue import rescue
from steadytune.checkpoint import Checkpoint, stored_checkpoint
from steadytune.errors import DamagedError, StorageError, UnavailableError, log
from steadytune.experiment.checkpoint_names import PARTIAL
from steadytune.experiment.state import CheckpointState
from steadytune.storage.stores.client_errors import RefusedError
from steadytune.storage.writer.staging import LocalStaging

_MAX_DENIALS = 3  # how often a node may be refused, or see other files, before the run stops


class NodeStaging(LocalStaging):
    """Stages each checkpoint in the workspace of the node that saved it.

    What an earlier driver left staged is looked for in this machine's workspace, and then on the
    nodes.
    """

    def __init__(self, fallback: LocalStaging) -> None:
        super().__init__(fallback.store, fallback.local)
        # By a checkpoint's key, the node on which it is staged or is being written.
        self.holders: dict[str, Node] = {}
        self._checked: set[Node] = set()
        self._warned_of: set[Node] = set()

    def check(self, node: Node, marker: str, timeout_s: float) -> None:
        """Raise `StorageError` unless the node finds the key `marker`, which this driver wrote.

        A node that cannot reach the bucket has `timeout_s` seconds to recover.
        """
        folder, _, name = marker.rpartition("/")
        denials = 0
        deadline = time.monotonic() + timeout_s
        # The driver's own listing comes first. It waits out an outage of the whole bucket, which
        # must not be blamed on the node.
        while node not in self._checked and name in self.store.children(folder):
            try:
                if name in node.call("look", folder):
                    break
                denials += 1
                problem = "It finds other files there than the driver does."
            except UnavailableError as error:
                if isinstance(error, RefusedError):
                    denials += 1
                problem = str(error)
            text = (
                f"Node {node.id[:8]} cannot use {self.store.locate()}. {problem}\nGive every node "
                "access to it, or set storage_path to a folder, which only the driver need see."
            )
            if denials >= _MAX_DENIALS or time.monotonic() > deadline:
                raise StorageError(text)
            if not denials and node not in self._warned_of:
                self._warned_of.add(node)
                log.warning("%s Until then it gets no trial.", text)
            time.sleep(0.5 if denials else 2)
        self._checked.add(node)

    def checkpoint(self, checkpoint: CheckpointState) -> Checkpoint:
        node = self.holders.get(checkpoint.key)
        staged = f"{node.root}/{checkpoint.key}" if node else None  # this machine may not see it
        return stored_checkpoint(self.store.bucket, checkpoint.key, checkpoint.manifest, staged)

    def upload(self, checkpoint: CheckpointState, is_inherited: bool) -> None:
        node = self.holders.get(checkpoint.key)
        if node is None:
            self._upload_inherited(checkpoint, is_inherited)
            return
        try:
            self.store.attend(node.call, "upload", checkpoint.key, checkpoint.manifest)
        except NodeLostError:
            raise FileNotFoundError(checkpoint.key) from None

    def _upload_inherited(self, checkpoint: CheckpointState, is_inherited: bool) -> None:
        """Upload what an earlier driver left in this machine's workspace, or on a node."""
        try:
            super().upload(checkpoint, is_inherited)
        except (DamagedError, FileNotFoundError):
            if not self.store.attend(rescue, self.store, checkpoint):
                raise

    def may_have_metadata(self, key: str) -> bool:
        return key in self.holders or super().may_have_metadata(key)

    def fetch(self, checkpoint: CheckpointState, copy: str, grant: Any) -> str:
        node: Node = grant.node
        # A lost node is no fault of the checkpoint's. The attempt fails when it finds it gone.
        with contextlib.suppress(NodeLostError):
            node.call("download", checkpoint.key, checkpoint.manifest, copy)
        return f"{node.root}/{copy}"

    def discard(self, keys: list[str]) -> None:
        super().discard(keys)
        by_node: defaultdict[Node, list[str]] = defaultdict(list)
        for key in keys:
            node = self.holders.get(key)
            if node:
                by_node[node].extend([key, key + PARTIAL])
        for node, held in by_node.items():
            with contextlib.suppress(NodeLostError):
                node.call("delete", held)
        for key in keys:
            self.holders.pop(key, None)
