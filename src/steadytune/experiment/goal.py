"""What a run looks for: its objectives, and the constraints that a result must meet."""

import enum
import functools
import math
import operator
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from steadytune.experiment.records import Mode
from steadytune.experiment.steps import Step, is_nan

# Gives a metric's value by its flat name, or None.
Lookup: TypeAlias = Callable[[str], float | None]
_Item = TypeVar("_Item")

_COMPARISONS = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "==": operator.eq,
}
_MIRRORED = {"<=": ">=", "<": ">", ">=": "<=", ">": "<", "==": "=="}
_SIGN = re.compile(r"([<>=!]+)")
# A name may hold a slash or a hyphen, as "val/top-1" does. With spaces around, they are arithmetic.
_ARITHMETIC = re.compile(r"\s[-+*/]\s|\*|\s(and|or)\s")
_LONGEST = 500  # characters of one constraint


# What a result that misses the constraints scores at best. It is beyond any real metric, and leaves
# room for the sums that schedulers take.
_PENALTY = 1e200
_MOST_VIOLATION = 1e50


class Question(enum.StrEnum):
    """What `TuneConfig` may ask beyond one best value, by the name of its argument."""

    TRADE_OFF = "metric"
    CONSTRAINTS = "constraints"
    REPEATS = "repeats"
    SKIP_DUPLICATES = "skip_duplicates"


@dataclass(frozen=True)
class Bound:
    """One comparison of a metric with a number."""

    metric: str
    sign: str
    limit: float

    def __str__(self) -> str:
        return f"{self.metric} {self.sign} {self.limit:.15g}"

    def violation(self, value: float | None) -> float:
        """0 if the value meets the bound, else its distance, as a share of the limit."""
        if value is None or is_nan(value):
            return math.inf
        if _COMPARISONS[self.sign](value, self.limit):
            return 0.0
        if abs(value) > sys.float_info.max:
            return math.inf
        distance = abs(value - self.limit) / (abs(self.limit) or 1.0)
        return max(distance, sys.float_info.min)  # a strict bound is missed at its very limit


@dataclass(frozen=True)
class Constraints:
    """The bounds that a result must meet. Without any, it is false, and every result meets it."""

    bounds: tuple[Bound, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.bounds)

    def __str__(self) -> str:
        return " and ".join(map(str, self.bounds))

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(bound.metric for bound in self.bounds))

    def violation(self, step: Step) -> float:
        """0 if a result meets them all, more the further off it is, and inf for NaN or no value."""
        return self.violation_by(step.number)

    def violation_by(self, value_of: Lookup) -> float:
        """Like `violation`, for values from elsewhere, such as the means of repeats."""
        return sum((bound.violation(value_of(bound.metric)) for bound in self.bounds), 0.0)

    def missed(self, value_of: Lookup) -> "Constraints":
        """Those of the bounds that these values do not meet."""
        return Constraints(tuple(b for b in self.bounds if b.violation(value_of(b.metric))))

    def measured(self, value_of: Lookup) -> "Constraints":
        """Those of the bounds whose metric has a value."""
        return Constraints(tuple(b for b in self.bounds if value_of(b.metric) is not None))

    def score(self, step: Step, metric: str, mode: Mode) -> float | None:
        """A result's metric for a scheduler to rank by. Show it to users with `describe_score`.

        A result that misses a bound gets a value worse than any real one, and the worse the further
        off it is. A bound whose metric the result lacks is not held against it.
        """
        value = step.number(metric)
        if value is None or not self.bounds:
            return value
        violation = self.measured(step.number).violation(step)
        if not violation:
            return value
        loss = _PENALTY * (1 + min(violation, _MOST_VIOLATION))
        return -loss if mode == "max" else loss

    def describe_score(self, score: float) -> str:
        """A value of `score`, or one between such values, in a few characters."""
        is_penalty = self.bounds and math.sqrt(_PENALTY) < abs(score) < math.inf
        return "outside the constraints" if is_penalty else f"{score:.4g}"

    def is_measured(self, step: Step) -> bool:
        """Whether a result has every constrained metric. One may be measured only at the end."""
        return all(step.number(bound.metric) is not None for bound in self.bounds)


@functools.lru_cache(16)
def parse_constraints(texts: tuple[str, ...]) -> Constraints:
    """Read texts such as "latency <= 20" or "0 < size < 5". Nothing in them is evaluated."""
    return Constraints(tuple(bound for text in texts for bound in _parse(text)))


def _parse(text: str) -> list[Bound]:
    if len(text) > _LONGEST:
        raise ValueError(f"A constraint may have {_LONGEST} characters, and one has {len(text)}.")
    parts = [part.strip() for part in _SIGN.split(text)]
    terms = parts[::2]
    signs = parts[1::2]
    names = [term for term in terms if _as_number(term) is None]
    is_valid = (
        len(names) == 1
        and (len(terms) == 2 or (len(terms) == 3 and terms[1] == names[0]))
        and all(sign in _COMPARISONS for sign in signs)
        and names[0] != ""
        and names[0].isprintable()
        and not _ARITHMETIC.search(names[0])
    )
    if not is_valid:
        raise ValueError(
            f"The constraint {text!r} must compare one metric with a finite number by <=, <, >=, "
            '> or ==, as "latency <= 20" does. Report any sum or ratio as a metric of its own.'
        )
    bounds = []
    for left, sign, right in zip(terms, signs, terms[1:], strict=False):
        if left == names[0]:
            bounds.append(Bound(left, sign, float(right)))
        else:
            bounds.append(Bound(right, _MIRRORED[sign], float(left)))
    return bounds


def _as_number(term: str) -> float | None:
    try:
        number = float(term)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def as_losses(objectives: Mapping[str, Mode], value_of: Lookup) -> tuple[float, ...] | None:
    """The objectives' values, signed so that less is better. None if one is missing or NaN."""
    losses = []
    for metric, mode in objectives.items():
        value = value_of(metric)
        if value is None or is_nan(value):
            return None
        losses.append(-value if mode == "max" else value)
    return tuple(losses)


def dominates(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether the losses `one` are nowhere worse than `other`, and somewhere better."""
    return one != other and all(map(operator.le, one, other))


def undominated(entries: Iterable[tuple[tuple[float, ...], _Item]]) -> list[_Item]:
    """The Pareto front: the items whose losses no other's dominate, best first by the first."""
    front: list[tuple[tuple[float, ...], _Item]] = []
    # In this order, only an earlier entry can dominate a later one.
    for losses, item in sorted(entries, key=operator.itemgetter(0)):
        # Of two objectives, the newest member has the best second one, so it is the only rival.
        rivals = front[-1:] if len(losses) == 2 else front
        if not any(dominates(rival, losses) for rival, _ in rivals):
            front.append((losses, item))
    return [item for _, item in front]
