"""The same scripts on Ray Tune and on steadytune. What differs must be on the migration page."""

import re
from pathlib import Path

import pytest
from clusters import Cluster
from ray_tune_scripts import SCRIPTS, observe

import steadytune as tune

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

MIGRATION = (Path(__file__).parents[2] / "docs/migration.md").read_text()
ONLY_OURS = {"files", "output.log"}
ONLY_RAYS = {"params.pkl", "error.pkl"}


def without_known_differences(seen, own_files):
    for trial in seen["trials"]:
        # A retry's checkpoints carry its number.
        names = (re.sub(r"(checkpoint_\d{6})_2", r"\1", name) for name in trial["files"])
        trial["files"] = sorted(set(names) - own_files)
    return seen


def test_the_scripts_agree_and_a_search_learns_from_rays_folder(tmp_path, fit, caplog):
    """One test, so that one cluster serves it however the tests are spread over processes."""
    for difference in (*ONLY_OURS, *ONLY_RAYS, "checkpoint_000003_2"):
        assert f"`{difference}" in MIGRATION
    with Cluster(python_path=[Path(__file__).parent]) as cluster:
        cluster.add_node(num_cpus=2)
        driver = cluster.driver()
        rays = {name: driver.call(observe, "ray.tune", name, str(tmp_path)) for name in SCRIPTS}
    assert len(rays) >= 10
    ours = {name: observe("steadytune", name, str(tmp_path)) for name in SCRIPTS}
    assert {name: without_known_differences(ours[name], ONLY_OURS) for name in SCRIPTS} == {
        name: without_known_differences(rays[name], ONLY_RAYS) for name in SCRIPTS
    }

    search = tune.create_searcher("optuna")
    sources = [tmp_path / "ray.tune" / name for name in ("stop_dict", "failure_and_retry")]
    settings = {"search_alg": search, "warm_start": sources, "metric": "loss", "mode": "min"}
    caplog.clear()
    fit(lambda config: {"loss": 0}, {"x": tune.uniform(0, 10)}, **settings)
    learned = [(trial.params["x"], trial.value) for trial in search._ot_study.trials[:-1]]
    assert learned == [(1, 1 / 3), (9, 9), (1, 1 / 5)]
    assert caplog.messages == ["The search learns from 3 of 4 earlier trials. Left out: 1 failed."]
