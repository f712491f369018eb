"""What Ray's errors say about why an attempt ended, or an actor did not start."""

from ray.exceptions import (
    ActorUnavailableError,
    ActorUnschedulableError,
    OutOfMemoryError,
    RayError,
    RuntimeEnvSetupError,
)

from steadytune.errors import TuneError
from steadytune.experiment.records import Failure, Fault


def _is_node_lost(error: RayError) -> bool:
    return "node has died" in str(error) or "node was terminated" in str(error)


def is_about_the_node(error: RayError) -> bool:
    """Whether an actor failed to start because its node is going, so that another may do."""
    is_out_of_reach = isinstance(error, ActorUnavailableError | ActorUnschedulableError)
    return is_out_of_reach or getattr(error, "preempted", False) or _is_node_lost(error)


def never_starts(error: RayError) -> bool:
    """Whether an actor failed to start for a cause that would meet the next one too."""
    is_own_fault = getattr(error, "actor_init_failed", False) or "ModuleNotFound" in str(error)
    return is_own_fault or isinstance(error, RuntimeEnvSetupError)


def cannot_start(error: RayError) -> TuneError:
    """The error that stops a run whose actors cannot start."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    cause = next((line for line in reversed(lines) if "Error" in line), lines[0])
    return TuneError(
        f"A trial's process cannot start on the cluster ({cause[:300]}). Install the same "
        "steadytune on every node, or send it along with ray.init(runtime_env=...)."
    )


def failure_from(error: RayError, node: str, is_draining: bool, has_begun: bool) -> Failure:
    """The failure of an attempt whose actor has died on the node with the id `node`.

    `is_draining` says that the node had announced its end, and `has_begun` that the actor had
    replied at least once in this attempt.
    """
    failure = _classify(error, node, is_draining, has_begun)
    # The trial's error.txt shows only the traceback, so that must begin with the summary too.
    return Failure(failure.fault, failure.summary, f"{failure.summary}\nRay says: {error}\n")


def _classify(error: RayError, node: str, is_draining: bool, has_begun: bool) -> Failure:
    """Choose the fault and its summary. Ray tells most causes only in its error's text."""
    name = f"Its node, {node[:8]},"
    if isinstance(error, OutOfMemoryError):
        return Failure(
            Fault.MEMORY,
            "Ray killed the trial because its node ran out of memory. "
            'Run fewer at once, or declare with_resources(..., {"memory": bytes}).',
        )
    is_node_lost = _is_node_lost(error)
    if getattr(error, "preempted", False) or (is_node_lost and is_draining):
        return Failure(Fault.PREEMPTED, f"{name} was preempted.")
    if is_node_lost and "received SIGTERM" in str(error):
        return Failure(Fault.PREEMPTED, f"{name} was stopped by SIGTERM.")
    if is_node_lost and not has_begun:
        return Failure(Fault.PREEMPTED, f"{name} was lost before the trial began.")
    if is_node_lost:
        return Failure(Fault.NODE_LOST, f"{name} was lost.")
    if "receives a SIGTERM" in str(error):  # an actor treats every stop signal as SIGTERM
        return Failure(Fault.SIGNALLED, "The trial's process was ended by a signal.")
    return Failure(
        Fault.CRASH,
        "The trial's process died: it crashed, exited, or was killed for lack of memory.",
    )
