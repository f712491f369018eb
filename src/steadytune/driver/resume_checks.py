"""Refuses a resume that changes what has steered the run so far."""

from collections.abc import Iterable

from steadytune.controller.metric_watch import MetricWatch
from steadytune.driver.settings import RunSettings, fresh_seed
from steadytune.errors import TuneError
from steadytune.experiment.records import Opened
from steadytune.experiment.state import RunState
from steadytune.storage.run import Run


def choose_seed(settings: RunSettings, first_opened: Opened | None) -> int:
    """The seed of the run's first driver, or for a new run the given one, or else a fresh one."""
    given = settings.given_seed()
    if first_opened is None:
        return fresh_seed() if given is None else given
    if given not in (None, first_opened.seed):
        raise _cannot_change("seed", first_opened.seed, given)
    return first_opened.seed


def check_goal(settings: RunSettings, run: Run, state: RunState) -> None:
    """Refuse another metric or mode. A misspelt one has steered nothing, so it may change."""
    old = state.opened
    if old.metric is None:
        new = settings.objectives
        is_changed = old.objectives and new and old.objectives != new
        if is_changed and _were_reported(old.objectives, run, state):
            raise _cannot_change("objectives", old.objectives, new)
    elif (old.metric, old.mode) != (settings.metric, settings.mode):
        name = "metric" if old.metric != settings.metric else "mode"
        if _were_reported([old.metric], run, state):
            raise _cannot_change(name, getattr(old, name), getattr(settings, name))


def _were_reported(metrics: Iterable[str], run: Run, state: RunState) -> bool:
    watch = MetricWatch(metrics)
    run.read([watch], state.entries)
    return not watch.unseen


def check_repeats(settings: RunSettings, state: RunState) -> None:
    """Refuse a resume after which configs would rank by the means of different seeds."""
    old = state.opened
    if not state.trials or old.repeats == settings.repeats or settings.has_repeater:
        return
    may_have_had_repeater = old.searcher in ("Repeater", "ConcurrencyLimiter")
    if settings.repeats > 1 or not may_have_had_repeater:
        raise _cannot_change("repeats", old.repeats, settings.repeats)


def _cannot_change(name: str, old: object, new: object) -> TuneError:
    return TuneError(
        f"This run has {name}={old!r}, which a resume cannot change to {new!r}. "
        "Set it back, or start a new run under another name."
    )
