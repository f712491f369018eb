import copy
import json
import pickle
import random
import tracemalloc
from collections import OrderedDict, defaultdict, namedtuple

import numpy as np
import pytest

from steadytune.experiment.state import RunState
from steadytune.search import BasicVariantGenerator, grid_search
from steadytune.search.factory import make_source
from steadytune.search.sample import Categorical, choice, randint, sample_from, uniform
from steadytune.search.source import NoSuggestion
from steadytune.space.compiled import Space

Pair = namedtuple("Pair", "left right")


def begun(space, num_samples=1, seed=0, search_alg=None):
    source = make_source(
        search_alg, space=space, num_samples=num_samples, seed=seed, metric=None, mode=None
    )
    source.begin(RunState())
    return source


def configs(space, num_samples=1, seed=0, **settings):
    source = begun(space, num_samples, seed, BasicVariantGenerator(**settings))
    made = []
    while (suggestion := source.suggest("t")) is not NoSuggestion.FINISHED:
        made.append(suggestion.config)
    assert source.planned in (None, len(made))
    return made


def test_alphabetically_first_grid_key_varies_fastest():
    made = configs({"b": grid_search([1, 2]), "a": {"grid_search": ["x", "y"]}}, 2)
    assert [(c["a"], c["b"]) for c in made] == [("x", 1), ("y", 1), ("x", 2), ("y", 2)] * 2
    assert list(made[0]) == ["b", "a"]


def test_a_space_without_a_search_makes_num_samples_trials():
    assert configs({}, 3) == [{}] * 3
    assert configs({"a": 1}, 0) == []


def test_draws_are_new_for_each_grid_point_unless_held_constant():
    space = {
        "g": grid_search([1, 2]),
        "x": uniform(0, 1),
        "y": sample_from(lambda: random.random()),
    }
    assert len({(c["x"], c["y"]) for c in configs(space, 2)}) == 4
    held = [(c["x"], c["y"]) for c in configs(space, 2, constant_grid_search=True)]
    assert held[0] == held[1] != held[2] == held[3]


def test_a_draw_depends_on_the_seed_and_the_trial_but_not_on_other_parameters():
    alone = [c["x"] for c in configs({"x": uniform(0, 1)}, 4)]
    assert [c["x"] for c in configs({"a": randint(0, 9), "x": uniform(0, 1)}, 9)][:4] == alone
    assert not {c["x"] for c in configs({"x": uniform(0, 1)}, 4, seed=1)} & set(alone)


def test_keys_that_flatten_alike_draw_apart():
    (config,) = configs({"a/b": uniform(0, 1), "a": {"b": uniform(0, 1)}})
    assert config["a/b"] != config["a"]["b"]


