"""The journal's bytes and file names, which readers and writers share. See docs/format.md."""

import re
import zlib

import msgspec

from steadytune.experiment.records import Entry

FORMAT = 2  # the version that is written, and the newest that can be read
FIRST_CHAINED_FORMAT = 2  # from this version on, an entry names the checksum of the one before

SEGMENT_NAME = re.compile(r"(\d{8})\.jsonl")
MERGED_NAME = re.compile(r"(\d{8})-(\d{8})\.jsonl")

BODY_START = len(b'{"sum":"00000000",')  # where in a line the bytes under its checksum begin
_CHECKSUM_DIGITS = slice(len(b'{"sum":"'), len(b'{"sum":"00000000'))


class Header(msgspec.Struct):
    """The first line of a segment. A segment was written in a bucket if it names a `writer`."""

    format: int
    previous: int = 0  # how many bytes of the segment before this one count
    writer: str = ""  # in a bucket: a random token of the driver that wrote the segment
    size: int = 0  # in a bucket: how many bytes of entries follow this line
    token: str = ""  # in a folder: tells this segment from a rival's of the same number


_encode = msgspec.json.Encoder().encode
decode_entry = msgspec.json.Decoder(Entry).decode


def seal(value: Entry | Header) -> bytes:
    """One line: the value as a JSON object whose first key is the CRC-32 of the rest."""
    body = _encode(value)[1:]  # without the opening brace, which goes before the checksum
    return b'{"sum":"%08x",%b\n' % (zlib.crc32(body), body)


def checksum_of(line: bytes) -> int:
    """The checksum that a line claims, which the next entry names as `after`."""
    return int(line[_CHECKSUM_DIGITS], 16)


def is_whole(line: bytes) -> bool:
    """Whether a line, given without its newline, matches the checksum that it claims."""
    return line.startswith(b'{"sum":"%08x",' % zlib.crc32(line[BODY_START:]))


def segment_key(prefix: str, number: int) -> str:
    return f"{prefix}/{number:08d}.jsonl"


def merged_key(prefix: str, first: int, last: int) -> str:
    """The key of a merged copy: a file that holds the segments `first` to `last`, end to end.

    A bucket's segments are small and many, and these copies let a reader make fewer requests.
    """
    return f"{prefix}-merged/{first:08d}-{last:08d}.jsonl"
