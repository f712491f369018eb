"""Noticing that trials do not report the metric that the run goes by."""

from collections.abc import Iterable

from steadytune.errors import TuneError, did_you_mean
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.steps import DEFAULT_METRIC, Step


class MetricWatch:
    """Follows which of the metrics that the run needs have been reported as numbers."""

    def __init__(self, metrics: Iterable[str], late: Iterable[str] = ()) -> None:
        """`late` are needed too, but a trial may report them only once, or only at its end."""
        self.metrics = tuple(dict.fromkeys(metrics))
        self.unseen = tuple(dict.fromkeys((*self.metrics, *late)))  # no result has had these yet

    def is_overdue(self, trial: TrialState) -> bool:
        """Whether a trial that is ending should have reported a metric that is still unseen."""
        if trial.next_cause is r.Cause.PRUNED:
            return any(name in self.metrics for name in self.unseen)
        return bool(self.unseen)

    def observe(self, record: r.Record, state: RunState) -> None:
        if self.unseen and isinstance(record, (r.Reported, r.Amended)):
            step = state.trials[record.trial].last
            assert step is not None
            self.unseen = tuple(name for name in self.unseen if step.number(name) is None)

    def error(self, step: Step) -> TuneError:
        """Why the run stops, when a trial ends with `step` and a metric is still unseen."""
        return TuneError(f"No trial has reported {describe_missing(self.unseen[0], step)}")


def describe_missing(metric: str, step: Step) -> str:
    """The end of a sentence that names a metric which `step` lacks, and what may be wrong."""
    if (value := step.get(metric)) is not None:
        return f"a number as {metric!r}: it is a {type(value).__name__}. Report a single number."
    names = step.names()
    reported = f"The result has: {', '.join(map(repr, names[:20])) or 'nothing'}."
    if metric == DEFAULT_METRIC:
        return f"a bare number, which a mode alone ranks by. {reported} Set TuneConfig(metric=...)."
    return f"the metric {metric!r}.{did_you_mean(metric, names)} {reported}"
