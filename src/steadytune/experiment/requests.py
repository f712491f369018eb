"""What a user may ask of a run, as plain data, and the checks that sender and driver both make.

A request is one small JSON object. Reading it unpickles nothing and runs nothing.
"""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec

from steadytune.errors import check_number, did_you_mean
from steadytune.experiment.records import Created
from steadytune.experiment.values import TAG, Encoded, Encoder, Json, decode, describe

MAX_BYTES = 2**16
MAX_DEPTH = 16
SETTINGS = ("num_samples", "max_concurrent_trials", "time_budget_s")
ADDED = "added"  # the key in `Created.origin` of the request that added the trial
PAUSED_ON_REQUEST = "paused on request"


class _Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="verb"):
    """The base of the requests. One with a field that this release does not know is refused."""


class Stop(_Request, frozen=True, tag="stop"):
    trial: str = ""  # its id, or nothing for the whole run


class Pause(_Request, frozen=True, tag="pause"):
    trial: str


class Resume(_Request, frozen=True, tag="resume"):
    trial: str


class Retry(_Request, frozen=True, tag="retry"):
    trial: str


class Add(_Request, frozen=True, tag="add"):
    values: Encoded  # a part of a config, nested or by "a/b" name


class Set(_Request, frozen=True, tag="set"):
    values: dict[str, Any]  # by one of `SETTINGS`


class Unreadable(msgspec.Struct, frozen=True):
    """Stands for a file in the mailbox that is no valid request."""

    problem: str


Request: TypeAlias = Stop | Pause | Resume | Retry | Add | Set

_decode = msgspec.json.Decoder(Request).decode
_TOO_LARGE = f"A request may have {MAX_BYTES // 2**10} kB, and this one is larger."


def verb_of(request: Request | Unreadable) -> str:
    return "" if isinstance(request, Unreadable) else str(request.__struct_config__.tag)


def is_added(created: Created) -> bool:
    """Whether a request made the trial, or the one that it restarts, and not the search."""
    return ADDED in created.origin


def to_bytes(request: Request) -> bytes:
    """A request as the mailbox holds it. Raises `ValueError` if a driver would not read it."""
    _check(request)
    data = msgspec.json.encode(request)
    if len(data) > MAX_BYTES:
        raise ValueError(_TOO_LARGE)
    return data


def from_bytes(data: bytes) -> Request | Unreadable:
    if len(data) > MAX_BYTES:
        return Unreadable(_TOO_LARGE)
    try:
        request: Request = _decode(data)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        return Unreadable(f"The request is damaged, or from a newer steadytune: {error}")
    try:
        _check(request)
    except ValueError as error:
        return Unreadable(str(error))
    return request


def encode_values(config: Mapping[Any, Any]) -> Encoded:
    """The values of `Add`. NumPy's scalars become Python's."""
    encoded: Encoded = _DataEncoder().encode(dict(config))
    return encoded


class _DataEncoder(Encoder):
    def other(self, value: Any, depth: int) -> Json:
        is_scalar = getattr(value, "shape", None) == () and hasattr(value, "item")
        if is_scalar and type(number := value.item()) in (bool, int, float, str):
            return self.encode(number, depth)
        if isinstance(value, Mapping):
            return self.encode(dict(value), depth)
        raise _not_data(describe(value))


def _not_data(what: str) -> ValueError:
    return ValueError(
        "A request holds only numbers, text, booleans, None, lists, tuples and dicts with text "
        f"keys, not {what}."
    )


def _check(request: Request) -> None:
    if isinstance(request, Add):
        _check_data(request.values, depth=0)
        if not isinstance(decode(request.values), dict):
            raise ValueError("add takes a dict of values.")
    elif isinstance(request, Set):
        _check_settings(request.values)


def _check_data(value: Json, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"A request's values may nest {MAX_DEPTH} deep, and these are deeper.")
    if isinstance(value, dict) and TAG in value:
        kind = value[TAG]
        inner = value.get("value")
        if kind == "tuple" and isinstance(inner, list) and len(value) == 2:
            _check_data(inner, depth)
        elif not (kind == "float" and inner in ("nan", "inf", "-inf") and len(value) == 2):
            raise _not_data(f"a value of the kind {describe(kind)}")
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_data(item, depth + 1)
    elif isinstance(value, int) and value.bit_length() >= 64:
        raise _not_data("an integer of 64 bits or more")


def _check_settings(values: Mapping[str, Any]) -> None:
    known = f"It takes {', '.join(SETTINGS)}."
    if not values:
        raise ValueError(f"There is nothing to set. {known}")
    for name, value in values.items():
        if name not in SETTINGS:
            advice = did_you_mean(name, SETTINGS) or f" {known}"
            raise ValueError(f"set cannot change {describe(name)}.{advice}")
        _check_data(value, depth=0)
        if name == "num_samples":
            check_number("num_samples (-1 for no limit)", value, least=-1, whole=True)
        elif value is not None and name == "max_concurrent_trials":
            check_number(f"{name} (0 for no limit)", value, least=0, whole=True)
        elif value is not None:
            check_number(f"{name} (None for no limit)", value, above=0)
            if math.isinf(value):
                raise ValueError(f"For no limit, set {name} to None.")
