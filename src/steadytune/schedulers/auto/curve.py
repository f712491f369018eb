"""What `AutoScheduler` remembers of one trial's results, and the forecast that it makes from them.

A loss here is the run's metric, signed so that lower is better.
"""

import enum
import math
from dataclasses import dataclass, field
from typing import NamedTuple

# How far below the best loss so far a curve is taken to level off, as a share of the distance from
# a typical early loss to that best.
_HEADROOM = 0.5


class Level(NamedTuple):
    """How good a result is. Lower is better, and meeting the run's constraints comes first."""

    violation: float
    loss: float
    # Orders equal scores at a rung, which are common with accuracies. Else all would count as best.
    luck: float = 0.0


WORST = Level(math.inf, math.inf)  # stands for NaN, and for no result at all


class Standing(enum.Enum):
    """What has become of a trial at a rung."""

    PROMOTED = enum.auto()
    HELD = enum.auto()
    ENDED = enum.auto()


@dataclass(slots=True)
class Arrival:
    """A trial at a rung."""

    trial: str
    rung: int  # its index
    length: int  # how many results the trial had then, so that a rewind can take this back
    level: Level  # the trial's best until then
    earlier: float  # its best loss after half as much training
    score: Level  # a forecast of `level`, by which the trials at a rung are ranked
    standing: Standing = Standing.PROMOTED


@dataclass(slots=True)
class Curve:
    """One trial's progress. Its size does not grow with the number of results."""

    time: float = 0.0  # of its last result that had the metric
    best_loss: float = math.inf
    violation: float = 0.0  # of the constraints. Only the latest counts, as it does in the results
    has_diverged: bool = False  # at that result
    has_failed: bool = False
    arrivals: list[Arrival] = field(default_factory=list)

    @property
    def best(self) -> Level:
        return Level(self.violation, self.best_loss) if self.best_loss < math.inf else WORST

    @property
    def next_rung(self) -> int:
        return self.arrivals[-1].rung + 1 if self.arrivals else 0

    def level_at(self, rung_time: float, time: float, level: Level) -> Level:
        """Its best at a rung, given a new result at or after that rung.

        A trial that reports seldom has trained beyond the rung, which must not count in its favour.
        """
        if level == WORST:
            return self.best
        loss = min(self.best_loss, level.loss)
        if 0 < self.time < rung_time < time:
            share = math.log(rung_time / self.time) / math.log(time / self.time)
            loss = _between(self.best_loss, loss, share)
        return Level(level.violation, loss)

    def loss_before(self, rung_times: list[float], rung: int, level: Level) -> float:
        """Its best loss at half a rung's time, where it now has `level`."""
        if not self.arrivals:
            return level.loss
        last = self.arrivals[-1]
        doublings = math.log2(rung_times[rung] / rung_times[last.rung])
        return _between(level.loss, last.level.loss, min(1 / doublings, 1))

    def level_near(self, rung: int) -> Level | None:
        """Its best at this rung, or else at the next one that it arrived at."""
        return next((arrival.level for arrival in self.arrivals if arrival.rung >= rung), None)


def _between(start: float, end: float, share: float) -> float:
    if not (math.isfinite(start) and math.isfinite(end)):
        return min(start, end)
    return start + (end - start) * share


def forecast(level: Level, earlier: float, doublings: float, best: float, typical: float) -> Level:
    """The level after training for so many more doublings of time.

    Learning curves are close to power laws: each doubling takes the same share off the distance to
    some floor. The last doubling, from `earlier` to `level`, gives the share. The floor is put a
    little below the run's `best`, so a fall from a very poor start promises no miracle.
    """
    if not level.loss < earlier < math.inf:
        return level
    best = min(best, level.loss)
    spread = (typical - best) if best < typical < math.inf else (earlier - best)
    floor = best - _HEADROOM * spread
    if not -math.inf < floor < level.loss:
        return level
    share = (level.loss - floor) / (earlier - floor)
    return Level(level.violation, floor + (level.loss - floor) * share**doublings)
