"""What Ray's errors say about why an attempt ended."""

from ray.exceptions import OutOfMemoryError, RayError

from steadytune.experiment.records import Failure, Fault


def failure_from(error: RayError, node: str, is_draining: bool, has_begun: bool) -> Failure:
    text, name = str(error), f"Its node, {node[:8]},"
    if isinstance(error, OutOfMemoryError):
        return Failure(
            Fault.MEMORY,
            "Ray killed the trial because its node ran out of memory. "
            'Run fewer at once, or declare with_resources(..., {"memory": bytes}).',
            text,
        )
    is_node_lost = "node has died" in text or "node was terminated" in text
    if getattr(error, "preempted", False) or (is_node_lost and is_draining):
        return Failure(Fault.PREEMPTED, f"{name} was preempted.")
    if is_node_lost and not has_begun:
        return Failure(Fault.PREEMPTED, f"{name} was lost before the trial began.")
    if is_node_lost:
        return Failure(Fault.NODE_LOST, f"{name} was lost.", text)
    return Failure(
        Fault.CRASH,
        "The trial's process died: it crashed, exited, or was killed for lack of memory.",
        text,
    )
