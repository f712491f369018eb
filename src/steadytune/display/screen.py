"""A frame of lines at the foot of a terminal, which other output pushes down.

The cursor rests above the frame, where the next ordinary output belongs. So the frame is removed by
erasing all below the cursor, which stays right after a resize, and output that we cannot intercept
(a C library's, a child's) is never erased. rich's `Live` counts lines back instead, reads markup in
a half-printed line, and moves stderr into stdout.
"""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from steadytune.display.output import Output, is_terminal
from steadytune.errors import log

_ERASE_RIGHT = "\x1b[K"
_ERASE_BELOW = "\x1b[J"
_DOWN = "\x1bD"  # moves down a line in the same column, and scrolls if it must
_SAVE_CURSOR = "\x1b7"
_RESTORE_CURSOR = "\x1b8"


class Screen:
    """Draws and removes the frame. `is_drawn` is False once other output has removed it."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._lock = threading.RLock()  # Any thread may log a warning.
        self.is_drawn = False

    def draw(self, lines: list[str]) -> None:
        """Replace the frame. It must be narrower than the terminal, and at least a line shorter."""
        if not lines:
            self.write("")
            return
        # Going down and back up scrolls the terminal if the frame needs room. That comes first,
        # since scrolling later would move the text away from the saved position of the cursor.
        back_up = f"\x1b[{len(lines)}A"
        make_room = _DOWN * len(lines) + back_up
        body = "".join(f"\r\n{line}{_ERASE_RIGHT}" for line in lines)
        frame = f"{_SAVE_CURSOR}{body}{_ERASE_BELOW}{_RESTORE_CURSOR}"
        with self._lock:
            self.is_drawn = True
            self._output.write(f"{_ERASE_RIGHT}{make_room}{frame}")

    @contextlib.contextmanager
    def cleared(self) -> Iterator[None]:
        """Remove the frame, and keep it away for the block."""
        with self._lock:
            if self.is_drawn:
                self.is_drawn = False
                self._output.write(_ERASE_BELOW)
            yield

    def write(self, text: str) -> None:
        """Remove the frame, and write ordinary output where it was."""
        with self.cleared():
            self._output.write(text)

    @contextlib.contextmanager
    def sharing(self) -> Iterator[None]:
        """Within the block, prints and log messages to the terminal remove the frame first."""
        with contextlib.ExitStack() as undo:
            for name in ("stdout", "stderr"):
                stream = getattr(sys, name)
                if not is_terminal(stream):
                    continue
                shared = _SharedStream(stream, self)
                holders: list[tuple[object, str]] = [(sys, name)]
                # A logging handler keeps the stream that it was made with.
                for handler in (*logging.root.handlers, *log.handlers):
                    if vars(handler).get("stream") is stream:
                        holders.append((handler, "stream"))
                for holder, attribute in holders:
                    setattr(holder, attribute, shared)
                    undo.callback(_put_back, holder, attribute, ours=shared, original=stream)
            yield


def _put_back(holder: object, attribute: str, ours: object, original: TextIO) -> None:
    """Restore a stream, unless other code has replaced ours and so is in charge of it."""
    if getattr(holder, attribute) is ours:
        setattr(holder, attribute, original)


class _SharedStream:
    """Stands in for stdout or stderr, and removes the frame before each write."""

    def __init__(self, stream: TextIO, screen: Screen) -> None:
        self._stream = stream
        self._screen = screen

    def write(self, text: str) -> int:
        with self._screen.cleared():
            written = self._stream.write(text)
            self._stream.flush()
            return written

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
