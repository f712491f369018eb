"""Reads a YAML file into entries, within limits.

The tree is built from the parser's events, so that a file past a limit is refused at the line where
it passes it. An alias shares its anchor's entries, but counts as if they were written out again.
"""

import dataclasses
import glob
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from steadytune.compat.sweep.entries import Entry, Source, quoted
from steadytune.compat.sweep.scalars import as_number
from steadytune.errors import TuneError, did_you_mean

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # keys, scalars, lists and mappings, with every alias written out
MAX_CHARACTERS = 4 * 2**20  # of all those together

# Only the parser is used. The one in C is quicker, and allows a tab after a colon.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG_PREFIX = "tag:yaml.org,2002:"
_HARMLESS_TAGS = ("str", "int", "float", "bool", "null", "seq", "map")
_MERGE = "<<"
_TOO_DEEP = f"The nesting is deeper than the limit of {MAX_DEPTH}."

# What a word processor or a web page puts in place of plain characters.
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff]")
_CURLY_QUOTES = tuple("\u2018\u2019\u201c\u201d\u201e")
_DASH_BEFORE_WORD = re.compile("[\u2010-\u2015\u2212]+[-.0-9A-Za-z]")
_ODD_SPACE_ADVICE = "Here is a non-breaking or invisible space. Replace it with a plain space."
# The likely cause of a syntax error, by a pattern in the bytes of its line.
_CAUSES = {
    rb"^[ \0]*\t": "The line is indented with a tab. YAML needs spaces.",
    rb"\xc2\xa0|\xa0\0|\0\xa0": _ODD_SPACE_ADVICE,
    rb"\xe2\x80[\x98\x99\x9c\x9d]": "Replace the curly quotes with straight ones.",
    rb"\[.*\$\{": 'Within [brackets], put each macro in quotes: "${args}".',
    rb"\t": "The line has a tab. Replace it with spaces.",
    rb'"[^"]*\\': "A backslash in double quotes is an escape. Use single quotes.",
}


def read_document(path: str) -> Entry:
    """The file's one document. Raises `TuneError` with the line of whatever is wrong."""
    if path.endswith((".py", ".sh")):
        raise TuneError(
            f"{path} is a script. Give a sweep file: YAML with `program`, `method` and "
            "`parameters`."
        )
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        advice = _suggest_file(path) if isinstance(error, FileNotFoundError) else ""
        raise TuneError(f"Cannot read the sweep file {path}: {error.strerror}.{advice}") from None
    if len(data) > MAX_BYTES:
        raise TuneError(f"{path} is larger than 1 MiB, the limit for a sweep file.")
    source = Source(path)
    try:
        return _Builder(source, yaml.parse(data, _LOADER)).document()
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        problem = f"The file is not UTF-8 or UTF-16 text ({error.reason}). Save it as UTF-8."
        raise source.error(line, problem) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, data.splitlines(), error) from None


def _suggest_file(path: str) -> str:
    folder, name = os.path.split(path)
    return did_you_mean(name[:100], glob.glob("*.y*ml", root_dir=folder or "."))


def _syntax_error(source: Source, lines: list[bytes], error: yaml.MarkedYAMLError) -> TuneError:
    """The parser's complaint, with its likely cause if that shows in the lines it points to."""
    numbers = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
    if "nesting depth" in str(error.problem):  # The parser looks ahead, and has a limit too.
        return source.error(numbers[0], _TOO_DEEP)
    problem = f"This is not valid YAML: {error.problem}"
    for number in numbers:
        line = lines[number - 1][:1000] if number <= len(lines) else b""
        for pattern, cause in _CAUSES.items():
            if re.search(pattern, line):
                return source.error(number, f"{problem}. {cause}")
    if error.context and len(set(numbers)) == 2:
        problem += f", {error.context} that begins on line {numbers[1]}"
    advice = "Check the indentation, the colons, and that each bracket and quote is closed."
    return source.error(min(numbers[0], max(len(lines), 1)), f"{problem}. {advice}")


class _Anchored(NamedTuple):
    """An anchor's entry, and what each alias of it adds towards the limits."""

    entry: Entry
    values: int
    characters: int
    height: int


