"""Room on a Ray cluster, which is an actor that Ray has already placed.

Ray does the placing. The pool keeps as many actors on order as trials could use, but only a few
more than the cluster has room for: those are the demand that its autoscaler sees.
"""

import contextlib
import functools
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, RayError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from steadytune.backends.ray_actors import TrialActor
from steadytune.backends.ray_failures import is_about_the_node
from steadytune.backends.ray_nodes import Node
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
    idle_since: float = field(default_factory=time.monotonic)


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
        on_loop: Callable[[Any, Callable[[Future[Any]], None]], None],
    ) -> None:
        self._arguments, self._describe = actor_arguments, describe
        self._node_of, self._on_loop = node_of, on_loop
        self._actor_class = ray.remote(TrialActor)
        self._wanted: tuple[Resources, float] = Resources(), 0
        self._ordered: list[Slot] = []
        self._idle: list[Slot] = []
        self._busy: set[Slot] = set()
        self._leaving: list[tuple[Slot, Any]] = []
        self._failed_starts = 0
        self._waiting_since: float | None = None
        self._told: list[Resources] = []
        self.has_grown = False
        self.capacity: list[dict[str, float]] = []  # of each node that takes work
        self.closed_nodes: set[str] = set()  # dead or draining

    def problem(self, request: Resources) -> str | None:
        return None  # a node that fits may yet join

    def want(self, request: Resources, count: float) -> None:
        self._wanted = request, count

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
        grant.idle_since = time.monotonic()

    def tend(self) -> None:
        """Order the actors that are wanted, and end those that are not."""
        request, count = self._wanted
        if not (count or self._idle or self._ordered or self._waiting_since):
            return
        now = time.monotonic()
        for slot in list(self._idle):
            is_in_the_way = count and slot.request != request
            is_useless = not self._suits(slot, slot.request) or now - slot.idle_since > _LINGER_S
            if is_in_the_way or is_useless:
                self._idle.remove(slot)
                self._retire(slot)
        room = self._fits(request) - len(self._busy) - len(self._idle)
        target = min(count - len(self._idle), max(room, 0) + BEYOND_CAPACITY)
        for slot in self._ordered[::-1]:
            # One that there is room for may be almost up, and is left to linger like the idle.
            is_spare = len(self._ordered) > max(target, min(room, len(self._ordered)))
            if slot.request != request or is_spare:
                self._ordered.remove(slot)
                self._end(slot)
        while len(self._ordered) < target:
            self._order(request)
        self._tell_of_waiting(request, bool(count and not self._busy and not self._idle), now)

    def _fits(self, request: Resources) -> int:
        """About how many such trials the whole cluster could hold."""
        places = self.capacity
        if len(request.bundles) > 1 and request.strategy != "STRICT_PACK":
            places = [{name: sum(node.get(name, 0) for node in places) for name in request.total}]
        total = request.total.items()
        return sum(
            min(math.floor(node.get(name, 0) / amount + 1e-6) for name, amount in total)
            for node in places
        )

    def _order(self, request: Resources) -> None:
        options, group = _options(request.bundles[0]), None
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
        """Its actor has answered, or after that its node's courier."""
        if slot not in self._ordered:
            return
        try:
            if slot.node:
                with contextlib.suppress(ActorUnavailableError):  # it was up, and is restarting
                    described.result()
            else:
                slot.node = self._node_of(*described.result())
                if not slot.node.is_shared:
                    # No actor can start on a node once it drains, so its courier must be up first.
                    greeting = slot.node.send("delete", [])
                    self._on_loop(greeting, functools.partial(self._placed, slot))
                    return
        except RayError as error:
            self._ordered.remove(slot)
            self._end(slot)
            self._failed_starts += not is_about_the_node(error)
            is_certain = isinstance(error, RuntimeEnvSetupError) or "ModuleNotFound" in str(error)
            if is_certain or self._failed_starts >= _MAX_FAILED_STARTS:
                raise _cannot_start(error) from error
        else:
            self._ordered.remove(slot)
            self._failed_starts, slot.idle_since = 0, time.monotonic()
            self._idle.append(slot)
            self.has_grown = True

    def _tell_of_waiting(self, request: Resources, is_waiting: bool, now: float) -> None:
        self._waiting_since = (self._waiting_since or now) if is_waiting else None
        if self._waiting_since and now - self._waiting_since > PATIENCE_S:
            self._waiting_since = now
            free = ray.available_resources()
            lacking = [name for name, amount in request.total.items() if free.get(name, 0) < amount]
            if request not in self._told and (lacking or not self._fits(request)):
                self._told.append(request)
                log.warning(
                    "Waiting for the cluster to have room for a trial, which needs %s. %s "
                    "Trials start as soon as there is room; or ask for less in with_resources.",
                    ", ".join(f"{amount:g} {name}" for name, amount in request.total.items()),
                    "Other work holds it." if self._fits(request) else "No node has that yet.",
                )

    def _retire(self, slot: Slot) -> None:
        """Let an actor clean up and exit."""
        left = slot.actor.leave.remote()
        self._leaving.append((slot, left))

        def has_left(_: Future[Any]) -> None:
            self._leaving.remove((slot, left))
            self._end(slot)

        self._on_loop(left, has_left)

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
                waited_for = [left for _, left in self._leaving]
                ray.wait(waited_for, num_returns=len(waited_for), timeout=patience_s)
        finally:
            for slot in (*self._idle, *self._busy, *(slot for slot, _ in self._leaving)):
                self._end(slot)


def _cannot_start(error: RayError) -> TuneError:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    cause = next((line for line in reversed(lines) if "Error" in line), lines[0])
    return TuneError(
        f"A trial's process cannot start on the cluster ({cause[:300]}). Install the same "
        "steadytune on every node, or send it along with ray.init(runtime_env=...)."
    )
