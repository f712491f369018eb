"""Where a cloned trial's weights and configs came from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from steadytune.experiment.state import TrialState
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
