"""Makes an Optuna sampler follow the run's seed, and its own. This imports Optuna."""

import copy

from optuna.samplers import BaseSampler, GridSampler, QMCSampler

from steadytune.search.optuna.study import copy_of, generators, plain_generators, samplers_in
from steadytune.space.seeds import KeyedRandom, RunSeed

# A QMCSampler that is given no seed draws one of 64 bits, and NumPy takes none so large.
_LARGEST_GIVEN = 2**32


def seeded(given: BaseSampler, seed: RunSeed) -> tuple[BaseSampler, str]:
    """A copy of the sampler, and the key that its generators are seeded from for each trial.

    If only the sampler was given a seed, that seed alone decides the run. If the run was given one
    too, changing either of them changes the run.
    """
    sampler = copy_of(given)
    own = _own_seed(sampler, seed)
    key = own if own and not seed.is_given else f"{seed.value}{own}"
    # QMCSampler and GridSampler use their seeds once for the whole study, not for each trial.
    for each in samplers_in(sampler):
        if isinstance(each, QMCSampler):
            has_own = each._seed < _LARGEST_GIVEN
            if seed.is_given or not has_own:
                own_part = each._seed if has_own else ""
                each._seed = KeyedRandom(f"{key}:{own_part}").getrandbits(32)
        elif isinstance(each, GridSampler) and seed.is_given:
            KeyedRandom(key).shuffle(each._all_grids)
    return sampler, key


def _own_seed(sampler: BaseSampler, seed: RunSeed) -> str:
    """A text that stands for the seed that a sampler was made with, or "" if it has none."""
    lazy = (copy.deepcopy(each) for each in generators(sampler) if each._rng is not None)
    texts = [each.rng.bytes(8).hex() for each in lazy]
    # A plain generator does not tell whether it was seeded, so it counts only without a run's seed.
    if not seed.is_given:
        texts += [copy.deepcopy(each).random().hex() for each in plain_generators(sampler)]
    if not texts:
        scramblers = (each for each in samplers_in(sampler) if isinstance(each, QMCSampler))
        texts = [str(each._seed) for each in scramblers if each._seed < _LARGEST_GIVEN]
    return "".join(texts)
