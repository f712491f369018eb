"""`points_to_evaluate` for a define-by-run space, whose keys are known only as it runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from steadytune.errors import did_you_mean, log
from steadytune.experiment.values import describe, flatten
from steadytune.space.matching import is_same, value_key
from steadytune.space.merging import merged, nested


class DefinedPoints:
    """The points that are still to be tried. A trial's notes say which one it was made for."""

    def __init__(self, points: Sequence[Mapping[Any, Any]]) -> None:
        # The flattened points that are left, by their position in `points_to_evaluate`.
        self._left = {index: flatten(point) for index, point in enumerate(points) if point}
        self._by_key: dict[str, list[int]] = {}  # those positions, by the point's `value_key`
        for index, point in self._left.items():
            self._by_key.setdefault(value_key(point), []).append(index)

    def __len__(self) -> int:
        return len(self._left)

    def first(self) -> tuple[int, dict[str, Any]] | None:
        """The next point's position in `points_to_evaluate`, and its values by flat name."""
        return next(iter(self._left.items()), None)

    def strike(self, key: str) -> None:
        """Strike off the point with this `value_key`, because a trial was made for it."""
        if indices := self._by_key.get(key):
            del self._left[indices.pop(0)]


def with_point(
    config: dict[Any, Any], asked: Mapping[str, Any], index: int, point: Mapping[str, Any]
) -> dict[Any, Any]:
    """`config` with those values of a point that the function did not ask Optuna for."""
    flat = flatten(config)
    label = f"points_to_evaluate[{index}]"
    given = {}
    for name, value in point.items():
        if name in asked:
            continue
        if name not in flat:
            log.warning(
                "%s sets %r, which the space does not have for that point, so it is left out.%s",
                label,
                name,
                did_you_mean(name, flat),
            )
        elif not is_same(flat[name], value):
            given[name] = value
            log.warning(
                "%s sets %r to %s, where the space gives %s. It is used as it is.",
                label,
                name,
                describe(value),
                describe(flat[name]),
            )
    return merged(config, nested(given, config))
