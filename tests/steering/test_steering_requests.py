import numpy as np
import pytest

from steadytune.experiment import requests
from steadytune.experiment.values import decode
from steadytune.steering import parse_assignments


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xff\xfe",
        b"[]",
        b'{"verb":"explode"}',
        b'{"verb":"pause"}',
        b'{"verb":"pause","trial":3}',
        b'{"verb":"stop","force":true}',
        b'{"verb":"stop","trial":"\xff"}',
        b'{"verb":"add","values":{"a":{"$type":"pickle","key":"k","value":"v"}}}',
        b'{"verb":"add","values":{"a":{"$type":[]}}}',
        b'{"verb":"add","values":{"$type":"tuple","value":[]}}',
        b'{"verb":"add","values":{"a":%b%b}}' % (b"[" * 30_000, b"]" * 30_000),
        b'{"verb":"add","values":{"a":"%b"}}' % (b"x" * 70_000),
        b'{"verb":"set","values":{}}',
        b'{"verb":"set","values":{"seed":1}}',
        b'{"verb":"set","values":{"num_samples":1.5}}',
        b'{"verb":"set","values":{"num_samples":null}}',
        b'{"verb":"set","values":{"num_samples":%b}}' % (b"9" * 30),
        b'{"verb":"set","values":{"max_concurrent_trials":true}}',
        b'{"verb":"set","values":{"time_budget_s":0}}',
    ],
    ids=lambda data: repr(data[:50]),
)
def test_what_is_no_valid_request_is_unreadable(data):
    assert isinstance(requests.from_bytes(data), requests.Unreadable)


def test_values_keep_their_types():
    values = {"shape": (2, 3), "clip": float("inf"), "model": {"act": None}, "n": np.int64(3)}
    request = requests.Add(requests.encode_values(values))
    read = decode(requests.from_bytes(requests.to_bytes(request)).values)
    assert read == values and type(read["n"]) is int


def test_assignments_are_numbers_booleans_json_or_text():
    words = ["a=1e-3", "b=3", "c=true", "d=None", "e=[1, 2]", 'f="007"', "g/h=x=y"]
    expected = {"a": 0.001, "b": 3, "c": True, "d": None, "e": [1, 2], "f": "007", "g/h": "x=y"}
    assert parse_assignments(words) == expected


@pytest.mark.parametrize("words", [["a"], ["=1"], ["a="], ["a=1", "a=2"], ["a=[1,"]])
def test_a_word_that_is_no_assignment_is_refused(words):
    with pytest.raises(ValueError, match=r"'a'|'=1'"):
        parse_assignments(words)
