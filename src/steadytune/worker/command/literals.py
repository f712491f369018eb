"""Reads a metric's value from text. `steadytune send` imports this, so it must stay light."""

import re

Literal = bool | int | float | str

_NUMBER_SYNTAX = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_FLAGS = re.ASCII | re.IGNORECASE
_NUMBER = re.compile(_NUMBER_SYNTAX, _FLAGS)
# `\S+` also takes what stands around a number, as in `0.3,`, `93%`, `"0.3"` and `tensor(0.3)`.
_AMID_PUNCTUATION = re.compile(
    rf"""(?:[a-z][\w.]*\()?[\[("']*({_NUMBER_SYNTAX})(?:[,;%|)\]}}"'].*|[.:!]*)""", _FLAGS
)
_BOOLEANS = {"true": True, "false": False}
_MAX_DIGITS = 100


def literal(text: str) -> Literal:
    """The number or the boolean that the text spells, or else the text."""
    word = text.strip()
    if not _NUMBER.fullmatch(word):
        return _BOOLEANS.get(word.lower(), text)
    is_whole = word.lstrip("+-").isdigit() and len(word) <= _MAX_DIGITS
    return int(word) if is_whole else float(word)


def printed_literal(text: str) -> Literal:
    """Like `literal`, for a piece of a program's output."""
    word = text.strip()
    match = _AMID_PUNCTUATION.fullmatch(word)
    return literal(match[1] if match else word)
