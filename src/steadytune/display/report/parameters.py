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
_Heights: TypeAlias = dict[Cell | None, float]  # where each value lies on an axis
_Tick: TypeAlias = tuple[float, str]  # a height and its text
_Item = TypeVar("_Item")

_MAX_TICKS = 12
_MAX_BARS = 20
_MAX_NUMERIC_OPTIONS = 6  # An axis with more different numbers than this is a scale.
_MAX_STUDIED = 1000  # Importance is estimated from at most this many trials.
_LEAST_STUDIED = 5


def evenly(items: Sequence[_Item], limit: int) -> list[_Item]:
    """At most `limit` of the items, from the first to the last."""
    if len(items) <= limit:
        return list(items)
    last = len(items) - 1
    gaps = max(limit - 1, 1)
    return [items[place * last // gaps] for place in range(limit)]


def is_drawable(value: object) -> bool:
    """Whether it is a number that an axis can hold. NaN fails the comparison."""
    return isinstance(value, int | float) and abs(value) < 1e300


def cell(value: Any) -> Cell:
    """A number if JavaScript holds it exactly, else short text."""
    if getattr(value, "shape", None) == () and value.dtype.kind in "biufU":
        value = value.item()  # A NumPy scalar becomes the Python value that it holds.
    kind = type(value)
    is_finite_float = kind is float and math.isfinite(value)
    is_exact_int = kind is int and abs(value) < 2**53
    if is_finite_float or is_exact_int:
        number: float = value
        return number
    return shorten(value, 200) if kind is str else exact(value)


def cells(trial: TrialState) -> dict[str, Cell]:
    return {name: cell(value) for name, value in searched(trial).items()}


def axis(name: str, column: Sequence[Cell | None]) -> dict[str, Any]:
    """One parallel axis: each value's height between 0 and 1, and the ticks.

    Many numbers make a scale. Every other value is an option with a height of its own, below the
    scale if there is one. None is the option "not set".
    """
    numbers = {value for value in column if isinstance(value, int | float) and is_drawable(value)}
    words = {value for value in column if value is not None and value not in numbers}
    options: list[Cell | None] = [None] if None in column else []
    options += sorted(words, key=str)

    if len(numbers) > _MAX_NUMERIC_OPTIONS:
        floor = min(0.08 * len(options), 0.4)
        heights = _spaced(options, gap=floor / max(len(options), 1))
        ticks = _option_ticks(heights, limit=4)
        scale_heights, scale_ticks = _scale(sorted(numbers), floor)
        heights |= scale_heights
        ticks += scale_ticks
    else:
        options += sorted(numbers)
        if len(options) == 1:
            heights = {options[0]: 0.5}
        else:
            heights = _spaced(options, gap=1 / max(len(options) - 1, 1))
        ticks = _option_ticks(heights, limit=_MAX_TICKS)
    at = [round(heights[value], 4) for value in column]
    return {"name": clip(name, 24), "at": at, "ticks": ticks}


def _spaced(options: list[Cell | None], gap: float) -> _Heights:
    return {option: place * gap for place, option in enumerate(options)}


def _option_ticks(heights: _Heights, limit: int) -> list[_Tick]:
    return [
        (height, "not set" if option is None else shorten(brief(option), 18))
        for option, height in evenly(list(heights.items()), limit)
    ]


def _scale(numbers: Sequence[float], floor: float) -> tuple[_Heights, list[_Tick]]:
    """The heights of sorted numbers on a scale from `floor` to 1, and five ticks for it."""
    low = numbers[0]
    high = numbers[-1]
    # The scale is logarithmic if the numbers span two decades and most are near the low end.
    is_log = low > 0 and high >= 100 * low and statistics.median(numbers) < high / 5
    positions = [math.log(number) for number in numbers] if is_log else numbers
    start = positions[0]
    length = positions[-1] - start

    heights: _Heights = {}
    for number, position in zip(numbers, positions, strict=True):
        share = (position - start) / length
        heights[number] = floor + (1 - floor) * share

    digits = _tick_digits(low, high)
    ticks = []
    for share in (0, 0.25, 0.5, 0.75, 1):
        position = start + share * length
        number = math.exp(position) if is_log else float(position)
        ticks.append((floor + (1 - floor) * share, brief(number, digits)))
    return heights, ticks


def _tick_digits(low: float, high: float) -> int:
    """One digit more than it takes to tell a scale's ends apart, and at least three."""
    for digits in range(3, 16):
        if brief(low, digits - 1) != brief(high, digits - 1):
            return digits
    return 16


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
    varying = _count_varying(studied)
    if varying < 2:
        return {"empty": "It takes two parameters that vary."}
    try:
        from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

        from steadytune.search.optuna.export import study_of
    except ImportError:
        return {"empty": "It needs Optuna. Run `pip install optuna`, and write the report again."}
    try:
        with warnings.catch_warnings(action="ignore"):
            study = study_of(
                "report", studied, lambda trial: [scores[trial.id]], [mode], storage=None
            )
            shares = get_param_importances(study, evaluator=PedAnovaImportanceEvaluator())
    except Exception as error:  # Whatever defeats Optuna, the rest of the page is still of use.
        return {"empty": f"Optuna could not estimate it: {clip(repr(error), 200)}"}
    bars = [(clip(name, 30), float(share)) for name, share in shares.items() if is_drawable(share)]
    notes = [
        "How closely each parameter's values cluster among the best trials, by Optuna's PED-ANOVA "
        f"over {len(studied):,} of {counted(len(finished), 'finished trial')}."
    ]
    if len(bars) > _MAX_BARS:
        notes.append(f"The first {_MAX_BARS} of {len(bars):,} parameters are shown.")
    caution = ""
    if len(studied) < max(50, 10 * varying):
        caution = (
            f"{len(studied)} trials are few for {varying} parameters: this order may be chance."
        )
    return {"bars": bars[:_MAX_BARS], "note": " ".join(notes), "caution": caution}


def _count_varying(trials: Sequence[TrialState]) -> int:
    """How many parameters have more than one value among the trials."""
    distinct_pairs = {pair for trial in trials for pair in cells(trial).items()}
    values_per_name = Counter(name for name, _ in distinct_pairs)
    return sum(count > 1 for count in values_per_name.values())
