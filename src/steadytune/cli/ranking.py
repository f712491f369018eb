"""`best`."""

import contextlib

from steadytune.cli.output import say, say_json, table
from steadytune.cli.sight import Sight
from steadytune.display.text import brief, exact
from steadytune.experiment.values import decode, flatten
from steadytune.result import RunView, metric_advice
from steadytune.result_grid import best_trial
from steadytune.storage.run import Run


def best(run: Run, metric: str | None, mode: str | None, as_json: bool) -> None:
    sight = Sight(run)
    state, view = sight.state, RunView(run, sight.state)
    metric = metric or state.opened.metric
    if metric is None:
        raise ValueError("The run has no metric to rank by. Pass --metric and --mode.")
    if best_trial(view, metric, "max", finite=False) is None:
        advice = metric_advice(metric, [trial.last for trial in state.listed() if trial.last])
        raise ValueError(f"No trial has reported a number for {metric!r}.{advice}")
    # The run's mode says nothing about another metric.
    if mode is None and (metric != state.opened.metric or state.opened.mode is None):
        raise ValueError(f"Is a lower or a higher {metric!r} better? Pass --mode min or max.")
    metric, order = view.objective(metric, mode)
    found = best_trial(view, metric, order)
    if found is None:
        raise ValueError(f"No trial is the best: each one's last {metric!r} is NaN or infinite.")
    trial, score = found
    own = view.readable(trial.checkpoints.values())
    latest = run.store.locate(own[-1].key) if own else None
    top = None
    with contextlib.suppress(RuntimeError):  # none has the metric
        kept = view.best_checkpoint(view.readable(state.checkpoints.values()), metric, order)
        top = {"path": run.store.locate(kept.key), "score": kept.step.number(metric)}
    config = decode(trial.config)
    if as_json:
        ranked = {"metric": metric, "mode": order, "score": score, "config": config}
        metrics = decode(trial.last.metrics) if trial.last else {}
        rest = {"metrics": metrics, "checkpoint": latest, "best_checkpoint": top}
        return say_json(sight.identity(trial) | ranked | rest)
    rows = [
        ("trial", trial.created.name),
        ("score", f"{metric}={brief(score, 6)} ({order})"),
        ("status", ": ".join(sight.standing(trial))),
        *((f"config/{name}", exact(value)) for name, value in flatten(config).items()),
        ("checkpoint", latest or "none"),
    ]
    if top and top["path"] != latest:
        rows.append(("best checkpoint", f"{top['path']} ({metric}={brief(top['score'], 6)})"))
    say(*table(rows))
