"""The trials that have reached one of `AutoScheduler`'s rungs, and how many of them may go on."""

import math
from typing import NamedTuple

from sortedcontainers import SortedList

from steadytune.schedulers.auto.curve import WORST, Arrival, Level, Standing

_FIRST_RUNG = 1 / 50  # of a whole training
_RUNGS = 5  # each at twice the time of the one before
_KEEP = 0.5  # the share of a rung's trials that go on
_KEEP_AT_FIRST = 0.6  # the first rung knows least, as it has no gain to go by
_LUCK = 2.0  # how many standard deviations a place may be outside the quota, and still be kept


class Place(NamedTuple):
    """Where a score stands at a rung, counting the trial that has it."""

    rank: int  # 1 is the best
    total: int
    promoted: int  # how many others have gone on
    keep: float

    @property
    def quota(self) -> float:
        return self.keep * self.total + 1e-9  # so that 0.6 of 5 is not just short of 3

    @property
    def is_within_quota(self) -> bool:
        """Whether it is among the best, and the rung has a promotion to give.

        Without the second condition, a search that keeps improving would promote nearly all trials.
        But the very best never wait for that, as they are what the search is for.
        """
        has_promotion = self.promoted + 1 <= self.quota or self.rank <= max(1, self.quota / 4)
        return self.rank <= self.quota and has_promotion

    @property
    def is_among_best(self) -> bool:
        return self.rank <= math.ceil(self.keep * self.total)

    @property
    def is_out_of_reach(self) -> bool:
        """Whether later trials are unlikely ever to lift it into the quota."""
        deviation = math.sqrt(self.total * self.keep * (1 - self.keep))
        return self.rank > self.quota + _LUCK * deviation + 1

    def __str__(self) -> str:
        return f"place {self.rank} of {self.total}"


class Rung:
    """The scores of all arrivals at a rung, and the trials that are held there."""

    def __init__(self, time: float, keep: float) -> None:
        self.time = time
        self.keep = keep
        self.scores = SortedList()  # each a `Level`, best first
        self.held = SortedList()  # each score with its trial, best first
        self._promoted = 0

    @property
    def typical_loss(self) -> float:
        """The median of the losses that are numbers."""
        numbers = self.scores.bisect_left(WORST)
        return self.scores[numbers // 2].loss if numbers else math.inf

    def place(self, score: Level, is_new: bool = False) -> Place:
        """The place of a held trial's score, or of one that is about to be added."""
        rank = self.scores.bisect_left(score) + 1
        return Place(rank, len(self.scores) + is_new, self._promoted, self.keep)

    def add(self, arrival: Arrival) -> None:
        self.scores.add(arrival.score)
        self._promoted += arrival.standing is Standing.PROMOTED

    def remove(self, arrival: Arrival) -> None:
        self.change(arrival, Standing.ENDED)
        self.scores.remove(arrival.score)

    def change(self, arrival: Arrival, standing: Standing) -> None:
        if arrival.standing is Standing.HELD:
            self.held.remove((arrival.score, arrival.trial))
        if standing is Standing.HELD:
            self.held.add((arrival.score, arrival.trial))
        self._promoted -= arrival.standing is Standing.PROMOTED
        self._promoted += standing is Standing.PROMOTED
        arrival.standing = standing


def make_rungs(max_t: float, is_whole: bool) -> list[Rung]:
    """The rungs below `max_t`. If `is_whole`, time is a count, and the rungs are rounded."""
    times = [max_t * _FIRST_RUNG * 2**index for index in range(_RUNGS)]
    if is_whole:
        times = sorted({max(1, round(time)) for time in times})
    return [
        Rung(time, _KEEP if index else _KEEP_AT_FIRST)
        for index, time in enumerate(times)
        if time < max_t
    ]
