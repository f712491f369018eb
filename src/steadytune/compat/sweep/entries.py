"""A value of a sweep file, the checks on it, and errors and notes that name its line."""

import contextlib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from steadytune.compat.sweep.scalars import SWITCHES, as_number, has_leading_zero, resolve
from steadytune.display.text import shorten
from steadytune.errors import TuneError, did_you_mean

_LONGEST_QUOTE = 60  # characters of the file that a message repeats


@dataclass
class Source:
    """The file, and the notes on it so far."""

    path: str
    _notes: dict[tuple[int, str], None] = field(default_factory=dict)  # an ordered set

    def error(self, line: int, text: str) -> TuneError:
        return TuneError(f"{self.path}, line {line}: {text}")

    def note(self, line: int, text: str) -> None:
        self._notes[line, text] = None

    @property
    def notes(self) -> list[str]:
        return [f"{self.path}, line {line}: {text}" for line, text in sorted(self._notes)]


def quoted(text: str) -> str:
    return repr(shorten(text, _LONGEST_QUOTE))


def nearest(word: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest valid word, or all of them if none is near."""
    return did_you_mean(word[:_LONGEST_QUOTE], known) or f" Use one of: {', '.join(known)}."


@dataclass(frozen=True)
class Entry:
    """A mapping, a list or a scalar. A scalar is kept as the text that was written."""

    source: Source
    line: int  # of its key, if it has one
    content: "dict[str, Entry] | list[Entry] | str"
    key: str = ""
    is_quoted: bool = False
    has_anchor: bool = False

    def error(self, text: str) -> TuneError:
        return self.source.error(self.line, text)

    def note(self, text: str) -> None:
        self.source.note(self.line, text)

    @property
    def label(self) -> str:
        """What a message calls it."""
        return quoted(self.key) if self.key else "This"

    @property
    def is_null(self) -> bool:
        is_plain = isinstance(self.content, str) and not self.is_quoted
        return is_plain and resolve(str(self.content)) is None

    def must_be(self, wanted: str, advice: str = "") -> TuneError:
        """The error for a value of the wrong kind."""
        if isinstance(self.content, str):
            found = quoted(self.content) if self.content else "empty"
        else:
            found = "a list" if isinstance(self.content, list) else "a mapping"
        return self.error(f"{self.label} must be {wanted}, but it is {found}.{advice}")

    def mapping(self) -> "dict[str, Entry]":
        if isinstance(self.content, dict):
            return self.content
        lacks_space = isinstance(self.content, str) and ":" in self.content
        raise self.must_be("a mapping", " Put a space after each colon." if lacks_space else "")

    def fields(self, known: Collection[str]) -> "dict[str, Entry]":
        """A mapping whose keys are all in `known`. Those that are set to nothing are left out."""
        given = self.mapping()
        for key, entry in given.items():
            if key not in known:
                place = f" in {self.label}" if self.key else ""
                raise entry.error(f"There is no key {quoted(key)}{place}.{nearest(key, known)}")
        return {key: entry for key, entry in given.items() if not entry.is_null}

    def items(self) -> "list[Entry]":
        if not isinstance(self.content, list):
            raise self.must_be("a list")
        return self.content

    def text(self) -> str:
        """A scalar as it was written, even if it looks like a number."""
        if not isinstance(self.content, str):
            raise self.must_be("text")
        return self.content

    def word(self, known: Collection[str]) -> str:
        """One of `known`, which may be written in capitals."""
        text = self.text()
        if text.lower() not in known:
            raise self.error(f"{self.label} cannot be {quoted(text)}.{nearest(text, known)}")
        return text.lower()

    def number(self, *, above: float = -math.inf) -> int | float:
        """A finite number. Quotes are allowed, as people add them to `1e-6` for other readers."""
        number = as_number(self.content.strip()) if isinstance(self.content, str) else None
        if number is None or not math.isfinite(number):
            has_comma = isinstance(self.content, str) and "," in self.content
            raise self.must_be("a number", " Write it without a comma." if has_comma else "")
        if number <= above:
            raise self.must_be(f"above {above:g}")
        return number

    def whole(self, *, above: float = -math.inf) -> int:
        number = self.number(above=above)
        if number != int(number):
            raise self.must_be("a whole number")
        return int(number)

    def flag(self) -> bool:
        text = self.text()
        value = SWITCHES.get(text, resolve(text))
        if not isinstance(value, bool):
            raise self.must_be("true or false")
        return value

    def value(self, *, is_among_words: bool = False) -> Any:
        """As plain data. A `no` is false, unless it is among words, as in `[no, fp16, bf16]`."""
        content = self.content
        if isinstance(content, dict):
            return {key: entry.value() for key, entry in content.items()}
        if isinstance(content, list):
            has_words = any(entry._is_word for entry in content)
            return [entry.value(is_among_words=has_words) for entry in content]
        if self.is_quoted:
            return content
        if content in SWITCHES and not is_among_words:
            self.note(
                f"{content} is read as {SWITCHES[content]}, as W&B reads it. "
                f'For the word, write "{content}".'
            )
            return SWITCHES[content]
        value = resolve(content)
        if has_leading_zero(content):
            self.note(f'{content} is read as the number {value}. For text, write "{content}".')
        return value

    @property
    def _is_word(self) -> bool:
        if not isinstance(self.content, str):
            return False
        is_text = isinstance(resolve(self.content), str) and self.content not in SWITCHES
        return self.is_quoted or is_text


def require(owner: Entry, fields: Mapping[str, Entry], key: str, example: str) -> Entry:
    """The field `key` of `owner`, or an error that shows how to write it."""
    if key not in fields:
        name = owner.label if owner.key else "The sweep"
        raise owner.error(f"{name} needs {key!r}, as in `{key}: {example}`.")
    return fields[key]


@contextlib.contextmanager
def blaming(owner: Entry, fields: Mapping[str, Entry] | None = None) -> Iterator[None]:
    """Give a line to the library's own complaints about settings.

    It is the line of the field that the message names first, or else that of `owner`.
    """
    try:
        yield
    except (TypeError, ValueError, ImportError) as error:
        message = str(error)
        named = (word for word in re.findall(r"\w+", message) if fields and word in fields)
        culprit = (fields or {}).get(next(named, ""), owner)
        raise culprit.error(shorten(message, 500)) from None
