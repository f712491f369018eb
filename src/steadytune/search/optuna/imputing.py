"""The scores that stand in for those of a failed trial, so that a search can avoid its config."""

import math
from collections.abc import Mapping


class Imputer:
    """Keeps each trial's "best" or "latest" value of each metric, as `ways` says.

    A metric whose way is "worst", or that the trial never reported, gets NaN, which ranks last.
    """

    def __init__(self, ways: Mapping[str, str], modes: Mapping[str, str]) -> None:
        self._ways = ways
        self._modes = modes
        self._kept: dict[tuple[str, str], float] = {}  # by trial and metric

    def note(self, trial_id: str, scores: Mapping[str, float]) -> None:
        for metric, score in scores.items():
            way = self._ways[metric]
            if way == "worst" or math.isnan(score):
                continue
            key = trial_id, metric
            if way == "best":
                better = min if self._modes[metric] == "min" else max
                score = better(score, self._kept.get(key, score))
            self._kept[key] = score

    def scores(self, trial_id: str) -> list[float]:
        return [self._kept.get((trial_id, metric), math.nan) for metric in self._modes]
