"""The searched values: as a table's cells, as parallel axes, and by their importance."""

import math
import statistics
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from steadytune.display.text import brief, clip, counted, exact, shorten
from steadytune.experiment.records import Status
from steadytune.experiment.state import TrialState
from steadytune.experiment.trial import searched

Cell: TypeAlias = float | str
_Item = TypeVar("_Item")

_MAX_TICKS = 12
_MAX_BARS = 20
_MAX_STUDIED = 1000
_LEAST_STUDIED = 5


def evenly(items: Sequence[_Item], limit: int) -> list[_Item]:
    """At most `limit` of the items, from the first to the last."""
    if len(items) <= limit:
        return list(items)
    return [items[i * (len(items) - 1) // max(limit - 1, 1)] for i in range(limit)]


def is_drawable(value: object) -> bool:
    """Whether it is a number that an axis can hold. NaN fails the comparison."""
    return isinstance(value, int | float) and abs(value) < 1e300


def cell(value: Any) -> Cell:
    """A number if JavaScript holds it exactly, else short text."""
    if getattr(value, "shape", None) == () and value.dtype.kind in "biufU":
        value = value.item()
    kind = type(value)
    if (kind is float and math.isfinite(value)) or (kind is int and abs(value) < 2**53):
        number: float = value
        return number
    return shorten(value, 200) if kind is str else exact(value)


def cells(trial: TrialState) -> dict[str, Cell]:
    return {name: cell(value) for name, value in searched(trial).items()}


def axis(name: str, column: Sequence[Cell | None]) -> dict[str, Any]:
    """Each value's height between 0 and 1, and the ticks. None is a value that is not set."""
    numbers = sorted({v for v in column if not isinstance(v, str | None) and is_drawable(v)})
    drawn = set(numbers)
    words: list[Cell] = sorted({v for v in column if v is not None and v not in drawn}, key=str)
    # A few numbers are options like any other. Words lie below a scale, each at its own height.
    is_scale = len(numbers) > 6
    options: list[Cell | None] = [None] * (None in column)
    options += words if is_scale else [*words, *numbers]
    floor = min(0.08 * len(options), 0.4)
    gap = floor / max(len(options), 1) if is_scale else 1 / max(len(options) - 1, 1)
    heights = {option: i * gap for i, option in enumerate(options)}
    if len(options) == 1 and not is_scale:
        heights = {options[0]: 0.5}
    ticks = [
        (heights[option], "not set" if option is None else shorten(brief(option), 18))
        for option in evenly(options, 4 if is_scale else _MAX_TICKS)
    ]
    if is_scale:
        low = numbers[0]
        high = numbers[-1]
        is_log = low > 0 and high >= 100 * low and statistics.median(numbers) < high / 5
        start, end = (math.log(low), math.log(high)) if is_log else (low, high)
        for value in numbers:
            share = ((math.log(value) if is_log else value) - start) / (end - start)
            heights[value] = floor + (1 - floor) * share
        digits = next((d for d in range(3, 16) if brief(low, d - 1) != brief(high, d - 1)), 16)
        for share in (0, 0.25, 0.5, 0.75, 1):
            at = start + share * (end - start)
            label = brief(math.exp(at) if is_log else float(at), digits)
            ticks.append((floor + (1 - floor) * share, label))
    return {"name": clip(name, 24), "at": [round(heights[v], 4) for v in column], "ticks": ticks}


def importance(
    trials: Sequence[TrialState], scores: Mapping[str, float], mode: str
) -> dict[str, Any]:
    """Optuna's PED-ANOVA shares over the finished trials, or why there are none."""
    finished = [
        trial
        for trial in trials
        if trial.status is Status.TERMINATED and is_drawable(scores.get(trial.id))
    ]
    studied = evenly(finished, _MAX_STUDIED)
    if len(studied) < _LEAST_STUDIED:
        return {"empty": f"It takes {_LEAST_STUDIED} finished trials with a finite score."}
    if len({scores[trial.id] for trial in studied}) == 1:
        return {"empty": "Every finished trial has the same score."}
    distinct = Counter(name for name, _ in {p for t in studied for p in cells(t).items()})
    varying = sum(count > 1 for count in distinct.values())
    if varying < 2:
        return {"empty": "It takes two parameters that vary."}
    try:
        from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

        from steadytune.search.optuna.export import study_of
    except ImportError:
        return {"empty": "It needs Optuna. Run `pip install optuna`, and write the report again."}
    try:
        with warnings.catch_warnings(action="ignore"):
            study = study_of("report", studied, lambda trial: [scores[trial.id]], [mode], None)
            shares = get_param_importances(study, evaluator=PedAnovaImportanceEvaluator())
    except Exception as error:  # whatever values defeat it, the rest of the page is still of use
        return {"empty": f"Optuna could not estimate it: {clip(repr(error), 200)}"}
    bars = [(clip(name, 30), float(share)) for name, share in shares.items() if is_drawable(share)]
    notes = [
        "How closely each parameter's values cluster among the best trials, by Optuna's PED-ANOVA "
        f"over {len(studied):,} of {counted(len(finished), 'finished trial')}."
    ]
    if len(bars) > _MAX_BARS:
        notes.append(f"The first {_MAX_BARS} of {len(bars):,} parameters are shown.")
    is_few = len(studied) < max(50, 10 * varying)
    caution = f"{len(studied)} trials are few for {varying} parameters: this order may be chance."
    return {"bars": bars[:_MAX_BARS], "note": " ".join(notes), "caution": caution * is_few}
