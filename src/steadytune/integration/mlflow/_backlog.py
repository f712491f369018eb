"""What is yet to be sent to MLflow. The driver adds to it, and the sender takes from it.

Results are held in memory up to a limit. Beyond it they are left out, and the sender reads them
from the trial's `result.json`, as it does those that an earlier driver did not send.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from steadytune.checkpoint import Checkpoint
from steadytune.integration.mlflow._runs import Point

MAX_HELD_VALUES = 200_000


@dataclass(frozen=True)
class TrialInfo:
    """What never changes about a trial."""

    key: str  # the value of the tag by which its run is found
    name: str
    folder: str
    stored_points: Callable[[], Iterator[Point]]  # reads its `result.json`


@dataclass(frozen=True)
class Ending:
    """How and when a trial's run is to be closed."""

    status: str
    millis: int  # since the epoch
    uploads: bool = False  # whether the trial's files are to be sent as artifacts
    checkpoint: Checkpoint | None = None


@dataclass
class Update:
    """What is to be sent for one trial."""

    trial_info: TrialInfo
    params: dict[str, str] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)
    has_gaps: bool = False  # whether `result.json` may hold results that are not in `points`
    ending: Ending | None = None

    def extend(self, later: "Update") -> None:
        """Merge a later update for the same trial into this one."""
        self.params = later.params | self.params  # MLflow cannot change a parameter
        self.points += later.points
        self.has_gaps |= later.has_gaps
        self.ending = later.ending


class Backlog:
    """A queue with at most one update for each trial. Either thread may call any method."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self._waiting: OrderedDict[str, Update] = OrderedDict()
        # These have failed and go last, so that a fault of one run does not hold up the others.
        self._failed: OrderedDict[str, Update] = OrderedDict()
        self._taken: Update | None = None  # the one that is being sent
        self._held_values = 0
        self._overflowed: set[str] = set()  # the keys of trials that had results left out

    def unsent(self) -> set[str]:
        """The keys of the trials of which something is not sent yet."""
        with self.changed:
            keys = {*self._waiting, *self._failed}
            if self._taken:
                keys.add(self._taken.trial_info.key)
            return keys

    @property
    def is_empty(self) -> bool:
        with self.changed:
            return not (self._waiting or self._failed or self._taken)

    def add(self, update: Update) -> None:
        """Queue an update, or merge it into the one that waits for the same trial."""
        key = update.trial_info.key
        with self.changed:
            if update.points and self._held_values + _count_values(update) > MAX_HELD_VALUES:
                update.points = []
                update.has_gaps = True
                self._overflowed.add(key)
            # `result.json` lags behind the results, so read it again once the trial has ended.
            if update.ending and key in self._overflowed:
                update.has_gaps = True
                self._overflowed.remove(key)
            self._held_values += _count_values(update)
            earlier = self._waiting.get(key) or self._failed.get(key)
            if earlier:
                earlier.extend(update)
            else:
                self._waiting[key] = update
                self.changed.notify_all()

    def take(self) -> Update | None:
        """The next to send, if there is any. `finish` must follow."""
        with self.changed:
            queue = self._waiting or self._failed
            if queue:
                _, self._taken = queue.popitem(last=False)
            return self._taken

    def finish(self, update: Update, is_sent: bool) -> None:
        """Forget the update that was taken if it is sent, or else queue it for another try."""
        key = update.trial_info.key
        with self.changed:
            self._taken = None
            if is_sent:
                self._held_values -= _count_values(update)
            else:
                later = self._waiting.pop(key, None)
                if later:
                    update.extend(later)
                self._failed[key] = update
            self.changed.notify_all()


def _count_values(update: Update) -> int:
    return sum(len(point.values) for point in update.points)
