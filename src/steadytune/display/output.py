"""Writing to a stream that may be closed, broken or unable to hold every character."""

import contextlib
import os
from typing import TextIO


def is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty()
    except (AttributeError, OSError, ValueError):
        return False


class Output:
    """Writes text to a stream, and drops a write that fails, so that printing never ends a run."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._encoding = getattr(stream, "encoding", None) or "utf-8"

    def encodable(self, text: str) -> str:
        """`text` with escapes for the characters that the stream's encoding lacks."""
        return text.encode(self._encoding, "backslashreplace").decode(self._encoding)

    def write(self, text: str) -> None:
        if self._stream is None:
            return
        try:
            self._stream.write(self.encodable(text))
            self._stream.flush()
        except BrokenPipeError:
            _discard(self._stream)
            self._stream = None
        except (OSError, ValueError):
            pass


def _discard(stream: TextIO) -> None:
    """Point a broken stream at the null device.

    Otherwise a callback's next print would fail, and so would Python's flush at exit.
    """
    with contextlib.suppress(AttributeError, OSError, ValueError), open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())
