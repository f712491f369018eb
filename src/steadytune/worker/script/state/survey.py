"""`Survey`: the code that has led up to `fit`, and what it can see."""

import dis
import functools
import itertools
import linecache
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from steadytune.worker.libraries import is_library_file

_MAX_SETTINGS = 1000  # a dict with this many items is data, and is not searched for seeds
_VARIABLE_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")


def attributes_of(value: object) -> dict[str, Any]:
    """An object's `__dict__`, without waking a proxy or a lazy module as `vars` would."""
    try:
        attributes: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes


def is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)


@functools.lru_cache(maxsize=256)
def instructions_of(code: CodeType) -> tuple[dis.Instruction, ...]:
    """Disassembling is slow, and each piece of code is read several times."""
    return tuple(dis.get_instructions(code))


class Scope(NamedTuple):
    """A piece of the user's code, and its variables."""

    code: CodeType
    variables: Mapping[str, Any]

    def expressions(self) -> Iterator[tuple[Any, dis.Instruction]]:
        """The value of each variable or dotted name in the code, with the instruction after it."""
        loaded: Any = None  # the value of the expression that the last instruction ended
        for instruction in instructions_of(self.code):
            if instruction.opname == "EXTENDED_ARG":
                continue
            owner = loaded
            loaded = None
            if owner is not None:
                yield owner, instruction
            if instruction.opname.startswith(_VARIABLE_LOADS):
                # Newer Pythons load two variables in one instruction.
                name = (
                    instruction.argval[-1]
                    if isinstance(instruction.argval, tuple)
                    else instruction.argval
                )
                loaded = self.variables.get(name)
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                loaded = attributes_of(owner).get(instruction.argval)


class Survey:
    """Looks at the calls in progress, a notebook's cells, and the script's functions they name."""

    def __init__(self, trainable: Any) -> None:
        self.script = attributes_of(sys.modules["__main__"])  # its globals
        self.scopes = [*self._calls_in_progress(), *self._cells()]
        self.functions: list[FunctionType] = []  # those of the user's modules that are named
        seen = {id(trainable)}
        for scope in self.scopes:  # the list grows meanwhile
            for value, _ in scope.expressions():
                if type(value) is FunctionType and id(value) not in seen:
                    seen.add(id(value))
                    if value.__globals__ is self.script:
                        self.scopes.append(Scope(value.__code__, self.script))
                    elif not is_library_file(value.__code__.co_filename):
                        self.functions.append(value)
        # Every global and attribute name in the scopes.
        self.names = {name for scope in self.scopes for name in scope.code.co_names}

    def _calls_in_progress(self) -> Iterator[Scope]:
        for frame, _ in traceback.walk_stack(sys._getframe()):
            is_scripts = frame.f_globals is self.script
            if is_scripts or not is_library_file(frame.f_code.co_filename):
                yield Scope(frame.f_code, {**frame.f_globals, **frame.f_locals})

    def _cells(self) -> Iterator[Scope]:
        for source in set(self.script.get("_ih", ())):  # IPython's history
            try:
                with warnings.catch_warnings(action="ignore"):
                    code = compile(source, "<cell>", "exec")
            except (SyntaxError, ValueError):
                continue
            yield Scope(code, self.script)

    @functools.cached_property
    def modules(self) -> dict[str, dict[str, Any]]:
        """The globals of each module that a trial could import, in the order they were finished."""
        found = {}
        for name, module in list(sys.modules.items()):
            attributes = attributes_of(module)
            # One that is still being imported is what called `fit`, and must not run again.
            is_running = getattr(attributes.get("__spec__"), "_initializing", False)
            is_script = attributes is self.script or name.endswith("__main__")
            if attributes.get("__name__") == name and not is_running and not is_script:
                found[name] = attributes
        return found

    @functools.cached_property
    def own_modules(self) -> dict[str, dict[str, Any]]:
        """Those of `modules` that are not installed."""
        own = {}
        for name, attributes in self.modules.items():
            file = attributes.get("__file__")
            if isinstance(file, str) and not is_library_file(file):
                own[name] = attributes
        return own

    @functools.cached_property
    def names_a_seed(self) -> bool:
        """Whether the code has a number for a `seed`, and uses no seed that is None."""
        used = [seed for scope in self.scopes for seed in _seeds_used_in(scope)]
        if any(seed is None for seed in used):
            return False
        kept = (value for name, value in self._named_values() if _is_seed_name(name))
        return any(type(seed) is int for seed in itertools.chain(used, kept))

    def spells_out(self, number: int) -> bool:
        """Whether this very number is in the user's code, variables or command line."""
        if any(type(value) is int and value == number for _, value in self._named_values()):
            return True
        files = {scope.code.co_filename for scope in self.scopes}
        files.update(attributes["__file__"] for attributes in self.own_modules.values())
        lines = [line for file in files for line in linecache.getlines(file)]
        text = "".join([*lines, *self.script.get("_ih", ()), *getattr(sys, "orig_argv", ())])
        text = text.replace("_", "").lower()
        return f"{number}" in text or f"{number:x}" in text

    def _named_values(self) -> Iterator[tuple[Any, Any]]:
        """The variables, and what those that may hold settings have in them."""
        for scope in self.scopes:
            for name in (*scope.code.co_names, *scope.code.co_varnames):
                value = scope.variables.get(name)
                yield name, value
                if type(value) is dict:
                    if len(value) < _MAX_SETTINGS:
                        yield from list(value.items())
                elif not is_module(value) or value.__name__ in self.own_modules:  # type: ignore[union-attr]
                    yield from list(attributes_of(value).items())


def _is_seed_name(name: object) -> bool:
    return isinstance(name, str) and name.lower().endswith("seed")


def _seeds_used_in(scope: Scope) -> Iterator[Any]:
    """What the code reads under a seed's name, and the constants that it passes to a `seed`."""
    instructions = (
        instruction
        for instruction in instructions_of(scope.code)
        if instruction.opname != "PUSH_NULL"
    )
    for instruction, following in itertools.pairwise(instructions):
        if not instruction.opname.startswith("LOAD_") or not _is_seed_name(instruction.argval):
            continue
        if instruction.opname.startswith(_VARIABLE_LOADS) and instruction.argval in scope.variables:
            yield scope.variables[instruction.argval]
        if following.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            yield following.argval
        elif following.opname in ("PRECALL", "CALL") and following.arg == 0:
            yield None  # as in `seed()`
    for owner, instruction in scope.expressions():
        parts = owner if type(owner) is dict else attributes_of(owner)
        if _is_seed_name(instruction.argval) and instruction.argval in parts:
            yield parts[instruction.argval]
