import importlib
import math

import pytest
from search.searchers import Counting, square, xs

import steadytune as tune
from steadytune.search import BasicVariantGenerator, ConcurrencyLimiter, Repeater


def test_random_search_is_repeated_and_resumes_within_a_group(fit, caplog):
    def run(samples):
        search = Repeater(BasicVariantGenerator(random_state=1), repeat=2)
        space = {"x": tune.uniform(0, 1)}
        return fit(square, space, search_alg=search, num_samples=samples, resume=True)

    run(3)
    results = run(4)
    first, second = xs(fit(square, {"x": tune.uniform(0, 1)}, name="plain", num_samples=2, seed=1))
    assert xs(results) == [first, first, second, second]
    assert [result.config["__trial_index__"] for result in results] == [0, 1, 0, 1]
    (warning,) = caplog.messages
    assert "only 1 of 2 trials. Set num_samples=4" in warning


@pytest.mark.parametrize(
    ("module", "kind"), [("concurrency_limiter", ConcurrencyLimiter), ("repeater", Repeater)]
)
def test_the_wrappers_import_from_ray_tunes_module_paths(module, kind):
    assert getattr(importlib.import_module(f"steadytune.search.{module}"), kind.__name__) is kind


def test_each_grid_point_is_repeated(fit):
    search = Repeater(BasicVariantGenerator(), repeat=2)
    assert xs(fit(square, {"x": tune.grid_search([1, 2])}, search_alg=search)) == [1, 1, 2, 2]


@pytest.mark.parametrize(("losses", "mean"), [([1, math.nan, 3], 2), ([math.nan] * 3, math.nan)])
def test_the_mean_leaves_out_nan(losses, mean):
    inner = Counting(metric="loss", mode="min")
    repeater = Repeater(inner, repeat=3)
    for trial, loss in zip("abc", losses, strict=True):
        repeater.suggest(trial)
        repeater.on_trial_complete(trial, {"loss": loss})
    assert inner.ends == [("a", pytest.approx(mean, nan_ok=True), False)]
