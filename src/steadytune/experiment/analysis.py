"""`Trial.metric_analysis`: running statistics of each numeric metric."""

from collections import deque
from typing import Any

from steadytune.experiment.values import flatten


class Analysis:
    def __init__(self) -> None:
        self.rows = 0
        self._metrics: dict[str, tuple[int, float, float, float, deque[float]]] = {}

    def add(self, result: dict[str, Any]) -> None:
        self.rows += 1
        del result["config"]
        for name, value in flatten(result).items():
            if isinstance(value, (int, float)):
                count, total, low, high, recent = self._metrics.get(
                    name, (0, 0.0, value, value, deque(maxlen=10))
                )
                recent.append(value)
                low, high = (min(low, value), max(high, value)) if low == low else (value, value)
                self._metrics[name] = count + 1, total + value, low, high, recent

    def summary(self) -> dict[str, dict[str, float]]:
        return {
            name: {
                "max": high,
                "min": low,
                "avg": total / count,
                "last": recent[-1],
                "last-5-avg": sum(list(recent)[-5:]) / min(count, 5),
                "last-10-avg": sum(recent) / len(recent),
            }
            for name, (count, total, low, high, recent) in self._metrics.items()
        }
