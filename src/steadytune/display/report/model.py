"""Follows a run, and keeps what its pages show up to date at a cost that goes by what is new."""

import os
from collections import OrderedDict
from itertools import islice

from steadytune.display.report.curves import Curves
from steadytune.display.report.events import Events
from steadytune.display.report.parameters import Section
from steadytune.display.report.rows import link_row, span_row, trial_row
from steadytune.display.report.verdict import Verdict
from steadytune.display.story import Stories, concerned_by
from steadytune.errors import check_mode
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState, TrialState
from steadytune.results.live import LiveRun
from steadytune.storage.run import Run

MAX_METRICS = 200  # how many the page offers, beside those that the run goes by


class Versioned:
    """Rows by key, in the order of their last change, so that the new ones are quick to find."""

    def __init__(self) -> None:
        self._rows: OrderedDict[int, Section] = OrderedDict()

    def put(self, row: Section, version: int) -> None:
        row["version"] = version
        self._rows[row["key"]] = row
        self._rows.move_to_end(row["key"])

    def since(self, version: int) -> list[Section]:
        """The rows that have changed after that version."""
        newest_first = []
        for row in reversed(self._rows.values()):
            if row["version"] <= version:
                break
            newest_first.append(row)
        return newest_first[::-1]


class RunModel:
    """A run as it was at the last call of `refresh`. One thread may use it at a time.

    `version` rises with each change. Versions can be compared only within one `epoch`, which ends
    if the journal is replaced.
    """

    def __init__(self, run: Run, metric: str | None = None, mode: str | None = None) -> None:
        check_mode("mode", mode)
        self.run = run
        self._asked = (metric, mode)
        self.reset()
        self.live = LiveRun(run, observers=[self])
        self._start_verdict()
        self._phase = self.live.phase
        self._job_list = self.live.job_list
        self._publish()

    @property
    def state(self) -> RunState:
        return self.live.state

    def reset(self) -> None:
        """Forget all records."""
        self.epoch = os.urandom(6).hex()
        self.version = 0
        self.curves = Curves()
        self.events = Events()
        self.stories = Stories()
        self.trials: list[TrialState] = []  # by index
        self.rows = Versioned()
        self.spans = Versioned()
        self.links = Versioned()
        self.reported_at: dict[str, float] = {}  # the run's time at each trial's last result
        self.replaced_results = 0
        self._changed: set[str] = set()  # the ids of the trials whose rows are out of date

    def observe(self, record: r.Record, state: RunState) -> None:
        """Take in the next record of the journal. `LiveRun` calls this."""
        self.stories.observe(record, state)
        if type(record) is r.Reported:
            step = state.trials[record.trial].last
            assert step is not None
            self.curves.add(record.trial, step)
            self.reported_at[record.trial] = state.elapsed
            self._changed.add(record.trial)
            return
        self.events.observe(record, state)
        self.curves.ancestry.observe(record, state)
        self._changed.update(concerned_by(record, state))
        if not isinstance(record, r.TrialRecord):
            return
        trial = state.trials[record.trial]
        if type(record) is r.Created:
            self.trials.append(trial)
        elif type(record) is r.Settled and trial.cause is r.Cause.REPLACED:
            self.replaced_results += trial.length
        elif isinstance(record, r.Amended | r.Rewound):
            self.curves.revise(trial)

    def refresh(self) -> None:
        """Catch up with the journal."""
        self.live.refresh()
        if self._verdict_is_for != (self.epoch, self.state.drivers):
            self._start_verdict()
        # What `LiveRun.standing` says of a trial also depends on these two.
        if self.live.phase is not self._phase:
            self._phase = self.live.phase
            self._changed.update(self.state.running)
        if self.live.job_list != self._job_list:
            self._job_list = self.live.job_list
            self._changed.update(trial.id for trial in self.trials if trial.is_runnable)
        self._publish()

    def _start_verdict(self) -> None:
        """Rank all trials anew, since each driver may bring another metric."""
        self.verdict = Verdict(self.run, self.state, self.curves, *self._asked)
        self._verdict_is_for = (self.epoch, self.state.drivers)
        self._changed.update(self.state.trials)

    def _publish(self) -> None:
        """Make new rows for whatever has changed, under a new version."""
        trials = self.state.trials
        changed = [trials[trial_id] for trial_id in self._changed]
        self._changed.update(self.verdict.update(changed, is_final=self.live.phase.is_over))
        if not self._changed:
            return
        self.version += 1
        metrics = dict.fromkeys(self.metric_names())
        for trial_id in self._changed:
            self.rows.put(trial_row(self, trials[trial_id], metrics), self.version)
        for span in self.events.changed_spans.values():
            self.spans.put(span_row(span, self.state), self.version)
        for link in self.events.changed_links.values():
            self.links.put(link_row(link, self.state), self.version)
        self._changed.clear()
        self.events.changed_spans.clear()
        self.events.changed_links.clear()

    def goal_names(self) -> list[str]:
        """The metrics that the page and the run go by."""
        verdict = self.verdict
        names = (verdict.metric, *verdict.goals, *self.state.constraints.metrics)
        return [name for name in dict.fromkeys(names) if name is not None]

    def metric_names(self) -> list[str]:
        return list(dict.fromkeys((*self.goal_names(), *islice(self.curves.names, MAX_METRICS))))

    def trial(self, index: int) -> TrialState:
        if not 0 <= index < len(self.trials):
            raise ValueError(f"The run has no trial {index}.")
        return self.trials[index]
