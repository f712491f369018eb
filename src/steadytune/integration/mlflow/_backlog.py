"""What MLflow has yet to hear of each trial. The driver adds to it, and the sender takes from it.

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
class Subject:
    """What never changes about a trial."""

    key: str
    name: str
    folder: str
    stored_points: Callable[[], Iterator[Point]]


@dataclass(frozen=True)
class Ending:
    """How and when a trial's run is to be closed."""

    status: str
    millis: int
    uploads: bool = False
    checkpoint: Checkpoint | None = None


@dataclass
class News:
    """What is to be sent for one trial."""

    subject: Subject
    params: dict[str, str] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)
    has_gaps: bool = False  # whether `result.json` may hold results that are not in `points`
    ending: Ending | None = None

    def extend(self, later: "News") -> None:
        self.params = later.params | self.params  # MLflow cannot change a parameter
        self.points += later.points
        self.has_gaps |= later.has_gaps
        self.ending = later.ending


class Backlog:
    """A queue with at most one entry for each trial. Either thread may call any method."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self._waiting: OrderedDict[str, News] = OrderedDict()
        # These have failed and go last, so that a fault of one run does not hold up the others.
        self._failed: OrderedDict[str, News] = OrderedDict()
        self._taken: News | None = None
        self._held_values = 0
        self._overflowed: set[str] = set()

    def unsent(self) -> set[str]:
        """The keys of the trials of which something is not sent yet."""
        with self.changed:
            taken = [self._taken.subject.key] if self._taken else []
            return {*self._waiting, *self._failed, *taken}

    @property
    def is_empty(self) -> bool:
        with self.changed:
            return not (self._waiting or self._failed or self._taken)

    def add(self, news: News) -> None:
        key = news.subject.key
        with self.changed:
            if news.points and self._held_values + _size(news) > MAX_HELD_VALUES:
                news.points = []
                news.has_gaps = True
                self._overflowed.add(key)
            # The file lags behind the results, and is whole only once the trial has ended.
            if news.ending and key in self._overflowed:
                news.has_gaps = True
                self._overflowed.remove(key)
            self._held_values += _size(news)
            if earlier := self._waiting.get(key) or self._failed.get(key):
                earlier.extend(news)
            else:
                self._waiting[key] = news
                self.changed.notify_all()

    def take(self) -> News | None:
        """The next to send, if there is any. `settle` must follow."""
        with self.changed:
            if queue := self._waiting or self._failed:
                _, self._taken = queue.popitem(last=False)
            return self._taken

    def settle(self, news: News, is_sent: bool) -> None:
        key = news.subject.key
        with self.changed:
            self._taken = None
            if is_sent:
                self._held_values -= _size(news)
            else:
                if later := self._waiting.pop(key, None):
                    news.extend(later)
                self._failed[key] = news
            self.changed.notify_all()


def _size(news: News) -> int:
    return sum(len(point.values) for point in news.points)
