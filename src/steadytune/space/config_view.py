"""The config as a `sample_from` function sees it: other such values are computed when read."""

from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any

from steadytune.errors import did_you_mean, old_spelling


class Hole:
    """A part of a config that is not known yet."""

    is_running = False  # whether its `sample_from` function is being called right now

    def peek(self) -> Any:
        """As much of the value as has to be computed to look into it."""
        raise NotImplementedError

    def settle(self) -> Any:
        """The whole value."""
        raise NotImplementedError


def settled(value: Any) -> Any:
    return value.settle() if isinstance(value, Hole) else value


def peeked(value: Any) -> Any:
    return value.peek() if isinstance(value, Hole) else value


class Unfinished(Hole):
    """A container that holds holes. `finish` makes the real one from its items."""

    def __init__(self, items: Any, finish: Callable[[Any], Any], fields: Sequence[str]) -> None:
        self.items = items
        self._finish = finish
        self._fields = fields

    def peek(self) -> Any:
        if isinstance(self.items, dict):
            return DictView(self.items)
        return SequenceView(self.items, self._fields)

    def settle(self) -> Any:
        if isinstance(self.items, dict):
            return self._finish({key: settled(item) for key, item in self.items.items()})
        return self._finish([settled(item) for item in self.items])


class DictView(dict[Any, Any]):
    """A real dict, so that `json.dumps` and `isinstance` take it, whose reads fill the holes."""

    def keys(self) -> Any:
        return KeysView(self)

    def values(self) -> Any:
        return ValuesView(self)

    def items(self) -> Any:
        return ItemsView(self)

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            hint = did_you_mean(str(key), map(str, self))
            error = KeyError(key)
            error.add_note(f"The config has no {key!r}.{hint}")
            raise error
        return peeked(dict.__getitem__(self, key))

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            hint = did_you_mean(name, map(str, self))
            raise AttributeError(f"The config has no {name!r}.{hint}")
        return self[name]

    def __iter__(self) -> Iterator[Any]:
        # Values that are being computed are left out, so `f(**config)` does not depend on itself.
        for key, item in dict.items(self):
            if not (isinstance(item, Hole) and item.is_running):
                yield key

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __eq__(self, other: object) -> bool:
        return dict(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class SequenceView(Sequence[Any]):
    """A list or tuple whose reads fill the holes. `fields` are its names if it is a named tuple."""

    def __init__(self, items: list[Any], fields: Sequence[str]) -> None:
        self._items = items
        self._fields = fields

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [peeked(item) for item in self._items[index]]
        return peeked(self._items[index])

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields:
            raise AttributeError(name)
        return self[self._fields.index(name)]

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _DottedView(DictView):
    """Lets the old spelling reach into plain dicts: `spec.config.model.depth`."""

    def __getitem__(self, key: Any) -> Any:
        value = super().__getitem__(key)
        return _DottedView(dict.items(value)) if type(value) in (dict, DictView) else value


class OldSpelling:
    """Warns of `spec.config`, once."""

    def __init__(self) -> None:
        self._has_warned = False

    def warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            old_spelling(
                "sample_from(lambda spec: spec.config.x)",
                'sample_from(lambda config: config["x"])',
                stacklevel=5,
            )


class ConfigView(DictView):
    """The whole config, which also answers to `spec.config` and `spec["config"]`."""

    def __init__(self, items: Mapping[Any, Any], old: OldSpelling) -> None:
        super().__init__(items)
        self._old = old

    def _as_spec(self) -> DictView:
        self._old.warn()
        return _DottedView(dict.items(self))

    def __getitem__(self, key: Any) -> Any:
        return self._as_spec() if key == "config" and key not in self else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        return self._as_spec() if name == "config" else super().__getattr__(name)
