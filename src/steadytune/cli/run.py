"""`steadytune run`: runs a sweep file, or says what it would do."""

import shlex
import sys
from collections.abc import Iterator

from steadytune.cli.output import say, table
from steadytune.compat.sweep.advice import rewording
from steadytune.compat.sweep.earlier import notes_on_earlier_trials
from steadytune.compat.sweep.early_terminate import EarlyTerminate
from steadytune.compat.sweep.plan import Options, Plan
from steadytune.display.text import exact, safe, shorten
from steadytune.experiment.keys import TRAINING_ITERATION

_COMMANDS_SHOWN = 5
_RUNGS_SHOWN = 6
_MAY_HOLD_SECRETS = ("env", "storage_options")
_SHOWN_APART = ("resources", "storage_path", "max_concurrent_trials")


@rewording()
def run(path: str, options: Options, *, dry_run: bool) -> bool:
    """Returns whether the sweep has succeeded."""
    plan = Plan(path, options)
    for note in (*plan.notes, *notes_on_earlier_trials(plan)):
        _tell(f"note: {note}")
    if dry_run:
        _describe(plan)
        return True
    if plan.count is None:
        _tell(f"With no --count or run_cap, the sweep goes on {_until(plan)}.")
    results = plan.tuner.fit()
    if plan.target.is_reached:
        _tell("The metric has reached its target, so no more trials are made.")
    elif plan.failure_streak.is_reached:
        logs = ["steadytune", "logs", plan.location, str(len(results) - 1)]
        _tell(
            f"The sweep has ended, since {plan.failure_streak.length} trials in a row failed or "
            f"reported nothing. `{shlex.join(logs)}` shows what the last one printed."
        )
        return False
    failures = plan.run_config.failure_config
    if failures and failures.fail_fast and results.num_errors:
        return False
    unfailed = (each.metrics or {} for each in results if not each.error)
    has_result = any(TRAINING_ITERATION in last for last in unfailed)
    if plan.goals and results.num_terminated and not has_result:
        _tell(
            "There is no best trial, as none has ended with a result. Those that ended do not run "
            "again, so once that is mended, raise --count or give another --name."
        )
    return results.num_terminated > 0 or has_result


def _tell(text: str) -> None:
    print(f"steadytune: {safe(text)}", file=sys.stderr, flush=True)


def _until(plan: Plan) -> str:
    ends = ["Ctrl-C"]
    if any(goal.target is not None for goal in plan.goals):
        ends.append("the metric's target")
    if plan.tune_config.time_budget_s:
        ends.append("the end of the time budget")
    return f"until {' or '.join(ends)}"


def _describe(plan: Plan) -> None:
    say(*table(_settings(plan)), "")
    is_seeded = plan.method == "random" and plan.tune_config.seed is not None
    is_known = plan.method == "grid" or is_seeded
    say("The first commands:" if is_known else "Commands such as these:")
    say(*(f"  {shlex.join(command)}" for command in plan.first_commands(_COMMANDS_SHOWN)))


def _settings(plan: Plan) -> Iterator[tuple[str, str]]:
    yield "experiment", plan.location
    for label, text in plan.labels.items():
        yield label, " ".join(text.split())
    yield "method", plan.method
    config = plan.tune_config
    yield "trials", _until(plan) if plan.count is None else exact(plan.count * config.repeats)
    if config.repeats > 1:
        yield "repeats", f"{config.repeats} of each config"
    if config.skip_duplicates:
        yield "duplicates", "skipped, so a small space may give fewer trials"
    for constraint in config.constraints or ():
        yield "constraint", constraint
    for goal in plan.goals:
        target = "" if goal.target is None else f", until {goal.target}"
        yield "metric", f"{goal.mode}imize {goal.metric}{target}"
    if isinstance(plan.scheduler, EarlyTerminate):
        rungs = plan.scheduler.rungs
        more = ", ..." if len(rungs) > _RUNGS_SHOWN else ""
        strict = ", strict" if plan.scheduler.strict else ""
        listed = ", ".join(map(str, rungs[:_RUNGS_SHOWN]))
        yield "early_terminate", f"at {listed}{more} (eta {plan.scheduler.eta}{strict})"
    yield "each trial", ", ".join(f"{amount:g} {name}" for name, amount in plan.resources.items())
    if plan.tune_config.max_concurrent_trials:
        yield "at once", f"at most {plan.tune_config.max_concurrent_trials}"
    for key, entry in plan.section.fields.items():
        if key in _MAY_HOLD_SECRETS:
            yield key, ", ".join(entry.mapping())
        elif key not in _SHOWN_APART:
            yield key, shorten(str(entry.value()), 200)
