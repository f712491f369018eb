"""In a long search, the guided source ranks a bounded choice of trials that has the best ones."""

import numpy as np
import pytest

from steadytune.search.guided.source import _MOST_RANKED, _shortlist

HALF = _MOST_RANKED // 2


@pytest.mark.parametrize("feasible_share", [1, 0.5, 0.01, 0])
def test_it_has_the_best_by_constraints_and_then_loss_and_some_of_the_rest(feasible_share):
    rng = np.random.default_rng(0)
    losses = rng.random(20_000)
    violations = np.where(rng.random(20_000) < feasible_share, 0, rng.random(20_000))
    chosen = _shortlist(losses, violations, rng).tolist()
    best_first = np.lexsort((losses, violations)).tolist()
    assert len(set(chosen)) == len(chosen) <= _MOST_RANKED
    assert set(best_first[:HALF]) <= set(chosen)
    assert len(set(best_first[10_000:]) & set(chosen)) > HALF / 4
