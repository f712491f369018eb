"""When a job should hand its trial over, so that its time limit costs no training."""

from collections import deque

from steadytune.backends.slurm.job import Job

_SPARE_S = 10.0  # to end an attempt in
_MARGIN = 1.5  # how much longer than the last one a stretch between checkpoints may take


class TimeLimits:
    """Learns how long trials take from one checkpoint to the next: a stretch."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=16)
        # By trial: how long it ran without a checkpoint before a time limit ended it.
        self._cut_short: dict[str, float] = {}

    def note_stretch(self, seconds: float) -> None:
        """A trial has reached a checkpoint, or its end."""
        self._recent.append(seconds)

    def note_start(self, trial: str) -> None:
        """The trial has a job again, so the others need no longer have time for it."""
        self._cut_short.pop(trial, None)

    def note_cut_short(self, trial: str, seconds: float) -> None:
        self._cut_short[trial] = seconds

    def has_time_for(self, job: Job, stretch_s: float, now: float) -> bool:
        return job.ends_at - now > _MARGIN * stretch_s + _SPARE_S

    def is_spent(self, job: Job, now: float) -> bool:
        """Whether a trial that started here would be unlikely to reach a checkpoint.

        A job always gets one attempt, since no other would have more time.
        """
        longest = max([0.0, *self._recent, *self._cut_short.values()])
        return job.attempts > 0 and not self.has_time_for(job, longest, now)
