"""Finds results in a program's output. It does no I/O.

A `Screen` turns one stream's bytes into lines as a terminal would show them, and gives the values
on each line that is finished. `Results` gathers the values of neighbouring lines into results.
"""

import codecs
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from steadytune.worker.command.literals import printed_literal

Patterns = Mapping[str, re.Pattern[str]]
Found = dict[str, str]  # the text that each metric's pattern has captured

# What ends a frame, which is one drawing of a line: a new line, or a move back or up.
_MOVE = re.compile(r"(\n|\r|\x08\x08*|\x1b\[\d{0,4}[AFG])")
_LONGEST_MOVE = 7
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|\(B)")
_BAR = re.compile(r"(\d{1,3})%\|")  # as tqdm draws it
_MAX_FRAME = 2**16  # a longer frame is searched in pieces
_OVERLAP = 2**12  # of those pieces, and so the longest match that is sure to be found
_MAX_ROWS = 100  # how far up the cursor can go
HOLD_S = 1.0  # how long a result waits for a metric that the last result did without


def compile_patterns(metrics: object) -> dict[str, re.Pattern[str]]:
    """Raise unless this maps names to regular expressions with one group each."""
    example = r'such as {"loss": r"val_loss=(\S+)"}'
    if not isinstance(metrics, Mapping):
        raise TypeError(f"metrics must be a dict of patterns, {example}, not {metrics!r}.")
    compiled = {}
    for name, pattern in metrics.items():
        source = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
        if not isinstance(name, str) or not isinstance(source, str):
            raise TypeError(
                f"metrics must map names to patterns, {example}, not {name!r} to {pattern!r}."
            )
        try:
            compiled[name] = re.compile(pattern)
        except re.error as error:
            raise ValueError(
                f"The pattern for {name!r} is not a regular expression: {error}."
            ) from None
        if compiled[name].groups != 1:
            raise ValueError(
                f"The pattern for {name!r} has {compiled[name].groups} groups. It needs one, "
                f"around the value, {example}. Write any other as (?:...)."
            )
    return compiled


@dataclass
class _Row:
    """One line of the screen, which may be drawn many times."""

    drawn: Found = field(default_factory=dict)  # the latest values, which are not yet given
    given: Found = field(default_factory=dict)
    percent: int = 0  # of the progress bar that was last drawn here
    is_bar_running: bool = False


class Screen:
    """Reads one stream, and calls `give` with the values on each line that is finished."""

    def __init__(self, patterns: Patterns, give: Callable[[Found], None]) -> None:
        self._patterns = patterns
        self._give = give
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._frame = ""  # the text since the last move
        self._found_earlier: Found = {}  # in the part of a long frame that has been dropped
        self._rows = [_Row()]
        self._cursor = 0  # an index into `_rows`

    def feed(self, data: bytes) -> None:
        # Only the frame's end is split again, since that may hold the start of a move.
        pieces = _MOVE.split(self._frame[-_LONGEST_MOVE:] + self._decoder.decode(data))
        pieces[0] = self._frame[:-_LONGEST_MOVE] + pieces[0]
        self._frame = pieces.pop()
        for frame, move in zip(pieces[::2], pieces[1::2], strict=True):
            self._draw(frame)
            if move == "\n":
                self._move_down()
            elif move[-1] in "AF":
                self._cursor = max(0, self._cursor - int(move[2:-1] or 1))
        if len(self._frame) > _MAX_FRAME:
            text = _ESCAPE.sub("", self._frame)
            cut = max(0, len(text) - _OVERLAP)
            self._found_earlier = self._search(text, before=cut) | self._found_earlier
            self._frame = text[cut:]

    def close(self) -> None:
        """The stream has ended, so all its lines are finished."""
        self._draw(self._frame)
        self._frame = ""
        for row in self._rows:
            self._finish(row)

    def _draw(self, frame: str) -> None:
        text = _ESCAPE.sub("", frame)
        if not text.strip() and not self._found_earlier:
            return
        row = self._rows[self._cursor]
        bar = _BAR.search(text) if "%|" in text else None
        if bar:
            if int(bar[1]) < row.percent:  # the next epoch's bar has taken the last one's place
                self._finish(row)
            row.percent = int(bar[1])
        row.is_bar_running = bool(bar) and row.percent < 100 and text.rstrip().endswith("]")
        found = self._search(text, before=len(text)) | self._found_earlier
        self._found_earlier = {}
        row.drawn |= found

    def _search(self, text: str, before: int) -> Found:
        found = {}
        for name, pattern in self._patterns.items():
            match = pattern.search(text)
            if match and match[1] and match.start() < before:
                found[name] = match[1]
        return found

    def _move_down(self) -> None:
        row = self._rows[self._cursor]
        if not row.is_bar_running:  # or the cursor only steps down to draw an inner bar
            self._finish(row)
        self._cursor += 1
        if self._cursor == len(self._rows):
            self._rows.append(_Row())
        if len(self._rows) > _MAX_ROWS:
            self._finish(self._rows.pop(0))
            self._cursor -= 1

    def _finish(self, row: _Row) -> None:
        """Give the row's values, unless it has only been drawn again as it was."""
        drawn = row.drawn
        row.drawn = {}
        if drawn and drawn != row.given:
            row.given = drawn
            self._give(drawn)


class Results:
    """Gathers values into a result until it has every metric, or one of them comes again."""

    def __init__(self, patterns: Patterns, report: Callable[[dict[str, object]], None]) -> None:
        self._names = set(patterns)
        self._report = report
        self._gathered: Found = {}
        self._last_names: set[str] = set()  # those of the last result
        self._held_since: float | None = None
        self.has_reported = False

    def add(self, found: Found) -> None:
        if found.keys() & self._gathered.keys():
            self.flush()
        self._gathered |= found
        if self._gathered.keys() == self._names:
            self.flush()

    def tick(self, now: float) -> None:
        """Keep a metric that is seldom printed from making every result an epoch late."""
        if not self._gathered or self._gathered.keys() != self._last_names:
            self._held_since = None
        elif self._held_since is None:
            self._held_since = now
        elif now - self._held_since >= HOLD_S:
            self.flush()

    def flush(self) -> None:
        gathered = self._gathered
        self._gathered = {}
        self._held_since = None
        if gathered:
            self._last_names = set(gathered)
            self.has_reported = True
            self._report({name: printed_literal(text) for name, text in gathered.items()})
