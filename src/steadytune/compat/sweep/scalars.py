"""What an unquoted word of a sweep file means.

YAML 1.1, which PyYAML follows, reads `1e-6` as text, `010` as 8, `1:30` as 90 and `2024-01-31` as
a date. Nobody who writes a sweep means those, so the rules are our own.
"""

import math
import re

Scalar = bool | int | float | str | None

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL", "None")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF"), math.inf),
    **dict.fromkeys(("-.inf", "-.Inf", "-.INF"), -math.inf),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
# W&B reads these as true and false, but they may as well be meant as words.
SWITCHES = {
    **dict.fromkeys(("yes", "Yes", "YES", "on", "On", "ON"), True),
    **dict.fromkeys(("no", "No", "NO", "off", "Off", "OFF"), False),
}

_DIGITS = r"(?:[0-9]+|[0-9]{1,3}(?:_[0-9]{3})+)"  # underscores only between thousands
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_HEXADECIMAL = re.compile(r"[-+]?0x[0-9a-fA-F]+")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 100  # characters


def as_number(text: str) -> int | float | None:
    """The number that `text` spells, if it spells one."""
    if len(text) > _LONGEST_NUMBER:
        return None
    if _INTEGER.fullmatch(text):
        return int(text)
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    return float(text) if _FLOAT.fullmatch(text) else None


def resolve(text: str) -> Scalar:
    """The value of an unquoted word. One of `SWITCHES` stays text, for the caller to decide on."""
    if text in _WORDS:
        return _WORDS[text]
    number = as_number(text)
    return text if number is None else number


def has_leading_zero(text: str) -> bool:
    return re.fullmatch(r"[-+]?0[0-9]+", text) is not None
