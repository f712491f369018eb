"""Refuses the settings of `TuneConfig` that a run's scheduler or searcher would not honour.

A built-in policy or searcher lists in `_honours` the `Question`s that it deals with. A built-in
subclass does not inherit the list, so a new method refuses them until it says otherwise.
"""

from collections.abc import Collection

from steadytune.driver.settings import RunSettings
from steadytune.experiment.goal import Question
from steadytune.schedulers.policy import Policy
from steadytune.search.limiters import core_of
from steadytune.search.searcher import Searcher, as_list

_WHY_NOT = {
    Question.CONSTRAINTS: "it would favour trials that miss them",
    Question.REPEATS: "it would stop or change single repeats, and so skew their mean",
    Question.SKIP_DUPLICATES: "it may choose configs itself",
}


def _honoured_by(method: object) -> Collection[Question]:
    built_in = next(
        kind for kind in type(method).__mro__ if kind.__module__.startswith("steadytune.")
    )
    honoured: Collection[Question] = vars(built_in).get("_honours", ())
    return honoured


def check_scheduler(settings: RunSettings, policy: Policy) -> None:
    """Several metrics are not checked here, but where a scheduler asks for the one to rank by."""
    config = settings.tune_config
    asked = {
        Question.CONSTRAINTS: bool(settings.constraints),
        Question.REPEATS: config.repeats > 1,
        Question.SKIP_DUPLICATES: config.skip_duplicates,
    }
    for question, is_asked in asked.items():
        if is_asked and question not in _honoured_by(policy):
            instead = "no scheduler" if question is Question.REPEATS else "AutoScheduler, or none"
            raise ValueError(
                f"{type(settings.scheduler).__name__} cannot honour TuneConfig({question}=...): "
                f"{_WHY_NOT[question]}. Use {instead}."
            )


def check_searcher(settings: RunSettings) -> None:
    """Repeats and duplicates are not checked, since the run sees to them for any search."""
    core = core_of(settings.search)
    if not isinstance(core, Searcher):
        return  # Random search learns nothing, whatever the goal is.
    name = type(core).__name__
    honoured = _honoured_by(core)
    if settings.constraints and Question.CONSTRAINTS not in honoured:
        raise ValueError(
            f"{name} cannot learn from TuneConfig(constraints=...). "
            "Use OptunaSearch, or AutoScheduler without a search_alg."
        )
    if not settings.objectives:
        return
    own = dict(zip(as_list(core.metric), as_list(core.mode), strict=False))
    if own == settings.objectives:
        return
    if Question.TRADE_OFF not in honoured:
        raise ValueError(
            f"{name} does not take TuneConfig's several metrics. Use OptunaSearch, or a Searcher "
            "of your own that is given the same lists as metric= and mode=."
        )
    if core.metric or core.mode:
        raise ValueError(
            f"TuneConfig has several metrics, but {name} has metric={core.metric!r} and "
            f"mode={core.mode!r}. Give them once, in TuneConfig."
        )
