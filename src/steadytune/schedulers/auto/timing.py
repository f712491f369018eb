"""How long training and resuming take, measured from the times of the journal's entries."""

import statistics
from collections import deque
from dataclasses import dataclass

_RECENT = 9  # how many of the latest measurements an estimate rests on
_ENOUGH_RESUMES = 3
_CHEAP_S = 0.1  # a quicker resume is never dear: that much is noise on a busy machine
_DEAR_SHARE = 0.5  # of the training that a resume leads to


@dataclass(slots=True)
class _Attempt:
    """One running attempt's stopwatch."""

    elapsed: float  # the run's clock at its start, and then at its latest result
    time: float  # the trial's own time then, such as its epoch
    is_resume: bool
    # The seconds and the trial's time that its first step took. That includes starting up.
    first: tuple[float, float] | None = None
    steady_s: float = 0.0  # the same for all its later steps together
    steady_time: float = 0.0


class Timing:
    """Estimates the seconds that a unit of `time_attr` takes, and those that a resume adds."""

    def __init__(self) -> None:
        self._attempts: dict[str, _Attempt] = {}  # by trial
        self._paces: dict[str, float] = {}  # seconds per unit, by trial
        self._recent_paces: deque[float] = deque(maxlen=_RECENT)
        self._recent_resumes: deque[float] = deque(maxlen=_RECENT)

    def started(self, trial: str, time: float, elapsed: float, is_resume: bool) -> None:
        self._attempts[trial] = _Attempt(elapsed, time, is_resume)

    def reported(self, trial: str, time: float, elapsed: float) -> None:
        attempt = self._attempts.get(trial)
        if attempt is None or time <= attempt.time:
            return
        seconds = elapsed - attempt.elapsed
        step = time - attempt.time
        attempt.elapsed = elapsed
        attempt.time = time
        if attempt.first is None:
            attempt.first = seconds, step
            return
        is_second_step = not attempt.steady_time
        attempt.steady_s += seconds
        attempt.steady_time += step
        pace = attempt.steady_s / attempt.steady_time
        self._paces[trial] = pace
        if is_second_step:
            self._recent_paces.append(pace)
            if attempt.is_resume:
                first_s, first_step = attempt.first
                self._recent_resumes.append(max(first_s - pace * first_step, 0.0))

    def exited(self, trial: str) -> None:
        self._attempts.pop(trial, None)

    @property
    def _resume_s(self) -> float:
        return statistics.median(self._recent_resumes) if self._recent_resumes else 0.0

    def seconds_for(self, units: float, trial: str = "") -> float | None:
        """How long it takes to resume a trial, or a typical one, and to train it so far.

        It is None until some trial has taken two steps in a row.
        """
        if not self._recent_paces:
            return None
        pace = self._paces.get(trial) or statistics.median(self._recent_paces)
        return self._resume_s + units * pace

    def is_resume_dear(self, units: float) -> bool:
        """Whether a resume costs much, beside the `units` of training that would follow it."""
        if len(self._recent_resumes) < _ENOUGH_RESUMES:
            return False
        training_s = units * statistics.median(self._recent_paces)
        return self._resume_s > max(_CHEAP_S, _DEAR_SHARE * training_s)
