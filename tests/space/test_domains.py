import math
import pickle
import random
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import steadytune as tune
from steadytune.search import sample as s
from steadytune.search.factory import make_source
from steadytune.space.seeds import KeyedRandom

NUMERIC = [
    s.uniform(-1, 1),
    s.uniform(2, 2),
    s.uniform(-1e308, 1e308),
    s.loguniform(1e-4, 1e-1),
    s.quniform(-0.5, 0.7, 0.1),
    s.qloguniform(1e-4, 1e-1, 5e-5),
    s.randn(3, 2),
    s.qrandn(0, 1, 0.25),
    s.randint(-3, 4),
    s.randint(0, 2**80),
    s.qrandint(-7, 11, 3),
    s.lograndint(1, 100),
    s.qlograndint(3, 100, 8),
]


def draws(domain, count=2000):
    rng = KeyedRandom(0)
    return [domain.draw(rng) for _ in range(count)]


@pytest.mark.parametrize(
    ("domain", "expected"),
    [(s.qrandint(1, 10, 3), {3, 6, 9}), (s.qrandint(0, 10, 2), {0, 2, 4, 6, 8, 10})],
)
def test_qrandint_gives_exactly_the_multiples_evenly_as_python_ints(domain, expected):
    source = make_source(None, space={"x": domain}, num_samples=-1, seed=1, metric=None, mode=None)
    in_trials = [source.suggest("t").config["x"] for index in range(30_000)]
    assert {type(value) for value in in_trials} == {type(domain.sample())} == {int}
    for values in (in_trials, domain.sample(size=30_000, random_state=1).tolist()):
        counts = Counter(values)
        assert set(counts) == expected
        assert all(n == pytest.approx(30_000 / len(expected), rel=0.05) for n in counts.values())


@pytest.mark.parametrize("domain", NUMERIC, ids=repr)
def test_draws_are_valid_python_numbers_that_clip_leaves_alone(domain):
    for value in draws(domain, 300):
        assert type(value) is (int if isinstance(domain, s.Integer) else float)
        assert domain.lowest <= value <= domain.highest
        assert domain.is_valid(value)
        assert domain.clip(value) == value


@pytest.mark.parametrize("domain", [*NUMERIC, s.choice([1, "a", None])], ids=repr)
def test_repr_and_pickle_rebuild_the_same_domain(domain):
    assert draws(eval(repr(domain), vars(s)), 20) == draws(domain, 20)
    assert draws(pickle.loads(pickle.dumps(domain)), 20) == draws(domain, 20)


def test_repr_holds_no_address():
    assert repr(s.loguniform(1e-4, 0.1)) == "loguniform(0.0001, 0.1)"
    assert "0x" not in repr([s.choice([object()]), s.sample_from(lambda: 1)])


def test_upper_is_left_out_only_when_q_is_one():
    for domain in (s.randint(1, 4), s.qrandint(1, 4), s.lograndint(1, 4), s.qlograndint(1, 4, 1)):
        assert set(draws(domain)) == {1, 2, 3}
        assert (domain.upper, domain.highest) == (4, 3)
    assert set(draws(s.qlograndint(1, 8, 2))) == {2, 4, 6, 8}


def test_quantised_floats_carry_no_noise():
    assert set(draws(s.quniform(0.1, 0.7, 0.1))) == {0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7}
    assert set(draws(s.quniform(0, 1, 1 / 3))) == {0, 1 / 3, 2 / 3, 1}
    assert set(draws(s.quniform(0, 0.1 * 3, np.float32(0.1)))) == {0, 0.1, 0.2, 0.3}
    assert set(draws(s.qloguniform(1e-9, 3e-9, 1e-9))) == {1e-9, 2e-9, 3e-9}
    assert "-0.0" not in map(repr, draws(s.qrandn(0, 1, 0.5)))


def test_quniform_gives_its_bounds_half_weight():
    counts = Counter(draws(s.quniform(0, 2, 1), 8000))
    assert [counts[0], counts[1], counts[2]] == pytest.approx([2000, 4000, 2000], rel=0.08)


def test_loguniform_fills_each_decade_evenly():
    counts = Counter(math.floor(math.log10(value)) for value in draws(s.loguniform(1e-3, 1), 6000))
    assert counts == pytest.approx({-3: 2000, -2: 2000, -1: 2000}, rel=0.08)


def test_randn_has_the_given_mean_and_spread():
    values = draws(s.randn(5, 2), 8000)
    assert (np.mean(values), np.std(values)) == pytest.approx((5, 2), abs=0.08)


@pytest.mark.parametrize(
    ("domain", "value", "nearest"),
    [
        (s.uniform(0, 1), 7, 1.0),
        (s.uniform(0, 1), np.float32(0.5), 0.5),
        (s.quniform(0, 1, 0.1), 0.27, 0.3),
        (s.randint(1, 9), 1.2 * 8, 8),
        (s.randint(1, 9), np.float64(1.6), 2),
        (s.randint(1, 9), -math.inf, 1),
        (s.qrandint(1, 10, 3), 1, 3),
        (s.qrandint(1, 10, 3), 7.6, 9),
        (s.choice([16, 32, 64]), 40.0, 32),
        (s.choice([1, 1.0]), 1.0, 1.0),
        (s.choice(range(0, 10**12, 10)), 26, 30),
    ],
)
def test_clip_gives_the_nearest_valid_value_in_the_right_type(domain, value, nearest):
    assert (domain.clip(value), type(domain.clip(value))) == (nearest, type(nearest))


