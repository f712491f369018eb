"""Room on a Ray cluster, which is an actor that Ray has already placed.

Ray does the placing. The pool keeps as many actors on order as trials could use, but only a few
more than the cluster has room for: those are the demand that its autoscaler sees.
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
from steadytune.backends.ray.failures import cannot_start, is_about_the_node, never_starts
from steadytune.backends.ray.nodes import Node
from steadytune.backends.ray.trial_actor import TrialActor
from steadytune.errors import TuneError, log
from steadytune.experiment.records import Resources

BEYOND_CAPACITY = 2
PATIENCE_S = 10.0  # before the user is told what is awaited
_LINGER_S = 2.0  # an idle actor is kept this long, since a paused trial is soon back
_MAX_FAILED_STARTS = 5


@dataclass(eq=False)
class Slot:
    """An actor, and a grant once it has its node."""

    request: Resources
    actor: Any
    group: Any
    node: Node | None = None
    calls: int = 0
    is_spent: bool = False
    since: float = 0.0  # when it fell idle, or began to leave


def _options(bundle: dict[str, float]) -> dict[str, Any]:
    custom = dict(bundle)
    options = {"num_cpus": custom.pop("CPU", 0), "num_gpus": custom.pop("GPU", 0)}
    memory = {"memory": int(custom.pop("memory"))} if "memory" in custom else {}
    return {**options, **memory, "resources": custom}


class RayPool:
    """Implements `Pool`, whose calls only take notes. `tend` acts on them."""

    def __init__(
        self,
        actor_arguments: tuple[Any, ...],
        describe: Callable[[Any], Any],
        node_of: Callable[..., Node],
        greet: Callable[[Node, Callable[[Exception | None], None]], None],
        on_loop: Callable[[Any, Callable[[Future[Any]], None]], None],
    ) -> None:
        self._arguments = actor_arguments
        self._describe = describe
        self._node_of = node_of
        self._greet = greet
        self._on_loop = on_loop
        self._actor_class = ray.remote(TrialActor)
        self._wanted: tuple[Resources, float, Sequence[Resources]] = Resources(), 0, ()
        self._ordered: list[Slot] = []
        self._idle: list[Slot] = []
        self._busy: set[Slot] = set()
        self._leaving: dict[Slot, Any] = {}  # with the call that it was told to leave by
        self._failed_starts = 0
        self._waiting_since: float | None = None
        self._told: list[Resources] = []
        self.has_grown = False
        self.error: TuneError | None = None
        self.capacity = Capacity([])  # of the nodes that take work
        self.closed_nodes: set[str] = set()  # dead or draining

    def problem(self, request: Resources) -> str | None:
        return None  # a node that fits may yet join

    def ceiling(self, request: Resources) -> tuple[float, str]:
        needs = ", ".join(f"{amount:g} {name}" for name, amount in request.total.items())
        reason = (
            f"each holds {needs}, and the cluster's present nodes have room for no more. "
            "More start if nodes join; or ask for less in with_resources."
        )
        return self.capacity.fits(request), reason

    def is_out_of_reach(self, request: Resources) -> bool:
        return not self.capacity.fits(request) and not self.has_room(request)

    def want(self, request: Resources, count: float, aside: Sequence[Resources] = ()) -> None:
        self._wanted = request, count, aside

    def _ready(self, request: Resources) -> Slot | None:
        return next((slot for slot in reversed(self._idle) if self._suits(slot, request)), None)

    def _suits(self, slot: Slot, request: Resources) -> bool:
        is_closed = slot.node is not None and slot.node.id in self.closed_nodes
        return slot.request == request and not slot.is_spent and not is_closed

    def has_room(self, request: Resources) -> bool:
        return self._ready(request) is not None

    def take(self, request: Resources) -> Slot:
        slot = self._ready(request)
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
        request, count, aside = self._wanted
        if not (count or aside or self._idle or self._ordered or self._leaving):
            self._waiting_since = None
            return
        now = time.monotonic()
        for slot in [slot for slot in self._leaving if now - slot.since > CLEANUP_S]:
            self._has_left(slot)
        self._retire_idle(request, count, now)
        room = self.capacity.fits(request) - len(self._busy) - len(self._idle)
        target = math.ceil(min(count - len(self._idle), max(room, 0) + BEYOND_CAPACITY))
        ordered = [slot for slot in self._ordered if slot.request == request]
        # One that there is room for may be almost up, and is left to linger like the idle.
        kept = ordered[: max(target, room, request in aside)]
        for slot in list(self._ordered):
            if slot not in kept and (slot.request == request or slot.request not in aside):
                self._ordered.remove(slot)
                self._end(slot)
        for _ in range(len(kept), target):
            self._order(request)
        for other in aside:
            if all(slot.request != other for slot in self._ordered):
                self._order(other)
        is_starved = count and not self._busy and not self._idle
        self._tell_of_waiting(aside[0] if aside else request if is_starved else None, now)

    def _retire_idle(self, request: Resources, count: float, now: float) -> None:
        needed = count
        for slot in self._idle[::-1]:
            if needed > 0 and self._suits(slot, request):
                needed -= 1  # however long its trial takes to come
                continue
            is_in_the_way = count and slot.request != request
            if is_in_the_way or not self._suits(slot, slot.request) or now - slot.since > _LINGER_S:
                self._idle.remove(slot)
                self._retire(slot)

    def _order(self, request: Resources) -> None:
        options = _options(request.bundles[0])
        group = None
        if len(request.bundles) > 1:
            group = ray.util.placement_group([b for b in request.bundles if b], request.strategy)
            # The trial's own tasks and actors then run in its other bundles.
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(
                group, 0 if request.bundles[0] else -1, placement_group_capture_child_tasks=True
            )
        # Each report is a call, and telling the dashboard of every one would slow them down.
        options |= {"max_restarts": 0, "enable_task_events": False}
        actor = self._actor_class.options(**options).remote(*self._arguments)
        self._ordered.append(slot := Slot(request, actor, group))
        self._on_loop(self._describe(actor), functools.partial(self._placed, slot))

    def _placed(self, slot: Slot, described: Future[Any]) -> None:
        if slot not in self._ordered:
            return
        try:
            slot.node = self._node_of(*described.result())
        except RayError as error:
            self._failed_starts += not is_about_the_node(error)
            is_hopeless = never_starts(error) or self._failed_starts >= _MAX_FAILED_STARTS
            self._greeted(slot, cannot_start(error) if is_hopeless else error)
        else:
            self._greet(slot.node, functools.partial(self._greeted, slot))

    def _greeted(self, slot: Slot, error: Exception | None) -> None:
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

    def _tell_of_waiting(self, request: Resources | None, now: float) -> None:
        self._waiting_since = (self._waiting_since or now) if request else None
        if request and self._waiting_since and now - self._waiting_since > PATIENCE_S:
            self._waiting_since = now
            if request in self._told:
                return
            free = ray.available_resources()
            fits = self.capacity.fits(request)
            if not fits or any(free.get(name, 0) < need for name, need in request.total.items()):
                self._told.append(request)
                needs = ", ".join(f"{amount:g} {name}" for name, amount in request.total.items())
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
        self._on_loop(self._leaving[slot], functools.partial(self._has_left, slot))

    def _has_left(self, slot: Slot, _: object = None) -> None:
        if self._leaving.pop(slot, None):
            self._end(slot)

    def _end(self, slot: Slot) -> None:
        ray.kill(slot.actor)
        if slot.group:
            ray.util.remove_placement_group(slot.group)
            slot.group = None

    def close(self, patience_s: float) -> None:
        for slot in self._ordered:
            self._end(slot)
        try:
            for slot in self._idle if patience_s else ():
                self._retire(slot)
            if self._leaving and patience_s:
                waited_for = list(self._leaving.values())
                ray.wait(waited_for, num_returns=len(waited_for), timeout=patience_s)
        finally:
            for slot in (*self._idle, *self._busy, *self._leaving):
                self._end(slot)
