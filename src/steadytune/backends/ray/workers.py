"""The driver's side of workers on a Ray cluster.

An attempt has at most one call to its actor open. Ray's threads and the relay's hand what they
finish to `wait`, so all state here is changed on the driver's loop.
"""

import contextlib
import functools
import pickle
import queue
import secrets
import threading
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
from steadytune.backends.ray.failures import failure_from
from steadytune.backends.ray.nodes import Node, NodeLostError
from steadytune.backends.ray.pool import RayPool, Slot
from steadytune.backends.ray.relay import Relay
from steadytune.backends.ray.rescue import folder_stem
from steadytune.backends.ray.staging import NodeStaging
from steadytune.errors import DamagedError, TuneError, log
from steadytune.experiment.records import Failure, Fault
from steadytune.experiment.state import RunState
from steadytune.storage.writer.base import RunWriter
from steadytune.storage.writer.bucket import BucketWriter
from steadytune.worker import messages as m
from steadytune.worker.faults.failures import explain_crash, failure_of
from steadytune.worker.faults.output import Output
from steadytune.worker.setup import WorkerSetup

_SURVEY_S = 1.0
_LOGS_S = 3.0
_IDLE_COURIER_S = 30.0

_Cluster = tuple[list[dict[str, Any]], set[str]]  # its nodes, and the ids of those that drain


@dataclass(eq=False)
class _Attempt:
    key: tuple[str, int]
    slot: Slot
    node: Node
    folder: str
    relay: Relay | None  # None if the node sees the trial's folder
    output: Output
    sent: bytes = b""
    pulled_at: float = 0.0
    has_begun: bool = False
    is_ending: bool = False
    is_told_of_drain: bool = False