@pytest.mark.parametrize("domain", [s.uniform(0, 1), s.randint(0, 4), s.choice([1, 2])], ids=repr)
@pytest.mark.parametrize("value", [math.nan, "1", None, np.zeros(2)], ids=repr)
def test_what_is_no_number_is_invalid_and_cannot_be_clipped(domain, value):
    assert not domain.is_valid(value)
    with pytest.raises(ValueError, match="nearest"):
        domain.clip(value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("uniform(1, 0)", r"uniform\(1, 0\): the bounds are reversed"),
        ("randint(5, 1)", "reversed"),
        ("uniform(0, float('nan'))", "upper must be a finite number"),
        ("uniform(0, float('inf'))", "upper must be a finite number"),
        ("uniform(None, 1)", "lower must be a finite number"),
        ("loguniform('1e-4', 1)", r"float\(\)"),
        ("loguniform(-4, -1)", "not their exponents"),
        ("lograndint(0, 8)", "above 0"),
        ("quniform(0, 1, 0)", "q must be above 0"),
        ("quniform(0, 1, None)", "use uniform"),
        ("qrandint(0, 8, -2)", "q must be above 0"),
        ("quniform(0.12, 1, 0.1)", "0.12 is not a multiple of q. Use 0.1"),
        ("qloguniform(1e-4, 1, 0.1)", "Use 0.1"),
        ("randint(3, 3)", "Raise it to 4"),
        ("randint(0, 0.5)", "use uniform"),
        ("qrandint(5, 7, 4)", "no multiple of 4"),
        ("randn(0, 0)", "sd must be above 0"),
        ("choice([])", "at least one value"),
        ("grid_search(range(0))", "at least one value"),
        ("choice('adam')", "brackets"),
        ("grid_search(3)", "brackets"),
        ("sample_from(3)", "takes a function"),
        ("sample_from(lambda a, b: 1)", "no argument or the config"),
        ("uniform(0, 1).sample(random_state='1')", "random_state must be"),
        ("uniform(0, 1).sample(size=-1)", "size must be"),
    ],
)
def test_bad_arguments_fail_at_once_in_one_line(call, message):
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        eval(call, vars(s))
    assert "\n" not in str(caught.value)


def test_base_warns_at_the_callers_line():
    with pytest.warns(FutureWarning, match="base has no effect") as caught:
        s.loguniform(1, 8, base=2)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("make", [int, np.random.default_rng, np.random.RandomState, random.Random])
def test_sample_repeats_with_the_same_random_state(make):
    domain = s.uniform(0, 1)
    assert domain.sample(random_state=make(1)) == domain.sample(random_state=make(1))
    assert domain.sample(random_state=make(1)) != domain.sample(random_state=make(2))


def test_unseeded_sample_follows_numpys_global_seed():
    np.random.seed(3)
    first = s.randn().sample()
    second = s.randn().sample()
    np.random.seed(3)
    assert s.randn().sample() == first != second


def test_sample_gives_many_values_and_passes_the_config():
    assert s.uniform(0, 1).sample(size=4).shape == (4,)
    assert s.choice([(1, 2)]).sample(size=2) == [(1, 2), (1, 2)]
    assert s.sample_from(lambda config: config["a"] + 1).sample({"a": 1}) == 2


def test_get_sampler_names_the_distribution():
    assert s.uniform(0, 1).get_sampler() == s.Uniform()
    assert s.qlograndint(2, 8, 2).get_sampler().get_sampler() == s.LogUniform()
    assert s.qrandn(1, 2, 0.5).get_sampler() == s.Quantized(s.Normal(1, 2), 0.5)


def test_options_may_be_any_iterable_and_sets_get_a_stable_order():
    assert s.grid_search(n for n in (1, 2)) == {"grid_search": [1, 2]}
    assert s.choice({"b", "c", "a"}).categories == ["a", "b", "c"]
    assert s.choice(np.array([1, 2])).categories == [1, 2]


def test_numpy_is_not_imported_and_is_seeded_even_if_a_function_imports_it():
    script = """
import sys
from steadytune.search import factory, sample
sample.quniform(0, 1, 0.1).sample()
assert "numpy" not in sys.modules
drawn = sample.sample_from(lambda: __import__("numpy").random.rand())
assert drawn.sample(random_state=1) == drawn.sample(random_state=1)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_sampler_tells_the_kind_of_its_range_as_in_ray_tune():
    sample = tune.search.sample
    kinds = sample.Float, sample.Integer, sample.Categorical
    for kind, domain in zip(
        kinds, (tune.uniform(0, 1), tune.randint(0, 2), tune.choice([1])), strict=True
    ):
        assert [each for each in kinds if isinstance(domain.sampler, each.default_sampler_cls)] == [
            kind
        ]
        assert domain.sampler == sample.Uniform()
        assert domain.is_valid(domain.sampler.sample(domain))
        assert not domain.is_grid()
        assert not domain.is_function()
    quantized = sample.Float(1, 8).loguniform().quantized(0.5).sampler
    assert isinstance(quantized.sampler, sample.Float._LogUniform)
    assert (str(quantized.sampler), quantized.q) == ("LogUniform", 0.5)
    assert tune.sample_from(lambda: 1).is_function()


def test_a_choice_that_is_made_a_grid_tries_each_option(fit):
    grid = tune.choice([1, 2, 3]).grid()
    assert grid.is_grid()
    assert sorted(result.config["x"] for result in fit(lambda config: 0, {"x": grid})) == [1, 2, 3]
