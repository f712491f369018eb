"""Where a cloned trial's weights and configs came from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from steadytune.experiment import records as r
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import Attempt
from steadytune.experiment.values import Json


@dataclass(frozen=True)
class Ancestor:
    """One clone in `Result.lineage`."""

    donor: str  # the id of the trial whose checkpoint was taken
    donor_iteration: int  # of that checkpoint
    position: int  # how many results the trial had reported before
    changes: dict[str, tuple[Any, Any]]  # by "a/b" name: the donor's value, and the new one


def lineage(trial: TrialState, decode: Callable[[Json], Any]) -> list[Ancestor]:
    """The clones that the trial's history has been through, oldest first."""
    return [
        Ancestor(
            donor=clone.record.donor,
            donor_iteration=clone.donor_step.iteration,
            position=clone.length,
            changes={
                name: (decode(old), decode(new))
                for name, (old, new) in clone.record.changes.items()
            },
        )
        for clone in trial.clones
    ]


class Ancestry:
    """An observer that can trace a trial's weights back through its donors, and theirs."""

    def __init__(self) -> None:
        self._makers: dict[str, Attempt] = {}  # by checkpoint, whether or not that is still kept

    def observe(self, record: r.Record, state: RunState) -> None:
        if type(record) is r.Staged:
            self._makers[record.checkpoint] = state.checkpoints[record.checkpoint].step.attempt

    def attempts(self, trial: TrialState) -> list[Attempt]:
        """The attempts behind the trial's last result, oldest first. Each began where one saved."""
        newest_first = []
        attempt = trial.last.attempt if trial.last else None
        while attempt:
            newest_first.append(attempt)
            attempt = self._makers[attempt.checkpoint] if attempt.checkpoint else None
        return newest_first[::-1]

    def configs(self, trial: TrialState) -> list[tuple[int, Json]]:
        """The configs behind the trial's last result, each after the iteration beside it."""
        configs: list[tuple[int, Json]] = []
        for attempt in self.attempts(trial):
            # A pause or a retry changes nothing.
            if not configs or configs[-1][1] != attempt.config:
                configs.append((attempt.iteration, attempt.config))
        return configs or [(0, trial.created.config)]
