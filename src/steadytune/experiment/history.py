"""Trials' histories, which the state does not keep, gathered from the records."""

from collections import defaultdict
from collections.abc import Container

from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.experiment.steps import Step


class Histories:
    """An observer that collects the results of all trials, or of the given ones."""

    def __init__(self, only: Container[str] | None = None) -> None:
        self._only = only
        self.steps: defaultdict[str, list[Step]] = defaultdict(list)

    def observe(self, record: r.Record, state: RunState) -> None:
        if not isinstance(record, (r.Reported, r.Amended, r.Rewound)):
            return
        if self._only is None or record.trial in self._only:
            trial, steps = state.trials[record.trial], self.steps[record.trial]
            del steps[max(trial.length - 1, 0) :]
            if trial.last:
                steps.append(trial.last)
