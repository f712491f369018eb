"""Trials' histories, which the state does not keep, gathered from the records."""

from collections import defaultdict

from steadytune.experiment import records as r
from steadytune.experiment.state import RunState
from steadytune.experiment.steps import Step

_MAX_EXAMPLES = 200


class Histories:
    """An observer that collects the results of all trials."""

    def __init__(self) -> None:
        self.steps: defaultdict[str, list[Step]] = defaultdict(list)

    def observe(self, record: r.Record, state: RunState) -> None:
        if isinstance(record, (r.Reported, r.Amended, r.Rewound)):
            trial = state.trials[record.trial]
            steps = self.steps[record.trial]
            # Whatever the record was, the history now has `length` results and ends with `last`.
            del steps[max(trial.length - 1, 0) :]
            if trial.last:
                steps.append(trial.last)


class LastValues:
    """Each trial's newest value of a metric that its results have only now and then."""

    def __init__(self, metric: str) -> None:
        self._metric = metric
        self.values: dict[str, float | None] = {}  # by trial
        # Results that lack the metric, one for each set of names.
        self.examples: dict[tuple[str, ...], Step] = {}
        # By trial and checkpoint: the value at that restore point, for a rewind to put back.
        self._saved: dict[str, dict[str | None, float | None]] = {}

    def observe(self, record: r.Record, state: RunState) -> None:
        """Note a new value, save the value at a restore point, or put it back after a rewind."""
        if not isinstance(record, r.Reported | r.Amended | r.Staged | r.Cloned | r.Rewound):
            return
        trial = state.trials[record.trial]
        if isinstance(record, r.Rewound):
            saved = self._saved.get(trial.id, {})
            self.values[trial.id] = saved.get(trial.restore_point.checkpoint)
            return
        if isinstance(record, r.Reported | r.Amended) and trial.last:
            if (value := trial.last.number(self._metric)) is not None:
                self.values[trial.id] = value
            elif len(self.examples) < _MAX_EXAMPLES:
                self.examples[tuple(trial.last.metrics)] = trial.last
        if trial.points and trial.is_saved:
            saved = self._saved.setdefault(trial.id, {})
            for key in trial.points_made_at(trial.last):
                saved[key] = self.values.get(trial.id)
            if len(saved) > 2 * len(trial.points):  # now and then, drop those of gone checkpoints
                self._saved[trial.id] = {key: saved.get(key) for key in trial.points}
