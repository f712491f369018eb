"""Which status may follow which.

A trial becomes RUNNING by a `Started` record. Every other change is first `Decided`, and is
`Settled` once the attempt has exited and the checkpoints that it keeps are stored. A finished
trial leaves its status only when a resume reopens or replaces it, or a user retries it.
"""

from steadytune.experiment.records import Status

PENDING, RUNNING, PAUSED, TERMINATED, ERROR = Status

FINISHED = frozenset({TERMINATED, ERROR})

TRANSITIONS: dict[Status, frozenset[Status]] = {
    PENDING: frozenset({RUNNING, PENDING, PAUSED, TERMINATED, ERROR}),
    RUNNING: frozenset({PENDING, PAUSED, TERMINATED, ERROR}),
    PAUSED: frozenset({RUNNING, PENDING, PAUSED, TERMINATED, ERROR}),
    TERMINATED: frozenset({PENDING, TERMINATED}),
    ERROR: frozenset({PENDING, ERROR}),
}


def check(trial: str, old: Status, new: Status) -> None:
    """Raise `ValueError` unless a trial may go from `old` to `new`."""
    if new not in TRANSITIONS[old]:
        raise ValueError(f"Trial {trial} cannot go from {old} to {new}.")
