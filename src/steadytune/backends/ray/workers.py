"""The driver's side of workers on a Ray cluster.

An attempt has at most one call to its actor open: `_call` makes it, and `_take_reply` takes the
reply. Nothing here waits for an actor while trials run. Ray's threads and those that copy files
post what they finish to a `LoopQueue`, so all state is changed inside `wait`, on the driver's loop.
"""

import functools
import pickle
import secrets
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray
from msgspec import structs
from ray.exceptions import ActorUnavailableError, RayError

from steadytune.backends.base import CLEANUP_S
from steadytune.backends.ray.capacity import Capacity
from steadytune.backends.ray.cluster import Survey, survey_cluster, try_survey_cluster
from steadytune.backends.ray.direct_line import DirectLine
from steadytune.backends.ray.failures import failure_from
from steadytune.backends.ray.loop_queue import LoopQueue
from steadytune.backends.ray.nodes import RETRY_S, Node, NodeLostError
from steadytune.backends.ray.pool import RayPool, Slot
from steadytune.backends.ray.relay import Relay
from steadytune.backends.ray.staging import NodeStaging
from steadytune.backends.ray.trial_actor import ASKS, RUNS, SPENT
from steadytune.errors import TuneError, log
from steadytune.experiment.records import Failure, Fault
from steadytune.experiment.state import RunState
from steadytune.storage.scratch import scratch_stem
from steadytune.storage.writer.base import RunWriter
from steadytune.storage.writer.bucket import BucketWriter
from steadytune.worker.faults.failures import explain_crash, failure_of
from steadytune.worker.faults.output import Output
from steadytune.worker.messages import (
    Answer,
    AttemptMessage,
    Delayed,
    Draining,
    Gone,
    Message,
    Report,
    Reserve,
    Saved,
    Start,
)
from steadytune.worker.setup import WorkerSetup

_SURVEY_S = 1.0  # how often Ray is asked about the cluster's nodes
_LOGS_S = 3.0  # how often a running attempt's logs are pulled from its node
_IDLE_FILE_ACTOR_S = 30.0  # how long a file actor is kept on a node that has nothing to do


@dataclass(eq=False)
class _Attempt:
    """What the driver knows of an attempt, from its start until it has been reported gone."""

    key: tuple[str, int]  # the trial's id and the attempt's number
    slot: Slot
    node: Node
    folder: str  # the name of the trial's folder
    relay: Relay | None  # None if the node sees the trial's folder
    output: Output
    sent: bytes = b""  # the last call to its actor, in case that must be repeated
    pulled_at: float = 0.0  # when its files were last pulled, or infinity during a pull
    has_begun: bool = False  # whether its actor has replied
    is_ending: bool = False
    is_told_of_drain: bool = False


