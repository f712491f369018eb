"""Asks Ray which nodes the cluster has, and which of them are about to go."""

from typing import Any, NamedTuple

import ray


class Survey(NamedTuple):
    """The cluster at one moment."""

    nodes: list[dict[str, Any]]  # as `ray.nodes` gives them, the dead ones too
    draining: set[str]  # the ids of those that have announced their end


def survey_cluster() -> Survey:
    """Ask the head node, and wait for its answer."""
    return Survey(ray.nodes(), _draining_nodes())


def try_survey_cluster() -> Survey | None:
    """None while the head is slow to answer. If it stays away, Ray ends this process."""
    try:
        return survey_cluster()
    except Exception:
        return None


def _draining_nodes() -> set[str]:
    """Ray has no public way to ask this. Without an answer, trials move once their node dies."""
    state: Any = getattr(ray._private.state, "state", None)
    if ray.util.client.ray.is_connected() or not hasattr(state, "get_draining_nodes"):
        return set()
    return set(state.get_draining_nodes())
