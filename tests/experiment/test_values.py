"""Configs and metrics keep their types on the way through JSON."""

import collections
import enum
import json
import math
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadytune.experiment.objects import Objects
from steadytune.experiment.values import Opaque, decode, encode_metrics

keys = st.none() | st.booleans() | st.integers() | st.sampled_from(["$type", "a", "é", "\udc80"])
atoms = keys | st.floats() | st.text() | st.binary() | st.integers(min_value=2**70)
values = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(keys | st.tuples(keys, keys), inner)
    ),
    max_leaves=12,
)


def through_json(encoded):
    def refuse(constant):
        raise AssertionError(f"{constant} is not standard JSON")

    return json.loads(msgspec.json.encode(encoded), parse_constant=refuse)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(values)
def test_data_keeps_its_types_through_standard_json(value):
    objects = Objects()
    assert repr(decode(through_json(objects.encode(value)))) == repr(value)
    assert not objects.unsaved


@pytest.mark.parametrize(
    "value",
    [np.float32(0.1), np.int8(-3), np.bool_(True), np.str_("a"), np.eye(2), {1, 2}, Path("a"), 1j],
    ids=repr,
)
def test_numpy_values_sets_and_paths_need_no_pickle(value):
    back = decode(through_json(Objects().encode(value)))
    assert (type(back), repr(back)) == (type(value), repr(value))


class Colour(enum.IntEnum):
    RED = 1


def test_an_object_is_pickled_once_and_is_a_description_without_its_pickle():
    writer = Objects()
    config = {"kind": collections.Counter, "colour": Colour.RED, "big": np.zeros(10_000)}
    first = writer.encode(config)
    second = writer.encode(config)
    assert first == second
    assert len(writer.unsaved) == 3
    assert decode(first)["kind"] == Opaque("collections.Counter")
    back = Objects(writer.unsaved.__getitem__).decode(through_json(first))
    assert back["kind"] is collections.Counter
    assert back["colour"] is Colour.RED
    assert back["big"].shape == (10_000,)


def test_a_dict_subclass_reads_as_plain_data_without_its_pickle():
    assert decode(Objects().encode(collections.OrderedDict(a=1))) == {"a": 1}


def test_metrics_become_python_numbers():
    metrics = decode(encode_metrics({"a": np.float32(0.5), 3: {"b": np.array(2)}, "n": math.nan}))
    assert repr(metrics) == "{'a': 0.5, '3': {'b': 2}, 'n': nan}"


def test_a_report_that_explodes_by_sharing_is_refused_without_walking_it():
    bomb = [0] * 1000
    for _ in range(20):
        bomb = [bomb] * 1000
    with pytest.raises(ValueError, match="16 MB"):
        encode_metrics({"bomb": bomb})
