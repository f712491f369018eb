import enum
import math
import random
from collections import Counter, OrderedDict, namedtuple
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadytune.experiment.fold import apply
from steadytune.experiment.objects import Objects
from steadytune.experiment.records import Created
from steadytune.experiment.state import RunState
from steadytune.search import BasicVariantGenerator, grid_search
from steadytune.search.factory import make_source
from steadytune.search.sample import choice, quniform, randint, sample_from, uniform
from steadytune.search.source import NoSuggestion

Pair = namedtuple("Pair", "left right")
Colour = enum.StrEnum("Colour", "red green")
quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


class Run:
    """A run's records, which each `drive` continues as a new driver would."""

    def __init__(self):
        self.state = RunState()

    def record(self, config, origin, replaces=None):
        name = str(len(self.state.trials))
        created = Created(name, name, name, config, origin=origin, replaces=replaces)
        apply(self.state, msgspec.json.decode(msgspec.json.encode(created), type=Created))

    def drive(self, space, num_samples=1, limit=math.inf, **options):
        generator = BasicVariantGenerator(**options)
        source = make_source(
            generator, space=space, num_samples=num_samples, seed=7, metric=None, mode=None
        )
        source.begin(self.state)
        self.planned = source.planned
        objects = Objects({}.__getitem__)
        made = []
        while True:
            suggestion = source.suggest("t")
            # At the limit, the driver dies with a suggestion that it never recorded.
            if suggestion is NoSuggestion.FINISHED or len(made) == limit:
                return made
            self.record(objects.encode(suggestion.config), suggestion.origin)
            made.append(suggestion.config)


def containers(inner):
    options = st.lists(inner, min_size=1, max_size=3)
    return st.one_of(
        options.map(grid_search),
        options.map(choice),
        options.map(tuple),
        inner.map(lambda value: sample_from(lambda: value)),
        st.dictionaries(st.sampled_from(["p", "q", 1]), inner, max_size=2),
    )


leaves = st.sampled_from(
    [
        *(0, 1, 1.0, True, "a", None, math.nan, int),
        *(uniform(0, 1), uniform(0.5, 2), randint(0, 2), quniform(0, 1, 0.5)),
        *(grid_search([0, 1, 0]), grid_search(range(2)), sample_from(lambda: random.random())),
    ]
)
spaces = st.dictionaries(st.sampled_from("abc"), st.recursive(leaves, containers, max_leaves=5))


@quick
@given(spaces, st.sampled_from([1, 2, 3, -1]), st.lists(st.integers(0, 9), max_size=4), st.data())
def test_a_resumed_run_makes_the_configs_of_an_uninterrupted_one(space, num_samples, stops, data):
    point = st.fixed_dictionaries({}, optional=dict.fromkeys(space, st.sampled_from([0, 1])))
    options = {
        "points_to_evaluate": data.draw(st.lists(point, max_size=2)),
        "constant_grid_search": data.draw(st.booleans()),
    }
    whole = Run()
    run = Run()
    made = []
    expected = whole.drive(space, num_samples, 60, **options)
    for stop in stops:
        made += run.drive(space, num_samples, stop, **options)
    made += run.drive(space, num_samples, 60 - len(made), **options)
    assert repr(made) == repr(expected)
    assert run.planned in (None, whole.planned)


axes = st.lists(st.integers(0, 3), min_size=1, max_size=4)


@quick
@given(st.lists(st.tuples(axes, axes, st.integers(1, 3), st.integers(0, 20)), max_size=3))
def test_an_edited_grid_makes_exactly_the_missing_points(edits):
    run = Run()
    have = Counter()
    for a, b, num_samples, limit in edits:
        missing = Counter([(x, y) for x in a for y in b] * num_samples) - have
        space = {"a": grid_search(a), "n": [grid_search(b)], "x": uniform(0, 1)}
        made = Counter((c["a"], c["n"][0]) for c in run.drive(space, num_samples, limit))
        assert made <= missing
        assert made.total() == min(limit, missing.total())
        assert run.planned == have.total() + missing.total()
        have += made


