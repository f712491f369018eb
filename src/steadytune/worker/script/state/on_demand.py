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
    steps = list(dis.get_instructions(function))
    tested = set()
    guards = set()
    for place, step in enumerate(steps):
        if step.opname.startswith("POP_JUMP"):
            test = steps[max(0, place - _LONGEST_TEST) : place]
            tested |= {each.argval for each in test if isinstance(each.argval, str)}
        elif step.opname in ("STORE_GLOBAL", "STORE_ATTR") and step.argval in tested:
            guards.add(step.argval)
    return guards


def made_again(value: Any, unsent: Collection[str]) -> set[str]:
    """Those `unsent` attributes that the object's methods make unaided, and the flags for them."""
    attributes = attributes_of(value)
    found = set()
    for name, member in _members(type(value)):
        if isinstance(member, functools.cached_property) and name in unsent:
            found.add(name)
        method = member.fget if isinstance(member, property) else member
        if not isinstance(method, FunctionType) or name in ("__init__", "__post_init__"):
            continue
        steps = list(dis.get_instructions(method))
        stores = [place for place, step in enumerate(steps) if step.opname == "STORE_ATTR"]
        # The instruction just before a store loads `self`.
        made = {steps[place].argval for place in stores if "CALL" in steps[place - 2].opname}
        made.intersection_update(unsent)
        if made and (method.__code__.co_argcount == 1 or guards_of(method)):
            assigned = {steps[place].argval for place in stores}
            found |= made | {each for each in assigned if attributes.get(each) is True}
    return found


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    for base in kind.__mro__:
        yield from list(vars(base).items())
