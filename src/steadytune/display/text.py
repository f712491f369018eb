"""Values as short text. Whatever came from the user passes through `safe` before it is shown."""

import reprlib
from collections.abc import Mapping
from itertools import islice
from typing import Any

_shortener = reprlib.Repr()
_shortener.maxstring = 100
_shortener.maxother = 100


def safe(text: str) -> str:
    """`text` with control characters spelt out, so that no terminal acts on them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def harmless(text: str) -> str:
    """Spell out control characters but for newlines and tabs. A carriage return ends a line."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return "\n".join("\t".join(map(safe, line.split("\t"))) for line in lines)


def clip(text: str, limit: int) -> str:
    """`text`, safe and on one line, in at most `limit` characters."""
    # Only the start is looked at, so that a huge text costs no more than a short one.
    start = text[: 4 * limit]
    line = safe(" ".join(start.split()))
    if len(line) <= limit and len(start) == len(text):
        return line
    return f"{line[: limit - 3]}..."


def shorten(text: str, limit: int) -> str:
    """Like `clip`, but it keeps spaces and spells out line breaks, which tell values apart."""
    line = safe(text[: limit + 1])
    return line if len(line) <= limit else f"{line[: max(limit - 3, 0)]}..."


def brief(value: Any, digits: int = 4, limit: int = 40) -> str:
    """A value for a table or a status line."""
    if isinstance(value, float):
        # An exponent would be longer than the digits that it saves.
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
    return shorten(value if isinstance(value, str) else exact(value), limit)


def exact(value: Any) -> str:
    """A value as code would spell it, unless it is long."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "<a huge integer>"  # repr refuses the largest.
    if getattr(value, "shape", None) == ():
        return shorten(str(value), 100)  # 0.1, not np.float64(0.1)
    if hasattr(value, "dtype"):
        return clip(_shortener.repr(value), 100)  # NumPy pads and wraps an array's text.
    return shorten(_shortener.repr(value), 100)


def pairs(values: Mapping[str, Any], limit: int = 8) -> str:
    """As in `lr=0.01, size=8`."""
    shown = [f"{clip(name, 40)}={brief(value)}" for name, value in islice(values.items(), limit)]
    if len(values) > limit:
        shown.append("...")
    return ", ".join(shown)


def duration(seconds: float) -> str:
    """As in `2.5s`, `42s`, `1m05s` or `3h20m`."""
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02d}m"
    return f"{minutes}m{rest:02d}s" if minutes else f"{rest}s"


def size(count: float) -> str:
    """A number of bytes, as in `1.5 GB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def counted(count: int, noun: str) -> str:
    """As in `1 trial` or `2,000 trials`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
