"""Randomness that depends on a key alone, and not on what was drawn before."""

import functools
import numbers
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest


class RunSeed(NamedTuple):
    """The seed that a run stores, and whether the user chose it."""

    value: int
    is_given: bool = False


class KeyedRandom(random.Random):
    """A generator whose numbers are hashes of its seed and a counter.

    Seeding it is nearly free, unlike the Mersenne Twister, so each value of each trial can have a
    stream of its own. Adding a parameter to a space then changes none of the others' draws.
    """

    def seed(self, a: Any = None, version: int = 2) -> None:
        self._key = str(a).encode(errors="surrogatepass")
        self._count = 0

    def _word(self) -> int:
        self._count += 1
        return xxh3_64_intdigest(b"%d:%b" % (self._count, self._key))

    def random(self) -> float:
        return (self._word() >> 11) / 2**53

    def getrandbits(self, k: int, /) -> int:
        bits = 0
        for _ in range(0, k, 64):
            bits = bits << 64 | self._word()
        surplus = -k % 64
        return bits >> surplus


def seed_from(random_state: Any) -> int:
    """A seed from an int or a generator. None stands for the global one: NumPy's, if imported."""
    numpy = sys.modules.get("numpy")
    if random_state is None:
        return int.from_bytes(numpy.random.bytes(7)) if numpy else random.getrandbits(56)
    if isinstance(random_state, numbers.Integral) and not isinstance(random_state, bool):
        if int(random_state) < 0:
            raise ValueError(f"random_state must be at least 0, not {random_state!r}.")
        return int(random_state)
    if isinstance(random_state, random.Random):
        return random_state.getrandbits(56)
    if numpy and isinstance(random_state, numpy.random.Generator | numpy.random.RandomState):
        return int.from_bytes(random_state.bytes(7))
    raise TypeError(
        "random_state must be None, an int, or a NumPy Generator or RandomState, "
        f"not {random_state!r}."
    )


@functools.cache
def _spare_bits(kind: Any) -> Any:
    """A NumPy bit generator of this kind, which is seeded in place of the script's own."""
    return kind()


def call_seeded(func: Callable[[], Any], seed: int) -> Any:
    """Call `func` with the global generators of `random` and NumPy seeded, then restore them."""
    numpy = sys.modules.get("numpy")
    state = random.getstate()
    numpy_state = numpy and numpy.random.get_state(legacy=False)
    bits = numpy and numpy.random.get_bit_generator()
    try:
        random.seed(seed)
        if numpy:
            # Seeding would leave a mark on the script's own, and later trials would take its state.
            kind: type = type(bits)
            numpy.random.set_bit_generator(_spare_bits(kind))
            # Without the last word, NumPy would repeat the very numbers that `random` gives.
            numpy.random.seed([seed % 2**32, (seed >> 32) % 2**32, 1])
        value = func()
    finally:
        random.setstate(state)
        if numpy:
            numpy.random.set_bit_generator(bits)
            numpy.random.set_state(numpy_state)
    if not numpy and "numpy.random" in sys.modules:
        # The function imported NumPy itself, and so drew from it unseeded.
        return call_seeded(func, seed)
    return value
