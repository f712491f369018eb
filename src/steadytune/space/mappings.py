"""Makes dicts of the other mappings that a space is written in, such as OmegaConf's."""

import sys
from collections.abc import Mapping
from typing import Any

from steadytune.experiment.values import MAX_DEPTH
from steadytune.space.compiler import join, keyed_items
from steadytune.space.foreign_ranges import library_of
from steadytune.space.unreached_ranges import is_grid, is_omegaconf, range_within


def plain_space(space: Any) -> Any:
    """A mapping as a dict, and so each within it that holds a range. Constants keep their types."""
    if library := library_of(space):
        raise TypeError(
            f"A space of {library}'s cannot be searched. Write it as a dict of steadytune's "
            'ranges, such as {"lr": loguniform(1e-4, 1e-1)}.'
        )
    if isinstance(space, Mapping) and not isinstance(space, dict):
        space = _converted(space, "")
    return _plain(space, "", 0)


def _plain(value: Any, name: str, depth: int) -> Any:
    """`value` with each searched mapping in it as a dict. If it has none, the very same object."""
    if depth > MAX_DEPTH or library_of(value) or is_grid(value):
        return value
    is_other = is_omegaconf(value) or (isinstance(value, Mapping) and not isinstance(value, dict))
    if is_other and range_within(value) is not None:
        value = _converted(value, name)
    if type(value) not in (dict, list, tuple):
        return value
    items = value if type(value) is dict else dict(enumerate(value))
    changed = {}
    for key, item in items.items():
        if isinstance(item, int | float | str):
            continue
        new = _plain(item, join(name, key), depth + 1)
        if new is not item:
            changed[key] = new
    if not changed:
        return value
    new_items = items | changed
    return new_items if type(value) is dict else type(value)(new_items.values())


def _converted(value: Any, name: str) -> Any:
    if not is_omegaconf(value):
        return dict(value)
    omegaconf = sys.modules["omegaconf"].OmegaConf
    resolved = omegaconf.to_container(value, resolve=True)
    _check_interpolations(omegaconf.to_container(value), resolved, name)
    return resolved


def _check_interpolations(written: Any, resolved: Any, name: str) -> None:
    """Refuse an OmegaConf interpolation that refers to a searched value.

    It is resolved before anything is drawn, so it would become a second range with draws of its
    own.
    """
    if isinstance(written, dict | list):
        for key, item in keyed_items(written):
            _check_interpolations(item, resolved[key], join(name, key))
    elif isinstance(written, str) and "${" in written:
        is_in_text = isinstance(resolved, str) and "{'grid_search':" in resolved
        # A resolver, as in "${uniform:0,1}", makes a range of its own.
        is_copied = ":" not in written and range_within(resolved) is not None
        if is_in_text or is_copied:
            raise ValueError(
                f"{name!r} is {written!r}, which refers to a searched value before that is known. "
                "Leave it out and compute it in the trainable, or put a sample_from in its place "
                "after OmegaConf.to_container()."
            )