def test_containers_keep_their_types():
    class Dotted(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    class Frozen(dict):
        def __setitem__(self, key, value):
            raise TypeError("frozen")

    one = randint(1, 2)
    (config,) = configs(
        {
            "list": [0, one, (one, {3: one})],
            "pair": Pair(one, sample_from(lambda config: config["pair"].left + 1)),
            "ordered": OrderedDict(a=one),
            "default": defaultdict(list, a=one),
            "dotted": Dotted(a=one),
            "frozen": Frozen(a=one),
        }
    )
    assert config["list"] == [0, 1, (1, {3: 1})]
    assert config["pair"].right == 2
    assert repr(config["ordered"]) == repr(OrderedDict(a=1))
    assert config["default"] == {"a": 1} and config["default"]["new"] == []
    assert config["dotted"].a == 1
    assert type(config["frozen"]) is Frozen and config["frozen"] == {"a": 1}


def test_objects_pass_by_identity_and_containers_are_never_shared():
    thing = np.zeros(3)
    table = OrderedDict(a=[1])
    space = {"a": [thing], "b": choice([{"c": [thing]}]), "t": table, "g": grid_search([[1]])}
    before = repr(space)
    first, second = configs(space, 2)
    assert first["a"][0] is first["b"]["c"][0] is thing and first["t"] is table
    for items in (first["a"], first["b"]["c"], first["g"]):
        items.append(0)
    assert repr(space) == before
    assert len(second["a"]) == len(second["b"]["c"]) == len(second["g"]) == 1


def test_a_grid_option_may_hold_grids_and_ranges():
    space = {"m": grid_search([{"n": grid_search([1, 2])}, "off", {"n": randint(7, 8)}])}
    assert [c["m"] for c in configs(space)] == [{"n": 1}, {"n": 2}, "off", {"n": 7}]
    assert begun(space, 3).planned == 12


def test_the_whole_space_may_be_a_grid_of_configs():
    source = begun(grid_search([{"a": 1, "b": sample_from(lambda config: config["a"] + 1)}]))
    suggestion = source.suggest("t")
    assert suggestion.config == suggestion.varied == {"a": 1, "b": 2}


@pytest.mark.parametrize("reveal", [lambda grid: choice([grid]), lambda g: sample_from(lambda: g)])
def test_a_revealed_grid_makes_trials_that_share_their_draws(reveal):
    space = {
        "double": sample_from(lambda config: 2 * config["n"]),
        "n": reveal(grid_search([1, 2, 3])),
        "x": uniform(0, 1),
        "y": sample_from(lambda: np.random.rand()),
    }
    made = configs(space, 2)
    assert [(c["n"], c["double"]) for c in made] == [(1, 2), (2, 4), (3, 6)] * 2
    assert len({(c["x"], c["y"]) for c in made[:3]}) == 1
    assert made[0]["x"] != made[3]["x"]


def test_a_revealed_grid_may_depend_on_another():
    space = {
        "b": sample_from(lambda config: grid_search(range(config["a"]))),
        "a": sample_from(lambda: grid_search([1, 2])),
    }
    assert [(c["a"], c["b"]) for c in configs(space)] == [(1, 0), (2, 0), (2, 1)]


def test_sample_from_runs_once_and_may_read_later_ones():
    calls = []
    space = {
        "c": sample_from(lambda config: config["n"]["b"] + config.get("n")["b"]),
        "n": {
            "b": sample_from(lambda config: calls.append(1) or config["n"]["l"][1]),
            "l": [sample_from(lambda c: c["a"]), sample_from(lambda c: c["n"]["l"][0] + 1)],
        },
        "a": randint(3, 4),
    }
    assert configs(space) == [{"c": 8, "n": {"b": 4, "l": [3, 4]}, "a": 3}]
    assert calls == [1]


def test_sample_from_may_return_ranges_functions_and_parts_of_its_config():
    space = {
        "alias": sample_from(lambda config: [config["n"]]),
        "n": {
            "a": sample_from(lambda: randint(1, 2)),
            "b": sample_from(lambda: sample_from(lambda config: config["n"]["a"])),
        },
    }
    (config,) = configs(space)
    assert config == {"alias": [{"a": 1, "b": 1}], "n": {"a": 1, "b": 1}}
    assert type(config["alias"][0]) is dict


@pytest.mark.parametrize(
    "whole",
    [
        dict,
        copy.deepcopy,
        lambda config: config.copy(),
        lambda config: config | {},
        lambda config: {**config},
        lambda config: json.loads(json.dumps(config)),
        lambda config: pickle.loads(pickle.dumps(config)),
    ],
)
def test_sample_from_may_use_its_config_whole(whole):
    space = {"all": sample_from(lambda config: whole(config)), "a": 1, "b": sample_from(lambda: 2)}
    assert configs(space)[0]["all"] == {"a": 1, "b": 2}


def test_a_cycle_of_sample_from_is_named():
    space = {"a": sample_from(lambda c: c["b"]), "b": sample_from(lambda c: c.get("a"))}
    with pytest.raises(ValueError, match="cycle: a -> b -> a"):
        configs(space)


def test_an_error_in_sample_from_names_the_parameter_and_the_nearest_key():
    with pytest.raises(KeyError) as caught:
        configs({"depth": 1, "n": {"width": sample_from(lambda config: config["dept"])}})
    assert "Did you mean 'depth'?" in caught.value.__notes__[0]
    assert "'n/width'" in caught.value.__notes__[1]


def test_the_old_spec_form_works_with_one_warning():
    space = {
        "n": {"a": randint(1, 2)},
        "b": sample_from(lambda spec: spec.config.n.a + spec.config.c),
        "c": sample_from(lambda spec: spec["config"]["n"]["a"]),
    }
    with pytest.warns(FutureWarning, match="old spelling") as caught:
        assert configs(space, 3) == [{"n": {"a": 1}, "b": 2, "c": 1}] * 3
    assert [warning.filename for warning in caught] == [__file__]


def test_sample_from_is_seeded_and_leaves_the_global_generators_alone():
    space = {"x": sample_from(lambda: (random.random(), np.random.rand()))}
    random.seed(5), np.random.seed(5)
    expected = random.random(), np.random.rand()
    random.seed(5), np.random.seed(5)
    made = configs(space, 3)
    assert (random.random(), np.random.rand()) == expected
    assert configs(space, 3) == made
    assert len({value for config in made for value in config["x"]}) == 6


def test_only_sample_from_makes_a_source_slow():
    assert begun({"a": choice([uniform(0, 1)])}).is_quick
    assert not begun({"a": grid_search([1, choice([[sample_from(lambda: 1)]])])}).is_quick


def test_varied_holds_the_searched_values_by_flat_name():
    one = randint(1, 2)
    space = {"k": 0, "n": {"a": one, "k": [0]}, "l": [0, one], "m": choice([{"p": "x", "q": one}])}
    suggestion = begun(space).suggest("t")
    assert suggestion.varied == {"n/a": 1, "l/1": 1, "m/p": "x", "m/q": 1}
    assert suggestion.origin == {}


def test_a_chooser_is_asked_by_names_that_differ_per_option():
    asked = []

    def last(name, domain):
        asked.append(name)
        return len(domain) - 1 if isinstance(domain, Categorical) else domain.highest

    space = Space(
        {"m": choice([{"lr": uniform(0, 1)}, {"lr": uniform(0, 2)}]), "l": [randint(0, 3)]}
    )
    (variant,) = space.variants(0, last, "seed")
    assert variant.config == {"m": {"lr": 2}, "l": [2]}
    assert asked == ["m", "m[1]/lr", "l/0"]


@pytest.mark.parametrize(
    ("space", "num_samples", "planned"),
    [
        ({name: grid_search(list(range(10))) for name in "abcdefghi"}, 1, 10**9),
        ({"a": grid_search(range(10**9))}, 1, 10**9),
        ({"a": grid_search(range(10**30))}, 2, 2 * 10**30),
        ({"a": choice([grid_search(range(10**9))])}, 1, None),
        ({"a": grid_search([0, 1])}, -1, None),
    ],
)
def test_a_huge_or_endless_search_starts_at_once_in_flat_memory(space, num_samples, planned):
    tracemalloc.start()
    try:
        source = begun(space, num_samples)
        assert source.suggest("t").config["a"] == 0
        for _ in range(1, 3000):
            assert source.suggest("t") is not NoSuggestion.FINISHED
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert source.planned == planned
    assert peak < 200_000


def test_points_come_first_use_up_samples_and_span_the_grids_they_leave_open():
    space = {"g": grid_search([1, 2]), "n": {"x": uniform(0, 1), "k": 0}, "l": [randint(0, 9)]}
    points = [{"n": {"x": 0.5}}, {"g": 2, "l": [3]}]
    made = configs(space, 3, points_to_evaluate=points)
    assert [c["g"] for c in made] == [1, 2, 2, 1, 2]
    assert made[0]["n"] == made[1]["n"] == {"x": 0.5, "k": 0}
    assert made[2]["l"] == [3]
    assert len(configs(space, 1, points_to_evaluate=points)) == 3


def test_a_point_outside_the_space_is_used_with_a_warning(caplog):
    space = {"x": uniform(0, 1), "m": choice([{"n": randint(0, 4)}]), "g": grid_search([1]), "k": 0}
    inside = {"x": 1, "m": {"n": 2}, "g": 1, "k": 0}
    outside = {"x": 7, "m": {"n": 4}, "g": 2, "k": 1}
    assert configs(space, points_to_evaluate=[inside, outside]) == [inside, outside]
    assert len(caplog.messages) == 4
    assert "points_to_evaluate[1] sets 'x' to 7" in caplog.messages[0]


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"n": {"dept": 1}}, "'n/dept', which is not in param_space. Did you mean 'depth'"),
        ({"n/depth": 1}, "Nest it"),
        ({"n": {"depth": uniform(0, 1)}}, "plain values"),
    ],
)
def test_a_bad_point_is_refused_with_the_fix(point, message):
    with pytest.raises((ValueError, TypeError), match=message):
        begun({"n": {"depth": randint(0, 4)}}, search_alg=BasicVariantGenerator([point]))


