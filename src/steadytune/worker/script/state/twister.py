"""Tells from a Mersenne Twister's state whether it was given a seed.

`random` and NumPy's legacy generators do not remember that. But a seed leaves a pattern in the
first block of 624 words, which the system's entropy does not, and each block gives the one before.
A block is one large integer here, so that a step works on all of its words at once.
"""

import functools
import struct
from collections.abc import Sequence

# The first three constants are N, M and MATRIX_A of the MT19937 reference code.
_WORDS = 624
_OFFSET = 397
_MATRIX = 0x9908B0DF
_WORD = 0xFFFFFFFF
_ONES = int.from_bytes(b"\1\0\0\0" * _WORDS, "little")  # a block whose every word is 1
_TOP_BITS = _ONES << 31
_LOW_BITS = _TOP_BITS - _ONES
_HEAD = struct.Struct("<52I")  # enough for a key to repeat, even that of a seed which is text


def was_seeded(words: Sequence[int], max_blocks: int) -> bool:
    """Whether a seed made this state, at most `max_blocks` blocks of output ago."""
    block = int.from_bytes(struct.pack(f"<{_WORDS}I", *words[:_WORDS]), "little")
    for _ in range(max_blocks + 1):
        head = _HEAD.unpack(_first(block, _HEAD.size // 4).to_bytes(_HEAD.size, "little"))
        if _is_from_number(head) or _is_from_short_key(head):
            return True
        if is_first_block(words):
            return False
        block = _previous(block)
    return False


def is_first_block(words: Sequence[int]) -> bool:
    """Whether the state is as seeding with a key leaves it, so that no block came before."""
    return words[0] == 0x80000000


def _first(block: int, count: int) -> int:
    """The first `count` words of a block."""
    return block & ((1 << 32 * count) - 1)


def _untwisted(words: int) -> int:
    """Undo the generator's shift and its multiplication by the matrix, in each word."""
    odd = (words >> 31) & _ONES
    return (words ^ odd * _MATRIX) << 1 | odd


def _previous(block: int) -> int:
    """The block before this one.

    Word k of a block comes from the top bit of word k, the rest of k + 1, and k + 397 before it.
    """
    split = _WORDS - _OFFSET
    late = _untwisted((block >> 32 * split) ^ _first(block, _OFFSET)) << 32 * split
    tail = (late & _TOP_BITS | (late << 32) & _LOW_BITS) >> 32 * _OFFSET
    mixed = late | _untwisted(_first(block, split) ^ tail)
    previous = mixed & _TOP_BITS | (mixed << 32) & _LOW_BITS
    last = previous >> 32 * (_WORDS - 1)
    middle = (previous >> 32 * (_OFFSET - 1)) & _WORD
    return previous | _untwisted(last ^ middle) & (_WORD >> 1)


def _next_from_number(word: int, index: int) -> int:
    return (1812433253 * (word ^ word >> 30) + index) & _WORD


def _is_from_number(head: Sequence[int]) -> bool:
    """NumPy's way with an integer: each word follows from the one before."""
    return all(head[index] == _next_from_number(head[index - 1], index) for index in (2, 3))


@functools.cache
def _before_key() -> list[int]:
    """The first words of the fixed state that Python mixes a key into."""
    words = [19650218]
    for index in range(1, _HEAD.size // 4):
        words.append(_next_from_number(words[-1], index))
    return words


def _is_from_short_key(head: Sequence[int]) -> bool:
    """Python's way: two passes mix a key in, over and over. Entropy is too long a key to repeat."""
    base = _before_key()
    first_pass = [
        ((head[index] + index) ^ (head[index - 1] ^ head[index - 1] >> 30) * 1566083941) & _WORD
        for index in range(3, len(head))
    ]
    pairs = zip(first_pass, first_pass[1:], base[4:], strict=False)
    key = [(word - (old ^ (last ^ last >> 30) * 1664525)) & _WORD for last, word, old in pairs]
    return len(key) - len(set(key)) >= 3
