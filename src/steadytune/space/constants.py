"""Notices that a resume has other constants in `param_space` than the earlier trials had.

The first trial that is made with new constants notes a hash of each in its origin. Configs alone
would not do: points, searchers and schedulers also put values there.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from steadytune.experiment.records import Created
from steadytune.experiment.state import RunState
from steadytune.experiment.values import Encoded, clean, describe
from steadytune.space.compiled import Space
from steadytune.space.compiler import join, keyed_items
from steadytune.space.matching import Marks, as_matchable, is_same, value_key, value_keys
from steadytune.space.nodes import Container, Node

_NOTE = "constants"  # the key of the hashes in a trial's origin
_SEARCHED = object()  # what `_leaves` gives in place of a range or a grid
_MAX_NAMED = 10  # how many changes a warning lists


class Constants:
    """Today's constants, compared with those that the run's newest trial was made with."""

    def __init__(self, space: dict[Any, Any], state: RunState) -> None:
        leaves = {clean(name): value for name, value in _leaves(Space(space)._root, "")}
        self._searched = [name for name, value in leaves.items() if value is _SEARCHED]
        self._values = {name: value for name, value in leaves.items() if value is not _SEARCHED}
        self._hashes = {name: _hashes(value) for name, value in self._values.items()}
        made = [trial.created for trial in state.trials.values() if not trial.created.replaces]
        noted = next((each for each in reversed(made) if _NOTE in each.origin), None)
        if noted:
            changes = list(self._since_note(noted))
        elif made:
            changes = list(self._since_config(made[-1]))
        else:
            changes = []
        self.warning = changes_warning("param_space", changes)
        noted_hashes = dict(noted.origin[_NOTE]) if noted else {}
        self._is_noted = noted_hashes == self._hashes

    def note(self) -> Encoded:
        """What to add to the next trial's origin: today's hashes, unless a trial has them."""
        if self._is_noted:
            return {}
        self._is_noted = True
        return {_NOTE: [list(pair) for pair in self._hashes.items()]}

    def _since_note(self, created: Created) -> Iterator[str]:
        """The changes since the trial whose origin holds the hashes."""
        hashes = dict(created.origin[_NOTE])
        for name, value in self._values.items():
            if name not in hashes:
                # A range that was narrowed to one value is not a new constant.
                if not _overlaps(name, created.varied):
                    yield f"{name!r} is new"
                continue
            key, _, state = hashes[name].partition(":")
            if not key or not self._hashes[name]:
                continue
            if key not in value_keys(value) or state != self._hashes[name].partition(":")[2]:
                yield f"{name!r} is now {_shown(value)}"
        for name in hashes:
            if name not in self._values and not _overlaps(name, self._searched):
                yield f"{name!r} is gone"

    def _since_config(self, created: Created) -> Iterator[str]:
        """The changes from a trial's config, for a run in which no trial has noted any hashes."""
        config = as_matchable(created.config)
        for name, value in self._values.items():
            if _overlaps(name, created.varied):
                continue
            if change := change_in(config, name, value):
                yield change


def change_in(config: Any, name: str, value: Any) -> str | None:
    """How an earlier trial's config differs from today's value under a flat name, if it does."""
    for old in _find(config, name):
        # Where a description is cut short, as a large array's is, only the state can tell.
        has_state = Marks(value).fit(Marks(old), has_rivals="..." in describe(value))
        return None if is_same(value, old) and has_state else f"{name!r} is now {_shown(value)}"
    return f"{name!r} is new"


def _leaves(node: Node, name: str) -> Iterator[tuple[str, Any]]:
    """The values of a space by flat name. A list of constants is one value."""
    if not isinstance(node, Container):
        yield name, _SEARCHED
        return
    is_dict = isinstance(node.items, dict)
    if name and not node.is_searched and not (is_dict and node.items):
        yield name, node.template
        return
    for key, value in keyed_items(node.items):
        if key in node.nodes:
            yield from _leaves(node.nodes[key], join(name, key))
        else:
            yield join(name, key), value


def _find(value: Any, name: str) -> Iterator[Any]:
    """The values that a nested config has under a flat name."""
    if isinstance(value, dict) and name in value:
        yield value[name]
    elif isinstance(value, dict | list | tuple):
        for key, item in keyed_items(value):
            part = join("", key)
            if name == part:
                yield item
            elif name.startswith(f"{part}/"):
                yield from _find(item, name.removeprefix(f"{part}/"))


def _hashes(value: Any) -> str:
    """A value as "key:marks", or "" if it cannot be hashed."""
    try:
        return f"{value_key(value)}:{Marks(value).text}"
    except Exception:  # A broken __repr__, say, is reported when a trial gets the value.
        return ""


def _overlaps(name: str, others: Iterable[str]) -> bool:
    """Whether `name` is one of the others, within one, or around one."""
    return any(
        not other or f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/")
        for other in others
    )


def _shown(value: Any) -> str:
    text = describe(value)
    return text if len(text) <= 60 and not text.startswith("<") else "another value"


def changes_warning(where: str, changes: list[str]) -> str | None:
    """The warning that lists these changes of constants, or None if there are none."""
    if not changes:
        return None
    more = f", and {len(changes) - _MAX_NAMED} more" if len(changes) > _MAX_NAMED else ""
    return (
        f"Constants in {where} have changed: {', '.join(changes[:_MAX_NAMED])}{more}. Only new "
        "trials get that. Earlier ones keep their configs, and are ranked together with them. If "
        "their scores cannot be compared, start a new run under another name."
    )