def test_a_circular_or_too_deep_space_is_refused():
    loop = {}
    grid = {"grid_search": []}
    deep = grid_search([1])
    loop["a"] = [loop]
    grid["grid_search"].append(grid)
    for _ in range(32):
        deep = {"a": deep}
    Space(deep)
    for space in (loop, grid, deep):
        with pytest.raises(ValueError, match="may nest 32 deep"):
            Space({"a": space})


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ([1], "must be a dict"),
        ({"n": {"a": {"grid_search": []}}}, "'n/a' is empty"),
        ({"a": {"grid_search": 3}}, "takes a list"),
        ({"a": {uniform(0, 1)}}, "Use a list"),
        (grid_search([1, 2]), "whole config"),
    ],
)
def test_a_malformed_space_is_refused(space, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Space(space)


def test_search_alg_is_the_default_by_any_of_its_names_and_nothing_else():
    for name in ("random", "variant_generator"):
        assert begun({}, 2, search_alg=name).planned == 2
    with pytest.raises(ValueError, match="Did you mean"):
        begun({}, search_alg="randm")
    for other, message in [
        (BasicVariantGenerator, "Call"),
        (3, "not 3"),
    ]:
        with pytest.raises(TypeError, match=message):
            begun({}, search_alg=other)


def test_generator_derives_its_seed_from_random_state():
    def seed(random_state):
        return BasicVariantGenerator(random_state=random_state).seed

    assert (seed(None), seed(0), seed(np.int64(7))) == (None, 0, 7)
    assert seed(np.random.default_rng(1)) == seed(np.random.default_rng(1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"points_to_evaluate": {"a": 1}}, "list of dicts"),
        ({"max_concurrent": -1}, "at least 0"),
        ({"max_concurent": 1}, "Did you mean 'max_concurrent'"),
        ({"constant_grid_search": "no"}, "True or False"),
        ({"random_state": 0.5}, "random_state must be"),
    ],
)
def test_generator_refuses_bad_settings(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        BasicVariantGenerator(**settings)
