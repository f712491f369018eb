"""A run in a bucket whose checkpoints go between the nodes and the bucket, not by the driver."""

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

_MAX_DENIALS = 3


class NodeStaging(LocalStaging):
    """Falls back on the driver's own workspace, for what a local driver left staged there."""

    def __init__(self, fallback: LocalStaging) -> None:
        super().__init__(fallback.store, fallback.local)
        self.holders: dict[str, Node] = {}  # by checkpoint: where it is staged, or being written
        self._checked: set[Node] = set()
        self._doubted: set[Node] = set()

    def check(self, node: Node, marker: str, timeout_s: float) -> None:
        """Raise `StorageError` unless the node finds the key `marker`, which this driver wrote."""
        folder, _, name = marker.rpartition("/")
        denials = 0
        deadline = time.monotonic() + timeout_s
        # The driver looks first, and so sits out an outage that is not the node's own.
        while node not in self._checked and name in self.store.children(folder):
            try:
                if name in node.call("look", folder):
                    break
                denials = denials + 1
                problem = "It finds other files there than the driver does."
            except UnavailableError as error:
                denials = denials + isinstance(error, RefusedError)
                problem = str(error)
            text = (
                f"Node {node.id[:8]} cannot use {self.store.locate()}. {problem}\nGive every node "
                "access to it, or set storage_path to a folder, which only the driver need see."
            )
            if denials >= _MAX_DENIALS or time.monotonic() > deadline:
                raise StorageError(text)
            if not denials and node not in self._doubted:
                self._doubted.add(node)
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
        """An earlier driver left it in this machine's workspace, or on the node that saved it."""
        try:
            super().upload(checkpoint, is_inherited)
        except (DamagedError, FileNotFoundError):
            if not self.store.attend(rescue, self.store, checkpoint):
                raise

    def may_have_metadata(self, key: str) -> bool:
        return key in self.holders or super().may_have_metadata(key)

    def fetch(self, checkpoint: CheckpointState, copy: str, grant: Any) -> str:
        node: Node = grant.node
        with contextlib.suppress(NodeLostError):  # no damage: the attempt will find the node gone
            node.call("download", checkpoint.key, checkpoint.manifest, copy)
        return f"{node.root}/{copy}"

    def discard(self, keys: list[str]) -> None:
        super().discard(keys)
        by_node: defaultdict[Node, list[str]] = defaultdict(list)
        for key in keys:
            if node := self.holders.get(key):
                by_node[node] += key, key + PARTIAL
        for node, held in by_node.items():
            with contextlib.suppress(NodeLostError):
                node.call("delete", held)
        for key in keys:
            self.holders.pop(key, None)