def test_raising_num_samples_makes_only_the_difference():
    run = Run()
    space = {"x": uniform(0, 1)}
    run.drive(space, 10)
    assert run.drive(space, 25) == Run().drive(space, 25)[10:]
    assert run.planned == 25
    assert run.drive(space, 5) == []
    assert run.planned == 25


def test_edited_ranges_and_constants_apply_only_to_new_trials():
    run = Run()
    run.drive({"x": uniform(0, 1), "epochs": 5}, 3)
    (config,) = run.drive({"x": uniform(5, 6), "epochs": 9, "new": 1}, 4)
    assert config["x"] >= 5 and config["epochs"] == 9


@pytest.mark.parametrize("axis", [[1, 0, 2], [1.0, 0.0, 2.0], np.arange(3.0), range(3)], ids=repr)
def test_a_constant_that_became_an_axis_is_not_run_again(axis):
    run = Run()
    run.drive({"a": 0})
    assert run.drive({"a": grid_search(axis)}) == [{"a": 1}, {"a": 2}]


def test_equal_numbers_of_different_types_are_different_points():
    run = Run()
    run.drive({"a": grid_search([1])})
    assert repr(run.drive({"a": grid_search([1.0, True, 1])})) == "[{'a': 1.0}, {'a': True}]"


def test_values_of_any_type_are_recognised_without_unpickling():
    def values():
        return [
            *(math.nan, (1, 2), [1, 2], {1: 2}, {3}, b"x", Path("a"), 2**70, int, Colour.red),
            *(Pair(3, [4]), OrderedDict(a=np.ones(10**4)), object(), len, np.float32(0.1)),
            *(np.arange(3), np.zeros(10**5), np.array([None]), bytes(10**5), np.str_("s")),
        ]

    run = Run()
    run.drive({"a": grid_search(values())})
    assert run.drive({"a": grid_search([*reversed(values()), "new"])}) == [{"a": "new"}]


def test_reordered_options_with_ranges_are_recognised():
    sgd = {"name": "sgd", "lr": uniform(0, 1), "momentum": grid_search([0, 0.9])}
    adam = {"name": "adam", "lr": uniform(0, 1)}
    run = Run()
    run.drive({"opt": grid_search([sgd, adam])}, limit=1)
    made = run.drive({"opt": grid_search([adam, sgd])})
    assert [c["opt"].get("momentum") for c in made] == [None, 0.9]


def test_a_point_added_on_resume_is_tried_once():
    run = Run()
    space = {"x": uniform(0, 1)}
    run.drive(space, 3, points_to_evaluate=[{"x": 0.5}])
    points = [{"x": 0.25}, {"x": 0.5}]
    assert run.drive(space, 3, points_to_evaluate=points) == [{"x": 0.25}]
    assert run.drive(space, 3, points_to_evaluate=points) == []


def test_restarts_change_neither_the_configs_nor_the_plan():
    run = Run()
    space = {"g": grid_search([1, 2]), "x": uniform(0, 1)}
    made = run.drive(space, 2, limit=1)
    run.record(run.state.trials["0"].created.config, {}, replaces="0")
    assert made + run.drive(space, 2) == Run().drive(space, 2)
    assert run.planned == 4


def test_a_half_made_revealed_grid_is_finished_by_value_with_its_draws():
    run = Run()
    (first,) = run.drive({"n": choice([grid_search([1, 2])]), "x": uniform(0, 1)}, limit=1)
    rest = run.drive({"n": choice([grid_search([3, 2, 1])]), "x": uniform(0, 1)})
    assert rest == [{"n": 3, "x": first["x"]}, {"n": 2, "x": first["x"]}]


def test_a_billion_point_grid_resumes_at_once():
    run = Run()
    space = {"a": grid_search(range(10**9))}
    run.drive(space, limit=500)
    assert run.drive(space, limit=1) == [{"a": 500}]
    assert run.planned == 10**9
