"""Random generators: a seeded one is in each trial as the script left it, and any other is new."""

import contextlib
import gc
import itertools
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

from steadytune.worker.script.imports import when_imported
from steadytune.worker.script.state import twister
from steadytune.worker.script.state.survey import attributes_of

# How far back to look for a seed, in blocks of 624 words, of which some 20 take a millisecond.
NEAR_BLOCKS = 64
FAR_BLOCKS = 4096
# A seed below these came from the user: the system's entropy is almost never so small.
_LEAST_NUMPY_ENTROPY = 2**96
_LEAST_TORCH_ENTROPY = 2**32
_TORCH_DEFAULT_SEED = 67280421310721  # of a new torch.Generator, in every run

# The module and the name of each global generator.
GLOBALS = ("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("torch", "default_generator")


def kinds() -> tuple[type, ...]:
    """The classes that hold a generator's state, of the libraries that are imported."""
    found = [random.Random]
    numpy = sys.modules.get("numpy.random")
    if numpy:
        found += [numpy.RandomState, numpy.BitGenerator]
    torch = sys.modules.get("torch")
    if torch:
        found.append(torch.Generator)
    return tuple(found)


def global_generators() -> dict[tuple[str, str], Any]:
    return {
        (module, name): getattr(sys.modules[module], name)
        for module, name in GLOBALS
        if hasattr(sys.modules.get(module), name)
    }


def is_seeded(
    generator: Any, is_given: Callable[[int], bool], max_blocks: int = NEAR_BLOCKS
) -> bool:
    """Whether a generator of Python, NumPy or PyTorch was given a seed.

    `is_given` says whether a number that is as large as entropy came from the user.
    """
    if isinstance(generator, random.Random):
        # A subclass with a source of its own, such as SystemRandom, is left as it is.
        has_own_source = type(generator).random is not random.Random.random
        if has_own_source:
            return True
        _, words, _ = random.Random.getstate(generator)
        return twister.was_seeded(words, max_blocks)
    if _is_from_torch(generator):
        seed = generator.initial_seed()
        return seed < _LEAST_TORCH_ENTROPY or seed == _TORCH_DEFAULT_SEED or is_given(seed)
    bits = getattr(generator, "_bit_generator", generator)
    if _has_legacy_seed(bits):
        return twister.was_seeded(bits.state["state"]["key"].tolist(), FAR_BLOCKS)
    entropy = getattr(bits._seed_seq, "entropy", None)
    return type(entropy) is not int or entropy < _LEAST_NUMPY_ENTROPY or is_given(entropy)


def _is_from_torch(generator: Any) -> bool:
    return hasattr(generator, "initial_seed")


def _has_legacy_seed(bits: Any) -> bool:
    """Whether `RandomState.seed` was called, though perhaps with None."""
    return bits._seed_seq is None and type(bits).__name__ == "MT19937"


def reseed(generator: Any) -> None:
    """Seed it from the system's entropy."""
    if isinstance(generator, random.Random):
        random.Random.seed(generator)
    elif _is_from_torch(generator):
        generator.seed()
    elif hasattr(generator, "_bit_generator"):
        # Through the RandomState, which also drops the normal number that it has in hand.
        generator.set_state(type(generator._bit_generator)().state)
    else:
        generator.__setstate__(type(generator)().__getstate__())


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if _is_from_torch(generator):
        return generator.get_state()
    return generator.__getstate__()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif _is_from_torch(generator):
        generator.set_state(state)
    else:
        generator.__setstate__(state)


def reseed_globals() -> None:
    """Seed the global generators of the imported libraries from the system's entropy."""
    random.seed()
    numpy = sys.modules.get("numpy.random")
    if numpy:
        numpy.seed()
    torch = sys.modules.get("torch")
    if torch:
        torch.default_generator.seed()


class GlobalSeeds:
    """The states of those global generators that the script, or one of its imports, has seeded.

    They are plain data, so that a trial imports no library for their sake.
    """

    def __init__(self, is_given: Callable[[int], bool], names_a_seed: Callable[[], bool]) -> None:
        self._torch = None
        self._numpy = None
        self._python = None
        self._tensorflow = None
        torch = sys.modules.get("torch")
        if torch and is_seeded(torch.default_generator, is_given):
            self._torch = torch.initial_seed(), bytes(torch.get_rng_state().tolist())
        numpy = sys.modules.get("numpy.random")
        if numpy:
            bits = numpy.get_bit_generator()
            # After a large data set has been drawn, the seed is too far back to be found.
            if is_seeded(bits, is_given) or (_has_legacy_seed(bits) and names_a_seed()):
                self._numpy = _as_lists(numpy.get_state(legacy=False))
        state = random.getstate()
        _, words, _ = state
        if twister.was_seeded(words, NEAR_BLOCKS):
            self._python = state
        # Looking further back is slow, so it is done only for a script that seems to use seeds.
        elif not twister.is_first_block(words) and (self._numpy or self._torch or names_a_seed()):
            self._python = state if twister.was_seeded(words, FAR_BLOCKS) else None
        context = sys.modules.get("tensorflow.python.eager.context")
        if context:
            self._tensorflow = getattr(context.context_safe(), "_seed", None)

    def apply(self) -> None:
        if self._python:
            random.setstate(self._python)
        if self._numpy:
            when_imported("numpy.random", self._seed_numpy)
        if self._torch:
            when_imported("torch", self._seed_torch)
        if self._tensorflow is not None:
            when_imported("tensorflow", lambda module: module.random.set_seed(self._tensorflow))

    def _seed_numpy(self, module: Any) -> None:
        assert self._numpy
        kind = self._numpy["bit_generator"]
        if type(module.get_bit_generator()).__name__ != kind:
            module.set_bit_generator(getattr(module, kind)())
        module.set_state(self._numpy)

    def _seed_torch(self, torch: Any) -> None:
        assert self._torch
        seed, state = self._torch
        torch.manual_seed(seed)  # for the GPUs' generators too
        torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _as_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _as_lists(value) for key, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


@contextlib.contextmanager
def unseeded_made() -> Iterator[list[Any]]:
    """Surrounds a template's imports. The list then holds the generators that each fork reseeds."""
    system: Any = random
    draw = system._urandom
    entropy = set()

    def draw_and_note(size: int) -> bytes:
        drawn: bytes = draw(size)
        entropy.add(int.from_bytes(drawn))
        return drawn

    def is_given(number: int) -> bool:
        return number >= 2**64 and number not in entropy  # PyTorch's entropy comes another way

    unseeded: list[Any] = []
    system._urandom = draw_and_note  # NumPy draws its entropy here, through `secrets`
    try:
        yield unseeded
    finally:
        system._urandom = draw
    # The global ones are reseeded anyway.
    shared = list(global_generators().values())
    shared += [getattr(each, "_bit_generator", None) for each in shared]
    for generator in _all_of(kinds()):
        with contextlib.suppress(Exception):  # a library's subclass may work in another way
            if not any(generator is each for each in shared) and not is_seeded(generator, is_given):
                unseeded.append(generator)


def _all_of(classes: tuple[type, ...]) -> list[Any]:
    """Every object in this process that is an instance of one of these classes."""
    objects = gc.get_objects()
    torch = sys.modules.get("torch")
    if torch and not gc.is_tracked(torch.default_generator) and _is_built_upon(torch):
        # The collector lists neither PyTorch's generators nor the dicts and tuples that hold only
        # untracked things, so follow the references of what it does list.
        inner = list(itertools.filterfalse(gc.is_tracked, gc.get_referents(*objects)))
        while inner:
            objects += _of_types(inner, {torch.Generator})
            inner = gc.get_referents(*_of_types(inner, {dict, tuple}))
    wanted = {kind for kind in set(map(type, objects)) if issubclass(kind, classes)}
    return list({id(each): each for each in _of_types(objects, wanted)}.values())


def _is_built_upon(torch: Any) -> bool:
    """Whether another library has imported from PyTorch. Only then is the search worth its time."""
    parts = {id(torch), id(torch.Generator)}
    return any(
        not parts.isdisjoint(map(id, attributes_of(module).values()))
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in ("torch", "functorch", "torchgen")
    )


def _of_types(objects: list[Any], types: set[type]) -> list[Any]:
    """The objects of exactly these types. There may be a million, so it has no Python loop."""
    return list(itertools.compress(objects, map(types.__contains__, map(type, objects))))