class RayWorkers:
    """Implements `Workers` with actors. If `disconnect` is true, `close` calls `ray.shutdown`."""

    def __init__(
        self, setup: WorkerSetup, pickled_setup: tuple[Any, ...], disconnect: bool
    ) -> None:
        self._setup = setup
        self._disconnect = disconnect
        self._loop = LoopQueue()
        self._messages: list[AttemptMessage] = []  # for the next `wait` to return
        self._attempts: dict[tuple[str, int], _Attempt] = {}
        self._nodes: dict[str, Node] = {}  # by id: those on which an actor has been placed
        self._draining: set[str] = set()
        self._staging: NodeStaging | None = None  # None unless the run is in a bucket
        self._next_survey = 0.0
        self._is_closed = False
        # The object store holds one copy of the setup, whose arrays each node's trials share.
        setup_reference = ray.put(pickled_setup)
        self.pool = RayPool(
            actor_arguments=([setup_reference], setup.log_files),
            describe=self._describe,
            node_of=self._node_of,
            prepare_node=self._prepare_node,
            when_done=self._loop.when_done,
        )
        self._on_survey(survey_cluster())

    def attach(self, writer: RunWriter, state: RunState) -> None:
        self._writer = writer
        self._state = state
        # The number comes first, so that a file actor can tell earlier drivers from later ones.
        self._workspace_name = f"{state.drivers:08d}-{secrets.token_hex(4)}"
        if isinstance(writer, BucketWriter):
            self._staging = NodeStaging(writer.staging)
            writer.staging = self._staging
        elif "/runtime_resources/working_dir_files/" in writer.run.store.locate():
            log.warning(
                "The experiment is in %s, the job's own copy of its working directory, which Ray "
                "deletes. Give RunConfig(storage_path=...) as a bucket or an absolute path.",
                writer.run.store.locate(),
            )

    def _describe(self, actor: Any) -> Any:
        # No other driver has this file, so a node that finds it sees this very folder.
        marker = self._writer.run.store.locate(self._state.opened.definition)
        return actor.describe.remote(None if self._staging else marker)

    def _node_of(self, node_id: str, is_shared: bool, scratch: str) -> Node:
        if node_id not in self._nodes:
            stem = scratch_stem(self._writer.run.store.locate())
            root = f"{scratch}/{stem}-{node_id[:8]}/{self._workspace_name}"
            settings = self._setup.open_store, self._setup.sync_timeout
            self._nodes[node_id] = Node(node_id, is_shared, root, settings)
        return self._nodes[node_id]

    def _prepare_node(self, node: Node, then: Callable[[Exception | None], None]) -> None:
        """Start a node's file actor if it needs one, and check that it can use the bucket.

        This must come before any trial, because no actor can start on a node once it drains.
        """
        marker = self._state.opened.definition

        def prepare() -> TuneError | None:
            try:
                node.call("delete", [])  # a call that does nothing waits until the actor is up
                if self._staging:
                    self._staging.check(node, marker, self._setup.sync_timeout)
            except TuneError as error:
                return error
            except OSError as error:
                return TuneError(f"Node {node.id[:8]} cannot keep trials' files: {error}")
            return None

        if node.is_shared:
            then(None)
        else:
            self._loop.off_loop(prepare, then)

    def start(self, start: Start, grant: Slot) -> None:
        """Send `start` to the slot's actor, after any files that its node does not have."""
        node = grant.node
        assert node is not None
        relay = None if node.is_shared else Relay(node, start.folder, self._setup.log_files)
        attempt = _Attempt(
            key=(start.trial, start.attempt),
            slot=grant,
            node=node,
            folder=start.folder.rpartition("/")[2],
            relay=relay,
            output=Output(start.folder, self._setup.log_files, start.attempt),
            pulled_at=time.monotonic(),
        )
        self._attempts[attempt.key] = attempt
        node.attempts += 1
        if relay:
            start = structs.replace(start, folder=relay.remote)
        has_files_to_push = start.attempt > 1 or (start.checkpoint and not self._staging)
        if node.is_lost:  # its download of the checkpoint may have been cut short
            self._on_relay_error(attempt, NodeLostError())
        elif relay and has_files_to_push:
            push = functools.partial(self._push, relay, start)
            self._loop.off_loop(push, then=functools.partial(self._on_pushed, attempt))
        else:
            self._call(attempt, start)

    def _push(self, relay: Relay, start: Start) -> Start:
        """Off the loop, send an attempt's files to its node. Returns `start` with their paths."""
        if start.attempt > 1:
            relay.push_working_files()
        if self._staging or not start.checkpoint:
            return start
        copy = relay.push_checkpoint(start.checkpoint, start.attempt)
        return structs.replace(start, checkpoint=copy)

    def _on_pushed(self, attempt: _Attempt, outcome: Start | Exception) -> None:
        if isinstance(outcome, Exception):
            self._on_relay_error(attempt, outcome)
        else:
            self._call(attempt, outcome)

    def answer(self, trial: str, attempt: int, answer: Answer) -> None:
        if found := self._attempts.get((trial, attempt)):
            self._call(found, int(answer))

    def _call(self, attempt: _Attempt, message: Start | int | None) -> None:
        """Send the actor a `Start`, an answer or nothing, and ask what its worker says next."""
        if attempt.is_ending:
            return
        slot = attempt.slot
        slot.calls += 1
        attempt.sent = pickle.dumps((slot.calls, message))
        slot.line = slot.line or DirectLine(slot.actor, self._loop)
        if not slot.line.try_call(attempt.sent, functools.partial(self._on_line_reply, attempt)):
            self._send_call(attempt)

    def _on_line_reply(self, attempt: _Attempt, reply: bytes | None) -> None:
        if reply is None:
            self._send_call(attempt)
        elif not attempt.is_ending:
            self._take_reply(attempt, reply)

    def _send_call(self, attempt: _Attempt, _: object = None) -> None:
        if not attempt.is_ending:
            reference = attempt.slot.actor.exchange.remote(attempt.sent)
            self._loop.when_done(reference, functools.partial(self._on_reply, attempt))

    def _on_reply(self, attempt: _Attempt, reply: Future[Any]) -> None:
        if attempt.is_ending:
            return
        try:
            pickled = reply.result()
        except ActorUnavailableError:
            # The call may or may not have run, and the node may be dead. Repeating it is safe.
            repeat = functools.partial(self._send_call, attempt)
            self._loop.off_loop(lambda: time.sleep(RETRY_S), then=repeat)
            return
        except RayError as error:
            self._end_by_ray_error(attempt, error)
            return
        self._take_reply(attempt, pickled)

    def _take_reply(self, attempt: _Attempt, reply: bytes) -> None:
        """Pass a worker's messages on, then call again, await an answer, or end the attempt."""
        messages, status = pickle.loads(reply)
        attempt.has_begun = True

        # A message about a checkpoint needs an answer, so it can only be the last one.
        last = messages[-1] if messages else None
        saved = last.checkpoint if isinstance(last, Report) else last
        if self._staging and isinstance(last, Reserve):
            self._staging.holders[f"{attempt.folder}/{last.name}"] = attempt.node
        has_files_to_pull = not self._staging or self._setup.sync_artifacts_on_checkpoint
        if attempt.relay and isinstance(saved, Saved) and has_files_to_pull:
            # What the controller has answered must outlive the node, so hold the last message
            # back until its files have come over.
            self._deliver(attempt, [*messages[:-1], Delayed(True)])
            pull = functools.partial(self._pull, attempt.relay, saved)
            self._loop.off_loop(pull, then=functools.partial(self._on_pulled, attempt, last))
            return

        self._deliver(attempt, messages)
        if status == RUNS:
            self._call(attempt, None)
        elif status != ASKS:
            attempt.slot.is_spent = status == SPENT
            self._end(attempt, None)

    def _pull(self, relay: Relay, saved: Saved) -> None:
        """Off the loop, fetch the files that go with a checkpoint."""
        if not self._staging:
            relay.pull_checkpoint(saved)
        if self._setup.sync_artifacts_on_checkpoint:
            relay.pull_files(with_artifacts=True)

    def _on_pulled(self, attempt: _Attempt, held_back: Any, error: Exception | None) -> None:
        if error:
            self._on_relay_error(attempt, error)
        elif not attempt.is_ending:
            self._deliver(attempt, [Delayed(False), held_back])

    def _deliver(self, attempt: _Attempt, messages: list[Message]) -> None:
        self._messages += [AttemptMessage(*attempt.key, message) for message in messages]

    def _on_relay_error(self, attempt: _Attempt, error: Exception) -> None:
        if isinstance(error, NodeLostError):
            self._end_by_ray_error(attempt, RayError("node has died"))
        else:  # the attempt fails as if the trial had copied the files itself
            self._end(attempt, failure_of(error, self._writer.run.store.locate(), None))

    def _end_by_ray_error(self, attempt: _Attempt, error: RayError) -> None:
        is_draining = attempt.node.id in self._draining
        self._end(attempt, failure_from(error, attempt.node.id, is_draining, attempt.has_begun))

    def kill(self, trial: str, attempt: int) -> None:
        if found := self._attempts.get((trial, attempt)):
            self._end(found, Failure(Fault.CRASH, "The trial's process was killed."))

    def _end(self, attempt: _Attempt, failure: Failure | None) -> None:
        """Kill the actor if the attempt has failed, pull its last files, and report it gone."""
        if attempt.is_ending:
            return
        attempt.is_ending = True
        if failure:
            attempt.slot.is_spent = True
            ray.kill(attempt.slot.actor)
        is_node_lost = failure and failure.fault in (Fault.NODE_LOST, Fault.PREEMPTED)
        if is_node_lost:
            self.pool.closed_nodes.add(attempt.node.id)
        if not attempt.relay or is_node_lost:
            self._report_gone(attempt, failure, None)
            return
        self._deliver(attempt, [Delayed(True)])
        # In a bucket, artifacts come over even if they are not to be uploaded: the driver tells
        # the user where they are, and a node may not last.
        finish = functools.partial(
            attempt.relay.finish,
            has_run=bool(attempt.sent),
            keeps_checkpoints=self._staging is not None,
        )
        self._loop.off_loop(finish, then=functools.partial(self._report_gone, attempt, failure))

    def _report_gone(
        self, attempt: _Attempt, failure: Failure | None, error: Exception | None
    ) -> None:
        """`error` is what kept the attempt's last files from coming over, if anything did."""
        if isinstance(error, OSError):
            log.warning("Not all files of %s came over from its node: %s", attempt.folder, error)
        del self._attempts[attempt.key]
        attempt.node.attempts -= 1
        if failure and failure.fault is Fault.CRASH:
            failure = explain_crash(failure, attempt.output)
        self._deliver(attempt, [Gone(failure)])

    def wait(self, timeout: float) -> list[AttemptMessage]:
        if time.monotonic() >= self._next_survey:
            self._next_survey = float("inf")  # until this one has come back
            self._loop.off_loop(try_survey_cluster, then=self._on_survey)
        self.pool.tend()
        self._loop.run(0 if self._messages else timeout)
        messages = self._messages
        self._messages = []
        return messages

    def _on_survey(self, survey: Survey | None) -> None:
        """Take note of the cluster's nodes, and do the work that is due from time to time."""
        now = time.monotonic()
        self._next_survey = now + _SURVEY_S
        if survey is None:
            return
        self._draining |= survey.draining
        dead = {node["NodeID"] for node in survey.nodes if not node["Alive"]}
        self.pool.closed_nodes |= survey.draining | dead
        open_nodes = [node for node in survey.nodes if node["NodeID"] not in self.pool.closed_nodes]
        self.pool.capacity = Capacity([node["Resources"] for node in open_nodes])
        for attempt in self._attempts.values():
            if attempt.node.id in survey.draining and not attempt.is_told_of_drain:
                attempt.is_told_of_drain = True
                self._deliver(attempt, [Draining()])
            self._pull_logs_if_due(attempt, now)
        self._dismiss_idle_file_actors()

    def _pull_logs_if_due(self, attempt: _Attempt, now: float) -> None:
        is_running = attempt.sent and not attempt.is_ending
        if attempt.relay and is_running and now - attempt.pulled_at > _LOGS_S:
            attempt.pulled_at = float("inf")
            pull = functools.partial(attempt.relay.pull_files, self._setup.sync_artifacts)
            self._loop.off_loop(pull, then=functools.partial(_note_pull, attempt))

    def _dismiss_idle_file_actors(self) -> None:
        # Other threads remove holders, so work on a copy.
        with_checkpoints = set(self._staging.holders.copy().values()) if self._staging else set()
        for node in self._nodes.values():
            if node not in with_checkpoints:
                node.dismiss(if_idle_s=_IDLE_FILE_ACTOR_S)

    def wake(self) -> None:
        self._loop.wake()

    def expect_sigterm(self) -> None:
        """Do nothing, since a signal to the driver reaches no actor."""

    def close(self, allow_cleanup: bool) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        try:
            self.pool.close(CLEANUP_S if allow_cleanup else 0)
            self._clear_workspaces(timeout_s=10 if allow_cleanup else 1)
            for node in self._nodes.values():
                node.close()
        finally:
            if self._disconnect:
                ray.shutdown()

    def _clear_workspaces(self, timeout_s: float) -> None:
        """Remove the run's files from the nodes. What awaits upload stays, for the next driver."""
        nodes = [node for node in self._nodes.values() if node.file_actor]
        living = [node for node in nodes if node.id not in self.pool.closed_nodes]
        staged = list(self._state.staged) if self._staging else []
        calls = [node.send("clear", staged) for node in living]
        if calls:
            ray.wait(calls, num_returns=len(calls), timeout=timeout_s)


def _note_pull(attempt: _Attempt, _: object) -> None:
    attempt.pulled_at = time.monotonic()
