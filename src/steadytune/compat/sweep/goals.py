"""Reads `metric` and `metrics`."""

from dataclasses import dataclass

from steadytune.compat.sweep.entries import Entry, require

_MODES = {"minimize": "min", "maximize": "max"}
_OTHER_SPELLINGS = {
    **dict.fromkeys(("min", "minimum", "minimise"), "minimize"),
    **dict.fromkeys(("max", "maximum", "maximise"), "maximize"),
}
_KEYS = ("name", "goal", "target", "impute", "impute_while_running")


@dataclass(frozen=True)
class Goal:
    """One metric to optimise."""

    metric: str
    mode: str = "min"
    target: float | None = None
    impute: str = "worst"  # what a failed trial counts as: "worst", "best" or "latest"


def read_goals(fields: dict[str, Entry], method: str) -> list[Goal]:
    """The sweep's goals. Trials are ranked, and stopped early, by the first."""
    if "metric" in fields and "metrics" in fields:
        raise fields["metrics"].error("The sweep has both 'metric' and 'metrics'. Keep one.")
    given = fields.get("metric") or fields.get("metrics")
    if given is None:
        return []
    goals: dict[str, Goal] = {}
    for entry in given.content if isinstance(given.content, list) else [given]:
        goal = _goal(entry, method)
        if goal.metric in goals:
            raise entry.error(f"The metric {goal.metric!r} is listed twice. Keep one.")
        goals[goal.metric] = goal
    if len(goals) > 1 and method != "bayes":
        given.note(f"A {method} search learns from no metric. Trials are ranked by the first.")
    return list(goals.values())


def _goal(entry: Entry, method: str) -> Goal:
    if isinstance(entry.content, str) and ":" not in entry.content:
        return Goal(entry.content)
    fields = entry.fields(_KEYS)
    name = require(entry, fields, "name", "val_loss")
    if not name.text():
        raise name.must_be("the name of a metric")
    if "impute" in fields and method != "bayes":
        fields["impute"].note("'impute' is not used, as only bayes learns from trials.")
    running = fields.get("impute_while_running")
    if running and running.word(("false", "worst", "best", "latest")) != "false":
        running.note("'impute_while_running' is not used. The search avoids running configs.")
    return Goal(
        metric=name.text(),
        mode=_mode(fields["goal"]) if "goal" in fields else "min",
        target=fields["target"].number() if "target" in fields else None,
        impute=fields["impute"].word(("worst", "best", "latest"))
        if "impute" in fields
        else "worst",
    )


def _mode(goal: Entry) -> str:
    meant = _OTHER_SPELLINGS.get(goal.text().lower())
    if meant:
        goal.note(f"The goal {goal.text()!r} is read as {meant!r}.")
    return _MODES[meant or goal.word(_MODES)]