class RayWorkers:
    """Implements `Workers`."""

    def __init__(self, job: WorkerSetup, parts: tuple[Any, ...], disconnect: bool) -> None:
        self._job = job
        self._disconnect = disconnect
        self._posted: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._mail: list[m.AttemptMessage] = []
        self._attempts: dict[tuple[str, int], _Attempt] = {}
        self._nodes: dict[str, Node] = {}
        self._draining: set[str] = set()
        self._staging: NodeStaging | None = None
        self._next_survey = 0.0
        self._is_closed = False
        # One copy in the object store, whose arrays each node's trials share.
        arguments = [ray.put(parts)], job.log_files
        self.pool = RayPool(arguments, self._describe, self._node_of, self._greet, self._when_done)
        self._surveyed(_look_at_cluster())

    def attach(self, site: RunWriter, state: RunState) -> None:
        self._site = site
        self._state = state
        self._token = f"{state.drivers:08d}-{secrets.token_hex(4)}"  # later drivers sort later
        if isinstance(site, BucketWriter):
            self._staging = site.staging = NodeStaging(site.staging)
        elif "/runtime_resources/working_dir_files/" in site.run.store.locate():
            log.warning(
                "The experiment is in %s, the job's own copy of its working directory, which Ray "
                "deletes. Give RunConfig(storage_path=...) as a bucket or an absolute path.",
                site.run.store.locate(),
            )

    def _describe(self, actor: Any) -> Any:
        # No other driver has this file, so a node that finds it sees this very folder.
        marker = self._site.run.store.locate(self._state.opened.definition)
        return actor.describe.remote(None if self._staging else marker)

    def _node_of(self, node_id: str, is_shared: bool, scratch: str) -> Node:
        if node_id not in self._nodes:
            run = folder_stem(self._site.run.store.locate())
            root = f"{scratch}/{run}-{node_id[:8]}/{self._token}"
            settings = self._job.open_store, self._job.sync_timeout
            self._nodes[node_id] = Node(node_id, is_shared, root, settings)
        return self._nodes[node_id]

    def _greet(self, node: Node, then: Callable[[Exception | None], None]) -> None:
        """No actor can start on a node once it drains, so its courier must be up before a trial."""
        marker = self._state.opened.definition

        def greet() -> TuneError | None:
            try:
                node.call("delete", [])
                if self._staging:
                    self._staging.check(node, marker, self._job.sync_timeout)
            except TuneError as error:
                return error
            except OSError as error:
                return TuneError(f"Node {node.id[:8]} cannot keep trials' files: {error}")
            return None

        if node.is_shared:
            then(None)
        else:
            self._off_loop(greet, then)

    def _when_done(self, reference: Any, then: Callable[[Future[Any]], None]) -> None:
        def post(done: Future[Any]) -> None:
            self._posted.put(functools.partial(then, done))

        reference.future().add_done_callback(post)

    def _off_loop(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        """Run `work` on a thread. `then` gets its value, or its failure to move files."""

        def run() -> None:
            try:
                self._posted.put(functools.partial(then, work()))
            except (NodeLostError, OSError, DamagedError) as error:
                self._posted.put(functools.partial(then, error))
            except BaseException as error:
                self._posted.put(functools.partial(_raise, error))

        threading.Thread(target=run, name="steadytune-relay", daemon=True).start()

    def start(self, start: m.Start, grant: Slot) -> None:
        node = grant.node
        assert node is not None
        relay = None if node.is_shared else Relay(node, start.folder, self._job.log_files)
        folder = start.folder.rpartition("/")[2]
        output = Output(start.folder, self._job.log_files, start.attempt)
        attempt = _Attempt((start.trial, start.attempt), grant, node, folder, relay, output)
        self._attempts[attempt.key] = attempt
        node.users = node.users + 1
        attempt.pulled_at = time.monotonic()
        if relay:
            start = structs.replace(start, folder=relay.remote)
        if node.is_lost:  # so its copy of the checkpoint may be only half there
            self._relay_failed(attempt, NodeLostError())
        elif relay and (start.attempt > 1 or (start.checkpoint and not self._staging)):
            push = functools.partial(self._push, relay, start)
            self._off_loop(push, functools.partial(self._pushed, attempt))
        else:
            self._call(attempt, start)

    def _push(self, relay: Relay, start: m.Start) -> m.Start:
        if start.attempt > 1:
            relay.push_working_files()
        if self._staging or not start.checkpoint:
            return start
        copy = relay.push_checkpoint(start.checkpoint, start.attempt)
        return structs.replace(start, checkpoint=copy)

    def _pushed(self, attempt: _Attempt, outcome: m.Start | Exception) -> None:
        if isinstance(outcome, Exception):
            self._relay_failed(attempt, outcome)
        else:
            self._call(attempt, outcome)

    def answer(self, trial: str, attempt: int, answer: m.Answer) -> None:
        if found := self._attempts.get((trial, attempt)):
            self._call(found, int(answer))

    def _call(self, attempt: _Attempt, message: m.Start | int | None) -> None:
        attempt.slot.calls += 1
        attempt.sent = pickle.dumps((attempt.slot.calls, message))
        self._call_again(attempt)

    def _call_again(self, attempt: _Attempt, _: object = None) -> None:
        if not attempt.is_ending:
            reference = attempt.slot.actor.exchange.remote(attempt.sent)
            self._when_done(reference, functools.partial(self._hear, attempt))

    def _hear(self, attempt: _Attempt, reply: Future[Any]) -> None:
        if attempt.is_ending:
            return
        try:
            messages, then = pickle.loads(reply.result())
        except ActorUnavailableError:  # the call may or may not have run, and the node may be dead
            self._off_loop(lambda: time.sleep(0.5), functools.partial(self._call_again, attempt))
            return
        except RayError as error:
            node = attempt.node.id
            self._end(attempt, failure_from(error, node, node in self._draining, attempt.has_begun))
            return
        attempt.has_begun = True
        last = messages[-1] if messages else None
        saved = last.checkpoint if isinstance(last, m.Report) else last
        if self._staging and isinstance(last, m.Reserve):
            self._staging.holders[f"{attempt.folder}/{last.name}"] = attempt.node
        has_load = not self._staging or self._job.sync_artifacts_on_checkpoint
        if attempt.relay and isinstance(saved, m.Saved) and has_load:
            # A report that returned is kept, so its checkpoint comes over before it is heard.
            self._deliver(attempt, [*messages[:-1], m.Delayed(True)])
            pull = functools.partial(self._pull, attempt.relay, saved)
            self._off_loop(pull, functools.partial(self._pulled, attempt, last))
            return
        self._deliver(attempt, messages)
        if then == "runs":
            self._call(attempt, None)
        elif then != "asks":
            attempt.slot.is_spent = then == "spent"
            self._end(attempt, None)

    def _pull(self, relay: Relay, saved: m.Saved) -> None:
        if not self._staging:
            relay.pull_checkpoint(saved)
        if self._job.sync_artifacts_on_checkpoint:
            relay.pull_files(with_artifacts=True)

    def _pulled(self, attempt: _Attempt, message: Any, error: Exception | None) -> None:
        if error:
            self._relay_failed(attempt, error)
        elif not attempt.is_ending:
            self._deliver(attempt, [m.Delayed(False), message])

    def _deliver(self, attempt: _Attempt, messages: list[m.Message]) -> None:
        self._mail += [m.AttemptMessage(*attempt.key, message) for message in messages]

    def _relay_failed(self, attempt: _Attempt, error: Exception) -> None:
        if isinstance(error, NodeLostError):
            node = attempt.node.id
            died = RayError("node has died")
            self._end(attempt, failure_from(died, node, node in self._draining, attempt.has_begun))
        else:  # as if the trial had copied the checkpoint itself
            self._end(attempt, failure_of(error, self._site.run.store.locate(), None))

    def kill(self, trial: str, attempt: int) -> None:
        if found := self._attempts.get((trial, attempt)):
            self._end(found, Failure(Fault.CRASH, "The trial's process was killed."))

    def _end(self, attempt: _Attempt, failure: Failure | None) -> None:
        if attempt.is_ending:
            return
        attempt.is_ending = True
        if failure:
            attempt.slot.is_spent = True
            ray.kill(attempt.slot.actor)
        is_node_lost = failure and failure.fault in (Fault.NODE_LOST, Fault.PREEMPTED)
        if is_node_lost:
            self.pool.closed_nodes.add(attempt.node.id)

        def gone(error: object = None) -> None:
            if isinstance(error, OSError):
                log.warning(
                    "Not all files of %s came over from its node: %s", attempt.folder, error
                )
            del self._attempts[attempt.key]
            attempt.node.users -= 1
            is_crash = failure and failure.fault is Fault.CRASH
            told = explain_crash(failure, attempt.output) if failure and is_crash else failure
            self._deliver(attempt, [m.Gone(told)])

        if attempt.relay and not is_node_lost:
            self._deliver(attempt, [m.Delayed(True)])
            is_staged = self._staging is not None
            has_run = bool(attempt.sent)
            # In a bucket, artifacts come over even if they are not to be uploaded: the driver
            # says where they are, and a node may not last.
            self._off_loop(functools.partial(attempt.relay.finish, has_run, is_staged), gone)
        else:
            gone()

    def wait(self, timeout: float) -> list[m.AttemptMessage]:
        if time.monotonic() >= self._next_survey:
            self._next_survey = float("inf")
            self._off_loop(_look_again, self._surveyed)
        self.pool.tend()
        with contextlib.suppress(queue.Empty):
            self._posted.get(timeout=0 if self._mail else timeout)()
            while True:
                self._posted.get_nowait()()
        mail = self._mail
        self._mail = []
        return mail

    def _surveyed(self, cluster: _Cluster | None) -> None:
        """Take note of the nodes, and do the chores."""
        now = time.monotonic()
        pool = self.pool
        self._next_survey = now + _SURVEY_S
        if cluster is None:
            return
        nodes, draining = cluster
        self._draining |= draining
        pool.closed_nodes |= draining | {node["NodeID"] for node in nodes if not node["Alive"]}
        open_nodes = [node for node in nodes if node["NodeID"] not in pool.closed_nodes]
        pool.capacity = Capacity([node["Resources"] for node in open_nodes])
        for attempt in self._attempts.values():
            if attempt.node.id in draining and not attempt.is_told_of_drain:
                attempt.is_told_of_drain = True
                self._deliver(attempt, [m.Draining()])
            is_due = attempt.sent and not attempt.is_ending and now - attempt.pulled_at > _LOGS_S
            if attempt.relay and is_due:
                attempt.pulled_at = float("inf")
                pull = functools.partial(attempt.relay.pull_files, self._job.sync_artifacts)
                self._off_loop(pull, functools.partial(_note_pull, attempt))
        holding = set(self._staging.holders.copy().values()) if self._staging else set()
        for node in self._nodes.values():
            if node not in holding:
                node.dismiss(if_idle_s=_IDLE_COURIER_S)

    def wake(self) -> None:
        self._posted.put(_nothing)

    def expect_sigterm(self) -> None:
        """A signal to the driver reaches no actor."""

    def close(self, patient: bool) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        try:
            self.pool.close(CLEANUP_S if patient else 0)
            nodes = [node for node in self._nodes.values() if node.courier]
            living = [node for node in nodes if node.id not in self.pool.closed_nodes]
            # What awaits its upload stays on the nodes, for the next driver.
            staged = list(self._state.staged) if self._staging else []
            if clearing := [node.send("clear", staged) for node in living]:
                ray.wait(clearing, num_returns=len(clearing), timeout=10 if patient else 1)
            for node in self._nodes.values():
                node.close()
        finally:
            if self._disconnect:
                ray.shutdown()


def _look_again() -> _Cluster | None:
    """None while the head is slow to answer. If it stays away, Ray ends this process."""
    try:
        return _look_at_cluster()
    except Exception:
        return None


def _look_at_cluster() -> _Cluster:
    # Ray has no public way to ask which nodes are draining. Without one, trials move once it dies.
    state = getattr(ray._private.state, "state", None)
    draining = getattr(state, "get_draining_nodes", dict) if not _is_client() else dict
    return ray.nodes(), set(draining())


def _is_client() -> bool:
    return bool(ray.util.client.ray.is_connected())


def _note_pull(attempt: _Attempt, _: object) -> None:
    attempt.pulled_at = time.monotonic()


def _nothing() -> None:
    pass


def _raise(error: BaseException) -> None:
    raise error