class _Builder:
    """Makes entries of the parser's events."""

    def __init__(self, source: Source, events: Iterator[Any]) -> None:
        self._source = source
        self._events = events
        self._anchors: dict[str, _Anchored | None] = {}  # None until the anchor's value has ended
        self._values = 0
        self._characters = 0
        self._deepest = 0  # within the value that is being read

    def document(self) -> Entry:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._count(_line(event), values=1, characters=0, depth=0)
                entry = self._entry(next(self._events), depth=1)
                if not entry.is_null:
                    documents.append(entry)
            if len(documents) > 1:
                raise self._source.error(
                    _line(event), "A second document begins here. Keep one sweep in a file."
                )
        if not documents:
            raise self._source.error(1, "The file is empty. It needs a method and parameters.")
        return documents[0]

    def _count(self, line: int, *, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._source.error(line, _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise self._source.error(
                line,
                f"With its aliases written out, the file passes the limit of {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS:,} characters here.",
            )

    def _entry(self, event: Any, depth: int) -> Entry:
        """Read the value that `event` begins."""
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if not event.anchor:
            return self._written(event, depth)
        values = self._values
        characters = self._characters
        deepest = self._deepest
        self._deepest = depth
        self._anchors[event.anchor] = None
        entry = self._written(event, depth)
        self._anchors[event.anchor] = _Anchored(
            entry, self._values - values, self._characters - characters, self._deepest - depth
        )
        self._deepest = max(self._deepest, deepest)
        return dataclasses.replace(entry, has_anchor=True)

    def _alias(self, event: Any, depth: int) -> Entry:
        name = event.anchor
        line = _line(event)
        if name not in self._anchors:
            advice = did_you_mean(name[:100], self._anchors) or " If it is text, put it in quotes."
            raise self._source.error(line, f"No anchor above is named {quoted(name)}.{advice}")
        anchored = self._anchors[name]
        if anchored is None:
            raise self._source.error(
                line, f"The alias {quoted(name)} is recursive: it lies within its own anchor."
            )
        entry, values, characters, height = anchored
        self._count(line, values=values, characters=characters, depth=depth + height)
        return entry

    def _written(self, event: Any, depth: int) -> Entry:
        line = _line(event)
        self._count(line, values=1, characters=len(getattr(event, "value", "")), depth=depth)
        tag = (event.tag or "").removeprefix(_TAG_PREFIX)
        if tag and tag not in _HARMLESS_TAGS:
            raise self._source.error(line, f"The tag {quoted(tag)} is not read. Use plain values.")
        if isinstance(event, yaml.ScalarEvent):
            return self._scalar(event, tag)
        if isinstance(event, yaml.SequenceStartEvent):
            return Entry(self._source, line, list(self._children(depth)))
        return Entry(self._source, line, self._mapping(depth))

    def _scalar(self, event: Any, tag: str) -> Entry:
        text: str = event.value
        if tag == "float" and (number := as_number(text)) is not None:
            text = repr(float(number))
        is_quoted = tag == "str" if tag else bool(event.style)
        entry = Entry(self._source, _line(event), text, is_quoted=is_quoted)
        if "\0" in text:
            raise entry.error("This holds a null character, which no command can be given.")
        if not is_quoted:
            _check_plain(entry, is_wrapped=event.end_mark.line > event.start_mark.line)
        return entry

    def _children(self, depth: int) -> Iterator[Entry]:
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield self._entry(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, Entry]:
        own: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        children = self._children(depth)
        for key, value in zip(children, children, strict=True):
            if not isinstance(key.content, str):
                raise key.error("A key must be a name, not a list or a mapping.")
            name = key.content
            entry = dataclasses.replace(value, key=name, line=key.line)
            if name == _MERGE and not key.is_quoted:
                # Of several mappings that are merged, the first to have a key wins.
                for other in entry.content if isinstance(entry.content, list) else [entry]:
                    for inherited_name, inherited in other.mapping().items():
                        merged.setdefault(inherited_name, inherited)
            elif name in own:
                advice = "Merge the two." if isinstance(entry.content, dict) else "Keep one."
                raise key.error(
                    f"{quoted(name)} is a duplicate of the key on line {own[name].line}. {advice}"
                )
            else:
                own[name] = entry
        return merged | own


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _check_plain(entry: Entry, *, is_wrapped: bool) -> None:
    """Refuse unquoted text that is valid YAML, but almost surely not what was meant."""
    text = entry.text()
    if _ODD_SPACE.search(text):
        raise entry.error(_ODD_SPACE_ADVICE)
    if text.startswith(_CURLY_QUOTES):
        raise entry.error(f"{quoted(text)} has curly quotes. Replace them with straight ones.")
    if _DASH_BEFORE_WORD.match(text):
        raise entry.error(f"{quoted(text)} begins with a typographic dash. Type - in its place.")
    if is_wrapped and " - " in text:
        raise entry.error(
            f"The lines from here on are read as one value, {quoted(text)}. "
            "Give the items of a list the same indentation."
        )
