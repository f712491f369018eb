"""The verb `best`, which prints the best trial with its config and its checkpoint."""

import contextlib
from typing import Any

from steadytune.cli.output import say, say_json, table
from steadytune.cli.run_summary import luck_of
from steadytune.display.answers import front_lines
from steadytune.display.spelling import config_rows, whole
from steadytune.experiment.values import decode
from steadytune.experiment.winner import Winner, caveats
from steadytune.results.answers import Answers
from steadytune.results.live import LiveRun
from steadytune.results.ranking import best_trial, feasible_checkpoints, last_value
from steadytune.results.result import RunView, metric_advice
from steadytune.storage.run import Run


def best(run: Run, *, metric: str | None, mode: str | None, as_json: bool) -> None:
    """With several objectives and no metric, show the best trial for each, and the Pareto front."""
    live_run = LiveRun(run)
    view = RunView(run, live_run.state)
    metric = metric or live_run.state.opened.metric
    if metric is None and not view.goals:
        raise ValueError("The run has no metric to rank by. Pass --metric and --mode.")
    if metric is None and mode:
        names = " and ".join(map(repr, view.goals))
        raise ValueError(f"The run has several objectives, {names}. --mode needs --metric.")
    findings = Answers(view)
    if why := findings.why_none_is_feasible():
        raise ValueError(why)
    metrics = [metric] if metric else list(view.goals)
    answers = [_BestByMetric(live_run, view, name, mode) for name in metrics]
    if as_json:
        documents = [answer.document() for answer in answers]
        say_json((documents[0] if metric else {"objectives": documents}) | findings.document())
        return
    for answer in answers:
        if answer is not answers[0]:
            say("")
        say(*table(answer.rows()))
    if front := list(front_lines(findings, limit=None)):
        say("", *front)


class _BestByMetric:
    """The best trial by one metric, with its latest checkpoint and the run's best checkpoint.

    The constructor raises ValueError, with advice, if there is no such trial.
    """

    def __init__(self, live_run: LiveRun, view: RunView, metric: str, mode: str | None) -> None:
        self._live_run = live_run
        self._view = view
        self._metric = metric
        # Whether the metric was reported at all is the first thing to fix.
        if all(last_value(view, trial, metric) is None for trial in view.state.listed()):
            steps = [trial.last for trial in view.state.listed() if trial.last]
            advice = metric_advice(metric, steps)
            raise ValueError(f"No trial has reported a number for {metric!r}.{advice}")
        # The run's mode says nothing about another metric.
        if mode is None and metric not in view.goals:
            raise ValueError(f"Is a lower or a higher {metric!r} better? Pass --mode min or max.")
        _, self._mode = view.objective(metric, mode)
        found = best_trial(view, metric, self._mode)
        if found is None:
            raise ValueError(
                f"No trial is the best: each one's last {metric!r} is NaN or infinite."
            )
        self._winner: Winner = found

    def _latest_checkpoint(self) -> str | None:
        own = self._view.readable(self._winner.trial.checkpoints.values())
        return self._view.run.store.locate(own[-1].key) if own else None

    def _best_checkpoint(self) -> dict[str, Any] | None:
        """The path and score of the run's best checkpoint, which may be another trial's."""
        view = self._view
        with contextlib.suppress(RuntimeError):  # No checkpoint has the metric.
            kept = feasible_checkpoints(view, view.readable(view.state.checkpoints.values()))
            top = view.best_checkpoint(kept, self._metric, self._mode)
            return {"path": view.run.store.locate(top.key), "score": top.step.number(self._metric)}
        return None

    def document(self) -> dict[str, Any]:
        """What `--json` prints."""
        winner = self._winner
        trial = winner.trial
        return self._live_run.identity(trial) | {
            "metric": self._metric,
            "mode": self._mode,
            "score": winner.score,
            "mean_of": [each.id for each in winner.counted] if winner.basis else None,
            "warnings": list(caveats(self._view.state, winner)),
            "config": decode(trial.config),
            "metrics": decode(trial.last.metrics) if trial.last else {},
            "checkpoint": self._latest_checkpoint(),
            "best_checkpoint": self._best_checkpoint(),
            **luck_of(winner),
        }

    def rows(self) -> list[tuple[str, str]]:
        """The label and the text of each line that is printed without `--json`."""
        winner = self._winner
        trial = winner.trial
        basis = f", {winner.basis_with_spread}" if winner.basis else ""
        rows = [
            ("trial", trial.created.name),
            ("score", f"{self._metric}={whole(winner.score)} ({self._mode}){basis}"),
        ]
        for name, mode in self._view.state.opened.objectives.items():
            if name == self._metric:
                continue
            value = last_value(self._view, trial, name)
            if value is not None:
                rows.append(("objective", f"{name}={whole(value)} ({mode})"))
        for bound in self._view.state.constraints.bounds:
            value = last_value(self._view, trial, bound.metric)
            measured = "" if value is None else f", with {bound.metric}={whole(value)}"
            rows.append(("constraint", f"{bound}{measured}"))
        rows.append(("status", ": ".join(self._live_run.standing(trial))))
        rows += [("warning", text) for text in caveats(self._view.state, winner)]
        rows += [(f"config/{name}", text) for name, text in config_rows(decode(trial.config))]
        latest = self._latest_checkpoint()
        rows.append(("checkpoint", latest or "none"))
        top = self._best_checkpoint()
        if top and top["path"] != latest:
            score = f"{self._metric}={whole(top['score'])}"
            rows.append(("best checkpoint", f"{top['path']} ({score})"))
        return rows
