"""What every visible form shares: the board, and the lines that tell of single events."""

import sys
from collections.abc import Iterable
from itertools import islice
from typing import Self

from steadytune.config import CLIReporter
from steadytune.display import summary
from steadytune.display.backlog import Backlog
from steadytune.display.base import Display
from steadytune.display.board import Board, name_of, scalars
from steadytune.display.output import Output
from steadytune.display.summary import Line, Tone
from steadytune.display.table import Table
from steadytune.display.text import clip, counted, pairs
from steadytune.experiment import records as r
from steadytune.experiment.state import RunState, TrialState
from steadytune.experiment.trial import searched
from steadytune.storage.run import Run

_MAX_CAUSES = 10  # how many different causes of failure are told while the run goes on
_MAX_METRICS = 8


class Narrator(Display):
    """Says how the run begins and ends, each new cause of failure, and what `verbose` adds."""

    def __init__(
        self, run: Run, state: RunState, verbose: int, reporter: CLIReporter | None = None
    ) -> None:
        self._run = run
        self._state = state
        self._verbose = verbose
        self._earlier_s = state.elapsed  # how long the run had run under earlier drivers
        self._board = Board(state)
        self._table = Table(self._board, state.opened.mode, reporter or CLIReporter())
        self._backlog = Backlog(run, state)
        self._output = Output(sys.stdout)
        self._told_causes: set[tuple[str, ...]] = set()

    def __enter__(self) -> Self:
        self._say(summary.opening(self._run, self._state))
        return self

    def summarise(self) -> None:
        self._say(summary.closing(self._run, self._state, self._earlier_s))

    def _say(self, lines: Iterable[Line]) -> None:
        """Print lines that stay. A form that has colours overrides this to show their tones."""
        self._output.write("".join(f"{line.text}\n" for line in lines))

    def observe(self, record: r.Record, state: RunState) -> None:
        self._board.observe(record)
        self._backlog.observe(record)
        if type(record) is r.Failed:
            self._tell_failure(state.trials[record.trial], record.failure)
        elif type(record) is r.Steered:
            outcome = "Request" if record.is_applied else "Refused request"
            self._say([Line(f"{outcome}: {clip(record.text, 400)}")])
        elif self._verbose >= 2 and (event := self._describe_event(record)):
            self._say([Line(event)])

    def _tell_failure(self, trial: TrialState, failure: r.Failure) -> None:
        """Tell of the first failure with each cause, or from `verbose` 2 on of every failure."""
        cause = summary.cause_of(trial, failure)
        is_new_cause = cause not in self._told_causes and len(self._told_causes) < _MAX_CAUSES
        if not is_new_cause and self._verbose < 2:
            return
        lines = [Line(f"{name_of(trial)} failed: {clip(failure.summary, 400)}", Tone.BAD)]
        if is_new_cause:
            self._told_causes.add(cause)
            lines.append(Line(f"  {summary.error_file(self._run, trial)}"))
            if len(self._told_causes) == _MAX_CAUSES and self._verbose < 2:
                lines.append(Line("Further failures are left to the summary."))
        self._say(lines)

    def _describe_event(self, record: r.Record) -> str | None:
        """The line for an attempt's start or end, and from `verbose` 3 on for a result."""
        if not isinstance(record, (r.Started, r.Settled, r.Reported)):
            return None
        trial = self._state.trials[record.trial]
        name = name_of(trial)
        if isinstance(record, r.Started):
            verb = "started" if record.attempt == 1 else f"started attempt {record.attempt}"
            params = pairs(searched(trial))
            return f"{name} {verb}" + (f": {params}" if params else "")
        if isinstance(record, r.Settled):
            steps = counted(trial.last.iteration if trial.last else 0, "iteration")
            metric = self._board.metric
            score = self._board.scores.get(trial.id)
            scored = f", {pairs({metric: score})}" if metric and score is not None else ""
            return f"{name} is {trial.status} after {steps}{scored}: {clip(trial.reason, 200)}"
        if self._verbose >= 3:
            # One more than is shown lets `pairs` know that there are others.
            metrics = dict(islice(scalars(record.metrics), _MAX_METRICS + 1))
            return f"{name} iteration {record.iteration}: {pairs(metrics, _MAX_METRICS)}"
        return None
