"""The searched values: as a table's cells, and by their importance."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from steadytune.display.spelling import whole
from steadytune.display.text import clip, counted, safe
from steadytune.experiment.records import Status
from steadytune.experiment.state import TrialState
from steadytune.experiment.trial import searched

Cell: TypeAlias = float | str
Section: TypeAlias = dict[str, Any]  # a part of the JSON, whose shape is in web/types.d.ts
_Item = TypeVar("_Item")

_MAX_CELL = 1000  # characters. A trial's own page has the rest.
_MAX_BARS = 20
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
    """A number if JavaScript holds it exactly, else text."""
    if getattr(value, "shape", None) == () and value.dtype.kind in "biufU":
        value = value.item()  # A NumPy scalar becomes the Python value that it holds.
    kind = type(value)
    is_finite_float = kind is float and math.isfinite(value)
    is_exact_int = kind is int and abs(value) < 2**53
    if is_finite_float or is_exact_int:
        number: float = value
        return number
    return safe(both_ends(value if kind is str else whole(value)))


def both_ends(text: str) -> str:
    """A text that is too long for a table, without its middle. An error's point is often last."""
    if len(text) <= _MAX_CELL:
        return text
    half = _MAX_CELL // 2
    return f"{text[:half]} [{len(text) - _MAX_CELL:,} more characters] {text[-half:]}"


def cells(trial: TrialState) -> dict[str, Cell]:
    return {name: cell(value) for name, value in searched(trial).items()}


def importance(trials: Sequence[TrialState], scores: Mapping[str, float], mode: str) -> Section:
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
        return {"empty": "It needs Optuna. Run `pip install optuna`, and this command again."}
    try:
        with warnings.catch_warnings(action="ignore"):
            study = study_of(
                "report", studied, lambda trial: [scores[trial.id]], [mode], storage=None
            )
            shares = get_param_importances(study, evaluator=PedAnovaImportanceEvaluator())
    except Exception as error:  # Whatever defeats Optuna, the rest of the page is still of use.
        return {"empty": f"Optuna could not estimate it: {clip(repr(error), 200)}"}
    bars = [(name, float(share)) for name, share in shares.items() if is_drawable(share)]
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
