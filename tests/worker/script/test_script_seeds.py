"""A seeded generator is in each trial as the script left it, and any other is seeded anew."""

import random

import numpy as np
import pytest

from steadytune.worker.script.state import twister


@pytest.mark.parametrize("draws", [0, 1, 700, 20_000])
@pytest.mark.parametrize("seed", [0, 42, 2**70, 1.5, "a sentence for a seed", None])
def test_a_seed_is_recognised_in_the_state_that_it_led_to(seed, draws):
    generator = random.Random(seed)
    generator.getrandbits(32 * draws)
    assert twister.was_seeded(generator.getstate()[1], max_blocks=40) is (seed is not None)


@pytest.mark.parametrize("seed", [0, 2**32 - 1, [1, 2], None])
def test_numpys_legacy_seed_is_recognised_too(seed):
    generator = np.random.RandomState()
    generator.seed(seed)
    generator.rand(5000)
    assert twister.was_seeded(generator.get_state()[1].tolist(), 40) is (seed is not None)


GENERATORS = """
import random, types
import numpy as np

def make(seed):
    return [random.Random(seed), np.random.default_rng(seed), np.random.RandomState(seed)]

held = types.SimpleNamespace(loose=make(None), fixed=make(5) + [np.random.default_rng(2**127 + 3)])
[each.random() for each in held.loose + held.fixed]

def draw():
    loose = [*held.loose, held.loose[1].spawn(1)[0]]
    return [[each.random() for each in group] for group in (loose, held.fixed)]
"""


@pytest.mark.real_preload
def test_an_installed_librarys_generators_repeat_only_if_it_seeded_them(run):
    source = """
        import noise
        show([*search(lambda config: {"got": noise.draw()}, trials=2), noise.draw()])
    """
    first, second, plain = run(source, {"site-packages/noise.py": GENERATORS})
    assert set(first[0]).isdisjoint(second[0])
    assert first[1] == second[1] == plain[1]


def test_generators_that_the_script_makes_or_imports_repeat_only_if_seeded(run):
    source = """
        import random
        import numpy as np
        from random import uniform
        from numpy.random import rand
        from shared import loose, fixed

        own = [random.Random(), np.random.default_rng(), np.random.RandomState(), loose]
        seeded = [random.Random(1), np.random.default_rng(0xDEADBEEF0123456789ABCDEF0123), fixed]
        fixed.random()

        def train(config):
            fresh = [uniform(0, 1), rand(), *(each.random() for each in own)]
            return {"got": [fresh, [each.random() for each in seeded]]}

        show([*search(train, trials=2), train({})["got"]])
    """
    shared = "from numpy.random import default_rng\nloose = default_rng()\nfixed = default_rng(3)"
    first, second, plain = run(source, {"shared.py": shared})
    assert set(first[0]).isdisjoint(second[0])
    assert first[1] == second[1] == plain[1]


@pytest.mark.real_preload
@pytest.mark.parametrize(
    ("top", "method", "reuse"),
    [
        ("import seeding", "fork", False),
        ("import beside", "fork", False),
        ("random.seed(3); np.random.seed(3); np.random.rand(9000)", "fork", True),
        ("random.seed(3); np.random.seed(3); np.random.rand(2_000_000)", "spawn", False),
    ],
)
def test_trials_draw_what_a_plain_call_would_after_a_seed(run, top, method, reuse):
    seeding = "import random, numpy\nrandom.seed(7)\nnumpy.random.seed(7)"
    source = f"""
        import random
        import numpy as np
        {top}

        def train(config):
            return {{"got": [random.random(), np.random.rand()]}}

        states = random.getstate(), np.random.get_state()
        plain = train({{}})["got"]
        random.setstate(states[0]), np.random.set_state(states[1])
        show([plain, *search(train, {{"x": tune.uniform(0, 1)}}, trials=2, reuse_actors={reuse})])
    """
    modules = {"site-packages/seeding.py": seeding, "beside.py": seeding}
    plain, *drawn = run(source, modules, method)
    assert drawn == [plain, plain]


def test_neither_a_seed_of_none_nor_the_last_trials_seed_makes_trials_alike(run):
    source = """
        import random
        import numpy as np
        random.seed(None), np.random.seed(None), random.random(), np.random.rand(1000)

        def train(config):
            drawn = [random.random(), np.random.rand()]
            random.seed(0), np.random.seed(0)
            return {"got": drawn}

        show(search(train, trials=3, reuse_actors=True))
    """
    assert len({number for drawn in run(source) for number in drawn}) == 6


@pytest.mark.real_preload
@pytest.mark.heavy
def test_pytorchs_seed_generators_and_settings_are_as_in_a_fresh_run(run):
    library = """
        import torch
        held = {"loose": torch.Generator(), "fixed": torch.Generator().manual_seed(2)}
        held["loose"].seed()
        def draw(name):
            return torch.rand(1, generator=held[name]).item()
    """
    source = """
        import torch, noise
        torch.manual_seed(4)
        torch.set_default_dtype(torch.float64)
        torch.use_deterministic_algorithms(True)

        def train(config):
            settings = [str(torch.ones(1).dtype), torch.are_deterministic_algorithms_enabled()]
            return {"got": [*map(noise.draw, ["loose", "fixed"]), torch.rand(1).item(), settings]}

        show([*search(train, trials=2), train({})["got"]])
    """
    first, second, plain = run(source, {"site-packages/noise.py": library})
    assert first[0] != second[0]
    assert first[1:] == second[1:] == plain[1:]


def test_an_earlier_search_with_sample_from_does_not_make_later_trials_alike(run):
    source = """
        import shutil
        import numpy as np

        SPLIT_SEED = 3
        def train(config):
            return {"got": np.random.rand()}

        search(train, {"x": tune.sample_from(lambda _: np.random.rand())}, seed=SPLIT_SEED)
        shutil.rmtree("results")
        show(search(train, trials=2))
    """
    first, second = run(source)
    assert first != second


@pytest.mark.parametrize("given", ["arguments.seed", ""])
def test_an_optional_seed_that_is_none_does_not_make_trials_alike(run, given):
    source = f"""
        import argparse
        import numpy as np

        arguments = argparse.Namespace(seed=None, split_seed=3)
        np.random.seed({given})
        show(search(lambda config: {{"got": np.random.rand()}}, trials=2))
    """
    first, second = run(source)
    assert first != second


def test_a_seeded_generator_goes_on_after_it_has_drawn_a_data_set(run):
    source = """
        import random

        generator = random.Random(0)
        rows = [generator.random() for _ in range(100_000)]
        got = search(lambda config: {"got": generator.random()})
        show([*got, generator.random()])
    """
    in_trial, in_script = run(source)
    assert in_trial == in_script
