"""The trainable of a sweep: a command whose metrics may have dots in their names."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from steadytune.compat.wandb_bridge.command import WandbCommand
from steadytune.worker import session as sessions


class SweepCommand(WandbCommand):
    """Gives each result the flat key "val.loss" if it has that metric as {"val": {"loss": ...}}."""

    _is_sweep = True

    def __init__(self, args: Sequence[str], *, objectives: Sequence[str], **options: Any) -> None:
        super().__init__(args, objectives=objectives, **options)
        self._dotted = [name for name in objectives if "." in name]

    def __call__(self, config: Mapping[Any, Any]) -> None:
        if self._dotted and (session := sessions.current):
            report = functools.partial(_report_flat, session.report, self._dotted)
            session.report = report  # type: ignore[method-assign]
        super().__call__(config)


def _report_flat(
    report: Callable[..., None], names: Sequence[str], metrics: Any, *rest: Any, **options: Any
) -> None:
    found = {name: value for name in names if (value := _look_up(metrics, name)) is not None}
    report({**metrics, **found} if found else metrics, *rest, **options)


def _look_up(metrics: Any, name: str) -> Any:
    """Each dot is part of a key, or else reaches into a dict. A whole key wins."""
    if not isinstance(metrics, Mapping):
        return None
    if name in metrics:
        return metrics[name]
    for key, inner in metrics.items():
        if name.startswith(f"{key}."):
            value = _look_up(inner, name.removeprefix(f"{key}."))
            if value is not None:
                return value
    return None
