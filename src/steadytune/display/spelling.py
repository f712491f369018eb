"""Values in full, as code would spell them, for the places that people copy from."""

from collections.abc import Iterator, Mapping
from typing import Any

from steadytune.display.text import safe
from steadytune.experiment.state import TrialState
from steadytune.experiment.trial import searched
from steadytune.experiment.values import decode

LONGEST_INT_BITS = 4096  # Python refuses to write the largest integers in decimal.


def whole(value: Any) -> str:
    """A value with nothing cut, rounded or merged, on one line that no terminal acts on."""
    kind = type(value)
    if kind is int and value.bit_length() > LONGEST_INT_BITS:
        return hex(value)
    if kind is dict:
        items = (f"{whole(key)}: {whole(item)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    if kind is list:
        return f"[{', '.join(map(whole, value))}]"
    if kind is tuple:
        return f"({', '.join(map(whole, value))}{',' if len(value) == 1 else ''})"
    if hasattr(value, "dtype"):
        return _numpy(value)
    return safe(repr(value))


def _numpy(value: Any) -> str:
    if value.ndim:
        return whole(list(value))
    if value.dtype.kind in "SU":
        return whole(value.item())
    return safe(str(value))  # 0.1, not np.float64(0.1)


def config_rows(config: Mapping[Any, Any]) -> list[tuple[str, str]]:
    """Each value beside its flat name, such as "model/depth". No two share a name."""
    return [(name, whole(value)) for name, value in _leaves(config)]


def searched_first(trial: TrialState, limit: int) -> tuple[list[tuple[str, str]], int]:
    """Rows for a trial's config, and the number of values that are left out.

    All searched values come first, and then others until there are `limit` rows.
    """
    searched_names = set(searched(trial))
    # A searched value may lie inside one row, as "sizes/1" does in the list "sizes".
    holders = {parent for name in searched_names for parent in _parents(name)}
    first = []
    others = []
    for name, value in _leaves(decode(trial.config)):
        bare = name.replace("'", "")  # `_segment` quotes some keys, and `searched` does not.
        is_inside_searched = any(parent in searched_names for parent in _parents(bare))
        if bare in searched_names or bare in holders or is_inside_searched:
            first.append((name, value))
        else:
            others.append((name, value))
    room = max(limit - len(first), 0)
    rows = [(name, whole(value)) for name, value in first + others[:room]]
    return rows, len(others[room:])


def _parents(name: str) -> list[str]:
    """The names that a flat name lies below: "a" and "a/b" for "a/b/c"."""
    return [name[:place] for place, character in enumerate(name) if character == "/"]


def _leaves(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a nested config, with its flat name."""
    for key, value in config.items():
        name = prefix + _segment(key)
        # A flat name could not show that a dict is empty, or that its keys are not text.
        if type(value) is dict and value and all(type(below) is str for below in value):
            yield from _leaves(value, f"{name}/")
        else:
            yield name, value


def _segment(key: Any) -> str:
    """A key as it is, or in quotes if it could be taken for a path or for another key."""
    if type(key) is not str or not key:
        return whole(key)
    is_legible = key.isprintable() and key == key.strip()
    is_ambiguous = "/" in key or key.isdigit()
    return key if is_legible and not is_ambiguous else whole(key)
