"""Room on a Ray cluster. There is room for a trial once Ray has placed an actor for it.

Ray does the placing. The pool keeps as many actors on order as trials could use, but only a few
more than the cluster has room for: those are the demand that its autoscaler sees.

Each actor is a `Slot`, which goes through these states:

    ordered --> idle <--> busy
                 |
                 +------> leaving
"""

import functools
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from steadytune.backends.base import CLEANUP_S
from steadytune.backends.ray.capacity import Capacity
from steadytune.backends.ray.direct_line import DirectLine
from steadytune.backends.ray.failures import cannot_start, is_about_the_node, never_starts
from steadytune.backends.ray.nodes import Node
from steadytune.backends.ray.trial_actor import TrialActor
from steadytune.errors import TuneError, log
from steadytune.experiment.records import Resources

BEYOND_CAPACITY = 2  # how many more actors are ordered than the present nodes can hold
PATIENCE_S = 10.0  # how long trials wait for room before the user is told
_LINGER_S = 2.0  # an idle actor is kept this long, since a paused trial is soon back
_MAX_FAILED_STARTS = 5  # in a row, after which the run stops


@dataclass(eq=False)
class Slot:
    """A trial actor and its resources. This is the grant that `RayPool.take` returns."""

    request: Resources
    actor: Any
    group: Any  # its placement group, if the request has several bundles
    node: Node | None = None  # known once Ray has placed it
    line: DirectLine | None = None  # made at the first call
    calls: int = 0  # the number of the last call to its `exchange`
    is_spent: bool = False  # whether it can run no further attempt
    since: float = 0.0  # when it fell idle, or began to leave


def _actor_options(bundle: dict[str, float]) -> dict[str, Any]:
    """A bundle as options of a Ray actor, of which CPUs, GPUs and memory each have their own."""
    custom = dict(bundle)
    options: dict[str, Any] = {"num_cpus": custom.pop("CPU", 0), "num_gpus": custom.pop("GPU", 0)}
    if "memory" in custom:
        options["memory"] = int(custom.pop("memory"))
    options["resources"] = custom
    return options


def _describe_needs(request: Resources) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in request.total.items())


