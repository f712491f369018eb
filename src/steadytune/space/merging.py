"""Laying a searcher's values over `param_space`, which is never changed."""

import copy
from collections.abc import Mapping
from typing import Any


def is_branch(value: Any) -> bool:
    """Whether a value is a dict of further values, as opposed to a `grid_search`."""
    return isinstance(value, dict) and list(value) != ["grid_search"]


def merged(base: dict[Any, Any], over: Mapping[Any, Any]) -> dict[Any, Any]:
    """`base` with the values of `over`, at any depth."""
    result = copy.copy(base)
    for key, value in over.items():
        is_deeper = is_branch(value) and is_branch(base.get(key))
        result[key] = merged(base[key], value) if is_deeper else value
    return result


def nested(flat: Mapping[Any, Any], like: Mapping[Any, Any]) -> dict[Any, Any]:
    """`{"a/b": 1}` as `{"a": {"b": 1}}`. A key that `like` has, slash and all, is not split."""
    result: dict[Any, Any] = {}
    for key, value in flat.items():
        *path, last = key.split("/") if isinstance(key, str) and key not in like else [key]
        branch = {last: value}
        for part in reversed(path):
            branch = {part: branch}
        result = merged(result, branch)
    return result
