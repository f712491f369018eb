"""How many trials some nodes can hold."""

import pytest

from steadytune.backends.ray.capacity import Capacity
from steadytune.experiment.records import Resources

ONE = {"CPU": 1}
THREE = {"CPU": 3}
GPU = {"GPU": 1}
NODES = [{"memory": 1}, {"CPU": 4}, {"CPU": 2, "GPU": 1}]


@pytest.mark.parametrize(
    ("bundles", "strategy", "expected"),
    [
        ([ONE], "PACK", 6),
        ([{"GPU": 0.1}], "PACK", 10),
        ([{"CPU": 5}], "PACK", 0),
        ([{}, THREE], "PACK", 1),
        ([THREE, GPU], "PACK", 1),
        ([THREE, GPU], "STRICT_PACK", 0),
        ([THREE, THREE], "PACK", 0),
        ([ONE, {"CPU": 5}], "SPREAD", 0),
        ([ONE, ONE], "SPREAD", 3),
        ([ONE, ONE, ONE], "STRICT_SPREAD", 0),
        ([ONE, THREE, GPU], "STRICT_SPREAD", 0),
        ([THREE, GPU], "STRICT_SPREAD", 1),
    ],
)
def test_bundles_must_each_fit_a_node(bundles, strategy, expected):
    assert Capacity(NODES).fits(Resources(tuple(bundles), strategy)) == expected
