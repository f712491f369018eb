"""What code opens or loads when it is first needed, and the flags in which it notes that.

A trial must not get such a flag without the thing itself, or it would never make its own.
"""

import dis
import functools
from collections.abc import Collection, Iterator
from types import FunctionType
from typing import Any

from steadytune.worker.script.state.survey import attributes_of

_LONGEST_TEST = 4  # in instructions, from a name to the jump that depends on it


def guards_of(function: FunctionType) -> set[Any]:
    """The globals and attributes that a function tests and then assigns."""
    instructions = list(dis.get_instructions(function))
    tested = set()
    guards = set()
    for index, instruction in enumerate(instructions):
        if instruction.opname.startswith("POP_JUMP"):
            test = instructions[max(0, index - _LONGEST_TEST) : index]
            tested |= {each.argval for each in test if isinstance(each.argval, str)}
        elif instruction.opname in ("STORE_GLOBAL", "STORE_ATTR") and instruction.argval in tested:
            guards.add(instruction.argval)
    return guards


def made_again(value: Any, unsent: Collection[str]) -> set[str]:
    """Those `unsent` attributes that the object makes again by itself, and their flags.

    A method counts as making one if it assigns it the result of a call, and either takes no
    arguments or tests something before it assigns that. A flag is any attribute that the method
    also assigns, and that is True.
    """
    attributes = attributes_of(value)
    found = set()
    for name, member in _members(type(value)):
        if isinstance(member, functools.cached_property) and name in unsent:
            found.add(name)
        method = member.fget if isinstance(member, property) else member
        if not isinstance(method, FunctionType) or name in ("__init__", "__post_init__"):
            continue
        assigned, made = _attributes_assigned_by(method)
        made.intersection_update(unsent)
        if made and (method.__code__.co_argcount == 1 or guards_of(method)):
            flags = {each for each in assigned if attributes.get(each) is True}
            found |= made | flags
    return found


def _attributes_assigned_by(method: FunctionType) -> tuple[set[str], set[str]]:
    """All attributes that it assigns, and those of them that get the result of a call."""
    instructions = list(dis.get_instructions(method))
    assigned = set()
    from_calls = set()
    for index, instruction in enumerate(instructions):
        if instruction.opname == "STORE_ATTR":
            assigned.add(instruction.argval)
            # The instruction just before a store loads `self`. The one before that gave the value.
            if "CALL" in instructions[index - 2].opname:
                from_calls.add(instruction.argval)
    return assigned, from_calls


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    for base in kind.__mro__:
        yield from list(vars(base).items())
