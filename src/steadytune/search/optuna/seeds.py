"""Makes an Optuna sampler follow the run's seed, and its own. This imports Optuna."""

import copy

from optuna.samplers import BaseSampler, GridSampler, QMCSampler

from steadytune.search.optuna.study import copy_of, generators, plain_generators, samplers_in
from steadytune.space.seeds import KeyedRandom, RunSeed

# A QMCSampler that is given no seed draws one of 64 bits, and NumPy takes none so large.
_LARGEST_GIVEN = 2**32


def seeded(given: BaseSampler, seed: RunSeed) -> tuple[BaseSampler, str]:
    """A copy of the sampler, and the key that its generators are seeded from for each trial.

    A sampler's own seed alone repeats a run. With a seed for the run too, each of them counts.
    """
    sampler = copy_of(given)
    own = _own_seed(sampler, seed)
    key = own if own and not seed.is_given else f"{seed.value}{own}"
    # These two use their seeds once for the whole study, and not for each trial.
    for each in samplers_in(sampler):
        if isinstance(each, QMCSampler):
            has_own = each._seed < _LARGEST_GIVEN
            if seed.is_given or not has_own:
                each._seed = KeyedRandom(f"{key}:{each._seed if has_own else ''}").getrandbits(32)
        elif isinstance(each, GridSampler) and seed.is_given:
            KeyedRandom(key).shuffle(each._all_grids)
    return sampler, key


def _own_seed(sampler: BaseSampler, seed: RunSeed) -> str:
    """A text that stands for the seed that a sampler was made with, or "" if it has none."""
    lazy = (copy.deepcopy(each) for each in generators(sampler) if each._rng is not None)
    texts = [each.rng.bytes(8).hex() for each in lazy]
    if not seed.is_given:  # these do not tell whether they were seeded, so the run's seed wins
        texts += [copy.deepcopy(each).random().hex() for each in plain_generators(sampler)]
    scramblers = (each for each in samplers_in(sampler) if isinstance(each, QMCSampler))
    return "".join(texts or (str(each._seed) for each in scramblers if each._seed < _LARGEST_GIVEN))
