"""Makes a dict of an OmegaConf config that is searched, and resolves its interpolations.

An interpolation that refers to a searched value cannot be resolved until that is drawn, so it
becomes a `sample_from`. OmegaConf alone knows what an interpolation refers to. So in a copy of the
config, each searched value is replaced by a call of a resolver, which tells when it is read.
"""

import contextlib
import contextvars
import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from omegaconf import MISSING, Container, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from steadytune.errors import log
from steadytune.space.compiler import join, keyed_items
from steadytune.space.domains import Function
from steadytune.space.unreached_ranges import is_grid, range_within

Keys = tuple[Any, ...]  # those that lead to a value

_RESOLVER = "steadytune.searched"
_read_searched: contextvars.ContextVar[Callable[[int], Any]] = contextvars.ContextVar(_RESOLVER)
_WAITS = object()  # stands for the value of an interpolation that refers to a searched one


def as_space(config: Any, place: Keys) -> Any:
    """The dict or list for an OmegaConf config, which lies at `place` in the whole space."""
    space = OmegaConf.to_container(config)
    if is_grid(space):
        return OmegaConf.to_container(config, resolve=True)
    leaves = dict(_leaves(space))
    masked = _Masked(config, place)
    for keys, written in leaves.items():
        if is_grid(written):
            _put(space, keys, masked.resolve_grid(keys))
        elif isinstance(written, str) and written == MISSING:
            log.warning(
                "%r is '???' in param_space, and trials get that text. Give it a value or a range.",
                _name(place + keys),
            )
    masked.mask_written_ranges()
    interpolated = [keys for keys, written in leaves.items() if _is_interpolation(written)]
    # A resolver, as in "${uniform:0,1}", may make a range, which others may then refer to.
    for keys in [keys for keys in interpolated if ":" in leaves[keys]]:
        with contextlib.suppress(OmegaConfBaseException):  # it is resolved again below
            value = masked.resolve_now(keys)
            if range_within(value) is not None:
                _put(space, keys, value)
                masked.mask(keys)
                interpolated.remove(keys)
    for keys in interpolated:
        _put(space, keys, masked.constant_or_function(keys))
    return space


class _Masked:
    """A copy of a config, in which the resolver stands for each searched value."""

    def __init__(self, config: Any, place: Keys) -> None:
        # The config may be a part of a larger one, which its interpolations then refer to.
        self._root, self._config = copy.deepcopy((config._get_root(), config))
        self._place = place
        # By the resolver's argument: the value's keys in the space, or None if it is not in it.
        self._searched: list[Keys | None] = []

    def resolve_grid(self, keys: Keys) -> Any:
        """A grid's options, which must be known before anything is drawn."""
        grid = _at(self._config, keys)
        resolved = OmegaConf.to_container(grid, resolve=True)
        unresolved: Any = OmegaConf.to_container(grid)
        for inner, written in _leaves(unresolved["grid_search"]):
            if inner and _is_interpolation(written):
                option = _at(resolved, ("grid_search", *inner))
                if range_within(option) is not None or "{'grid_search':" in str(option):
                    raise ValueError(
                        f"The grid of {_name(self._place + keys)!r} has {written!r}, which refers "
                        "to a searched value. Give that option a key of its own."
                    )
        return resolved

    def mask_written_ranges(self) -> None:
        for keys in _written_ranges(self._config):
            self.mask(keys)
        for keys in _written_ranges(self._root):
            self._stand_in(self._root, keys, None)

    def mask(self, keys: Keys) -> None:
        self._stand_in(self._config, keys, self._place + keys)

    def _stand_in(self, config: Any, keys: Keys, place: Keys | None) -> None:
        _overwrite(config, keys, f"${{{_RESOLVER}:{len(self._searched)}}}")
        self._searched.append(place)

    def resolve_now(self, keys: Keys) -> Any:
        """An interpolation's value, or `_WAITS` if that depends on a searched one."""
        asked = []

        def note(number: int) -> NoReturn:
            asked.append(self._searched[number])
            raise LookupError

        try:
            value = self._resolve(keys, note)
        except OmegaConfBaseException:
            if not asked:
                raise
        if None in asked:
            self._refuse_outside(keys)
        return _WAITS if asked else value

    def constant_or_function(self, keys: Keys) -> Any:
        value = self.resolve_now(keys)
        if value is _WAITS:
            return Function(functools.partial(self.resolve_for_trial, keys))
        if range_within(value) is not None:
            self._refuse_outside(keys)
        if isinstance(value, int | float | str) and not _is_interpolation(value):
            _overwrite(self._config, keys, value)  # so that "${now:%T}" is the same in every use
        return value

    def resolve_for_trial(self, keys: Keys, drawn: Any) -> Any:
        def read(number: int) -> Any:
            place = self._searched[number]
            if place is None:
                self._refuse_outside(keys)
            value = _at(drawn, place)
            if isinstance(value, dict | list):  # so that an interpolation can reach into it
                return OmegaConf.create(copy.deepcopy(value), flags={"allow_objects": True})
            return value

        return self._resolve(keys, read)

    def _resolve(self, keys: Keys, read: Callable[[int], Any]) -> Any:
        if not OmegaConf.has_resolver(_RESOLVER):
            OmegaConf.register_new_resolver(_RESOLVER, lambda number: _read_searched.get()(number))
        token = _read_searched.set(read)
        try:
            value = _at(self._config, keys)
            is_container = isinstance(value, Container)
            return OmegaConf.to_container(value, resolve=True) if is_container else value
        finally:
            _read_searched.reset(token)

    def _refuse_outside(self, keys: Keys) -> NoReturn:
        raise ValueError(
            f"{_name(self._place + keys)!r} refers to a searched value outside its own part of the "
            "config. Pass one config that holds both as param_space."
        )


def _leaves(written: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The values of an unresolved config that are no containers. A grid counts as one value."""
    if isinstance(written, dict | list) and not is_grid(written):
        for key, item in keyed_items(written):
            yield from _leaves(item, (*keys, key))
    else:
        yield keys, written


def _written_ranges(config: Any) -> list[Keys]:
    leaves = _leaves(OmegaConf.to_container(config))
    return [keys for keys, written in leaves if keys and range_within(written) is not None]


def _is_interpolation(written: Any) -> bool:
    return isinstance(written, str) and "${" in written


def _at(container: Any, keys: Keys) -> Any:
    return functools.reduce(operator.getitem, keys, container)


def _put(container: Any, keys: Keys, value: Any) -> None:
    _at(container, keys[:-1])[keys[-1]] = value


def _overwrite(config: Any, keys: Keys, value: Any) -> None:
    with read_write(_at(config, keys[:-1])):
        _put(config, keys, value)


def _name(keys: Keys) -> str:
    return functools.reduce(join, keys, "")
