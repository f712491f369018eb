"""The words for a run's constraints and its Pareto front, in the summary and in the command."""

from collections.abc import Iterator

from steadytune.display.board import name_of
from steadytune.display.text import brief, clip, counted, pairs
from steadytune.experiment.trial import searched
from steadytune.results.answers import Answers


def front_lines(answers: Answers, limit: int | None, rest_is_in: str = "") -> Iterator[str]:
    """A heading, and a line for each config of the front: an even sample if it exceeds `limit`."""
    front = answers.front
    if len(answers.goals) < 2 or not front:
        return
    is_repeated = any(len(entrant.trials) > 1 for entrant in front)
    size = counted(len(front), "config" if is_repeated else "trial")
    yield f"Pareto front: {size}" + (", by the means of their repeats" if is_repeated else "")
    shown = front
    if limit and len(front) > limit:
        shown = [front[round(place * (len(front) - 1) / (limit - 1))] for place in range(limit)]
    for entrant in shown:
        trial = answers.trial_of(entrant)
        scores = (f"{clip(name, 60)}={brief(entrant.value(name), 6)}" for name in answers.goals)
        params = pairs(searched(trial))
        yield f"  {', '.join(scores)} from {name_of(trial)}" + (f" ({params})" if params else "")
    if len(shown) < len(front):
        yield f"  and {len(front) - len(shown):,} between these, in {rest_is_in}"