class RayPool:
    """Implements `Pool`. The controller's calls only take notes, and `tend` acts on them.

    A new actor becomes idle in three steps. `describe` starts a call that asks it where it is.
    `node_of` turns the reply into a `Node`. `prepare_node` gets that ready for trials, and calls
    back with None or an error. `when_done` has a function called on the driver's loop once a call
    to an actor has ended.
    """

    def __init__(
        self,
        actor_arguments: tuple[Any, ...],
        describe: Callable[[Any], Any],
        node_of: Callable[..., Node],
        prepare_node: Callable[[Node, Callable[[Exception | None], None]], None],
        when_done: Callable[[Any, Callable[[Future[Any]], None]], None],
    ) -> None:
        self._actor_arguments = actor_arguments
        self._describe = describe
        self._node_of = node_of
        self._prepare_node = prepare_node
        self._when_done = when_done
        self._actor_class = ray.remote(TrialActor)
        # The arguments of the last call to `want`.
        self._wanted: tuple[Resources, float, Sequence[Resources]] = Resources(), 0, ()
        self._ordered: list[Slot] = []
        self._idle: list[Slot] = []  # the one that fell idle last is at the end
        self._busy: set[Slot] = set()
        self._leaving: dict[Slot, Any] = {}  # each with the call to its `leave`
        self._failed_starts = 0
        self._waiting_since: float | None = None
        self._warned_of: list[Resources] = []
        self.has_grown = False
        self.error: TuneError | None = None
        self.capacity = Capacity([])  # of the nodes that take work
        self.closed_nodes: set[str] = set()  # dead or draining

    def problem(self, request: Resources) -> str | None:
        return None  # a node that fits may yet join

    def ceiling(self, request: Resources) -> tuple[float, str]:
        needs = _describe_needs(request)
        reason = (
            f"each holds {needs}, and the cluster's present nodes have room for no more. "
            "More start if nodes join; or ask for less in with_resources."
        )
        return self.capacity.fits(request), reason

    def total(self, name: str) -> float:
        return self.capacity.total(name)

    def is_out_of_reach(self, request: Resources) -> bool:
        return not self.capacity.fits(request) and not self.has_room(request)

    def want(self, request: Resources, count: float, aside: Sequence[Resources] = ()) -> None:
        self._wanted = request, count, aside

    def _find_idle(self, request: Resources) -> Slot | None:
        for slot in reversed(self._idle):
            if self._suits(slot, request):
                return slot
        return None

    def _suits(self, slot: Slot, request: Resources) -> bool:
        is_closed = slot.node is not None and slot.node.id in self.closed_nodes
        return slot.request == request and not slot.is_spent and not is_closed

    def has_room(self, request: Resources) -> bool:
        return self._find_idle(request) is not None

    def take(self, request: Resources) -> Slot:
        slot = self._find_idle(request)
        assert slot is not None
        self._idle.remove(slot)
        self._busy.add(slot)
        return slot

    def give_back(self, grant: Slot) -> None:
        self._busy.remove(grant)
        self._idle.append(grant)
        grant.since = time.monotonic()

    def tend(self) -> None:
        """Order the actors that are wanted, and end those that are not."""
        request, count, out_of_reach = self._wanted
        if not (count or out_of_reach or self._idle or self._ordered or self._leaving):
            self._waiting_since = None
            return
        now = time.monotonic()
        overdue = [slot for slot in self._leaving if now - slot.since > CLEANUP_S]
        for slot in overdue:
            self._finish_leaving(slot)
        self._retire_idle(request, count, now)
        self._adjust_orders(request, count, out_of_reach)
        if out_of_reach:
            self._note_waiting(out_of_reach[0], now)
        elif count and not self._busy and not self._idle:
            self._note_waiting(request, now)
        else:
            self._waiting_since = None

    def _retire_idle(self, request: Resources, count: float, now: float) -> None:
        """Keep `count` idle actors for `request`. Retire the others, at once or after a while."""
        needed = count
        for slot in list(reversed(self._idle)):
            if needed > 0 and self._suits(slot, request):
                needed -= 1  # it stays, however long its trial takes to come
                continue
            is_in_the_way = count and slot.request != request
            is_unusable = not self._suits(slot, slot.request)
            if is_in_the_way or is_unusable or now - slot.since > _LINGER_S:
                self._idle.remove(slot)
                self._retire(slot)

    def _adjust_orders(
        self, request: Resources, count: float, out_of_reach: Sequence[Resources]
    ) -> None:
        """Have actors on order for `count` trials, and one for each request that is out of reach.

        That one shows the autoscaler which kind of node is missing.
        """
        room = self.capacity.fits(request) - len(self._busy) - len(self._idle)
        missing = count - len(self._idle)
        target = math.ceil(min(missing, max(room, 0) + BEYOND_CAPACITY))

        # An order that there is room for may be almost up. It is kept, to linger like the idle.
        least = 1 if request in out_of_reach else 0
        ordered = [slot for slot in self._ordered if slot.request == request]
        kept = ordered[: max(target, room, least)]
        for slot in list(self._ordered):
            is_wanted = slot in kept if slot.request == request else slot.request in out_of_reach
            if not is_wanted:
                self._ordered.remove(slot)
                self._end(slot)

        for _ in range(target - len(kept)):
            self._order(request)
        for other in out_of_reach:
            if all(slot.request != other for slot in self._ordered):
                self._order(other)

    def _order(self, request: Resources) -> None:
        """Ask Ray for an actor that holds the first bundle of `request`."""
        own_bundle = request.bundles[0]
        options = _actor_options(own_bundle)
        group = None
        if len(request.bundles) > 1:
            bundles = [bundle for bundle in request.bundles if bundle]
            group = ray.util.placement_group(bundles, request.strategy)
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(
                group,
                placement_group_bundle_index=0 if own_bundle else -1,  # -1 stands for any
                # The trial's own tasks and actors then run in its other bundles.
                placement_group_capture_child_tasks=True,
            )
        # Each report is a call, and telling the dashboard of every one would slow them down.
        options |= {"max_restarts": 0, "enable_task_events": False}
        actor = self._actor_class.options(**options).remote(*self._actor_arguments)
        slot = Slot(request, actor, group)
        self._ordered.append(slot)
        self._when_done(self._describe(actor), functools.partial(self._on_placed, slot))

    def _on_placed(self, slot: Slot, description: Future[Any]) -> None:
        """An ordered actor has said where it is, or has failed to start."""
        if slot not in self._ordered:  # the order was withdrawn meanwhile
            return
        try:
            node_id, is_shared, scratch = description.result()
            slot.node = self._node_of(node_id, is_shared, scratch)
        except RayError as error:
            if not is_about_the_node(error):
                self._failed_starts += 1
            is_hopeless = never_starts(error) or self._failed_starts >= _MAX_FAILED_STARTS
            self._finish_order(slot, cannot_start(error) if is_hopeless else error)
        else:
            self._prepare_node(slot.node, functools.partial(self._finish_order, slot))

    def _finish_order(self, slot: Slot, error: Exception | None) -> None:
        """Make an ordered actor idle, or end it after an error. A `TuneError` stops the run."""
        if slot not in self._ordered:
            return
        self._ordered.remove(slot)
        if error is None:
            self._failed_starts = 0
            slot.since = time.monotonic()
            self._idle.append(slot)
            self.has_grown = True
        else:
            self._end(slot)
            if isinstance(error, TuneError):
                self.error = self.error or error

    def _note_waiting(self, request: Resources, now: float) -> None:
        """After a long wait for room, tell the user why, once for each request."""
        self._waiting_since = self._waiting_since or now
        if now - self._waiting_since <= PATIENCE_S:
            return
        self._waiting_since = now
        if request in self._warned_of:
            return
        free = ray.available_resources()
        fits = self.capacity.fits(request)
        is_free = all(free.get(name, 0) >= need for name, need in request.total.items())
        if fits and is_free:  # the actor is only slow to start
            return
        self._warned_of.append(request)
        needs = _describe_needs(request)
        if len(request.bundles) > 1:
            needs += f" in {len(request.bundles)} bundles ({request.strategy})"
        log.warning(
            "Waiting for the cluster to have room for a trial, which needs %s. %s "
            "Trials start as soon as there is room; or ask for less in with_resources.",
            needs,
            "Other work holds it." if fits else "Its present nodes cannot hold that.",
        )

    def _retire(self, slot: Slot) -> None:
        """Let an actor clean up and exit."""
        self._leaving[slot] = slot.actor.leave.remote()
        slot.since = time.monotonic()
        self._when_done(self._leaving[slot], functools.partial(self._finish_leaving, slot))

    def _finish_leaving(self, slot: Slot, _: object = None) -> None:
        if self._leaving.pop(slot, None):
            self._end(slot)

    def _end(self, slot: Slot) -> None:
        """Kill an actor, and free its resources."""
        ray.kill(slot.actor)
        if slot.line:
            slot.line.close()
        if slot.group:
            ray.util.remove_placement_group(slot.group)
            slot.group = None

    def close(self, cleanup_s: float) -> None:
        """End every actor. Those that are idle or leaving first get `cleanup_s` to clean up."""
        for slot in self._ordered:
            self._end(slot)
        try:
            if cleanup_s:
                for slot in self._idle:
                    self._retire(slot)
                calls = list(self._leaving.values())
                if calls:
                    ray.wait(calls, num_returns=len(calls), timeout=cleanup_s)
        finally:
            for slot in (*self._idle, *self._busy, *self._leaving):
                self._end(slot)
