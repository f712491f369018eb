"""Libraries on a node keep to their trial's CPUs."""

import os

import pytest
from cluster_jobs import load, search

pytestmark = pytest.mark.heavy


def tell_counts(config):
    return {"openmp": os.environ["OMP_NUM_THREADS"], "joblib": os.environ["LOKY_MAX_CPU_COUNT"]}


def test_openmp_and_joblib_count_the_trials_cpus(node, driver, tmp_path):
    driver.call(search, tell_counts, {}, tmp_path, resources={"CPU": 3})
    [result] = load(tmp_path)
    assert not result.error, result.error
    assert (result.metrics["openmp"], result.metrics["joblib"]) == ("3", "3")
