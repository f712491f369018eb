"""Makes dicts of the other mappings that a space is written in, such as OmegaConf's."""

from collections.abc import Iterable, Mapping
from typing import Any

from steadytune.experiment.values import MAX_DEPTH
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
        space = _converted(space, ())
    return _plain(space, ())


def _plain(value: Any, place: tuple[Any, ...]) -> Any:
    """`value` with each searched mapping in it as a dict. If it has none, the very same object."""
    if len(place) > MAX_DEPTH or library_of(value) or is_grid(value):
        return value
    is_other = is_omegaconf(value) or (isinstance(value, Mapping) and not isinstance(value, dict))
    if is_other and range_within(value) is not None:
        value = _converted(value, place)
    if type(value) not in (dict, list, tuple):
        return value
    items = value if type(value) is dict else dict(enumerate(value))
    changed = {}
    for key, item in items.items():
        if isinstance(item, int | float | str):
            continue
        new = _plain(item, (*place, key))
        if new is not item:
            changed[key] = new
    if not changed:
        return value
    new_items = items | changed
    return new_items if type(value) is dict else type(value)(new_items.values())


def _converted(value: Any, place: tuple[Any, ...]) -> Any:
    if not is_omegaconf(value):
        return dict(value)
    from steadytune.space import interpolations  # here, since it needs OmegaConf

    return interpolations.as_space(value, place)


def as_points(given: Any) -> list[Mapping[Any, Any]]:
    """Check `points_to_evaluate`, and return it as a list of plain dicts."""
    if given is None:
        return []
    if isinstance(given, Iterable) and not isinstance(given, Mapping | str):
        points = list(given)
        if all(isinstance(point, Mapping) for point in points):
            return [plain_space(point) for point in points]
    raise TypeError(
        f'points_to_evaluate must be a list of dicts, such as [{{"lr": 0.01}}], not {given!r}.'
    )
