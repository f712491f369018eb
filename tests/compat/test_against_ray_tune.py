"""The same scripts on Ray Tune and on steadytune. What differs must be on the migration page."""

import fcntl
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from clusters import Cluster
from ray_tune_scripts import SCRIPTS, observe

import steadytune as tune

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1800)]

MIGRATION = (Path(__file__).parents[2] / "docs/migration.md").read_text()
ONLY_OURS = {"files", "output.log"}
ONLY_RAYS = {"params.pkl", "error.pkl"}


@pytest.fixture(scope="module")
def rays(tmp_path_factory):
    """A folder with Ray Tune's experiments in `ray.tune/`, and what it showed in `seen.json`.

    Ray starts once, however many processes the tests are spread over. `Cluster` gives it the
    settings that keep it on loopback.
    """
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "against-ray-tune"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "seen.json").exists():
            shutil.rmtree(folder / "ray.tune", ignore_errors=True)  # another process's failure
            (folder / "seen.json").write_text(json.dumps(run_on_ray(folder)))
    return folder


def run_on_ray(folder):
    seen = {}
    with Cluster(python_path=[Path(__file__).parent]) as cluster:
        cluster.add_node(num_cpus=2)
        driver = cluster.driver()
        for name in SCRIPTS:
            driver.start(observe, "ray.tune", name, str(folder))
            seen[name] = driver.result(timeout=600)
    return seen


def without_known_differences(seen, own_files):
    for trial in seen["trials"]:
        # Our retry's checkpoints carry its number, and Ray's retry has events of its own.
        names = {re.sub(r"(checkpoint_\d{6})_2", r"\1", name) for name in trial["files"]}
        trial["files"] = sorted({re.sub(r"\.tfevents\..*", "", name) for name in names} - own_files)
    return seen


def test_the_differences_that_are_passed_over_are_on_the_migration_page():
    spans = {span.rstrip("/") for span in re.findall(r"`([^`\n]+)`", MIGRATION)}
    renamed = {"checkpoint_000003_2", "events.out.tfevents.0.steadytune"}
    assert (ONLY_OURS | ONLY_RAYS | renamed) - spans == set()


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_gives_the_same_on_both(name, rays, tmp_path):
    seen = json.loads((rays / "seen.json").read_text())
    theirs = without_known_differences(seen[name], ONLY_RAYS)
    ours = without_known_differences(observe("steadytune", name, str(tmp_path)), ONLY_OURS)
    assert any(trial["iterations"] for trial in ours["trials"])
    for own, other in zip(ours["trials"], theirs["trials"], strict=True):
        assert own == other  # one at a time, for a difference that can be read
    assert ours == theirs


@pytest.fixture
def copy_of(rays, tmp_path):
    return lambda name: shutil.copytree(rays / "ray.tune" / name, tmp_path / name)


@pytest.fixture
def learned(fit):
    """Runs one trial after a warm start, and returns the earlier (x, loss) that Optuna was told."""

    def learn(sources, metric="loss", **settings):
        search = tune.create_searcher("optuna")
        settings |= {"search_alg": search, "warm_start": sources, "metric": metric, "mode": "min"}
        assert len(fit(lambda config: {metric: 0}, {"x": tune.uniform(0, 10)}, **settings)) == 1
        return sorted((trial.params["x"], trial.value) for trial in search._ot_study.trials[:-1])

    return learn


def test_a_search_learns_from_rays_folders_without_their_pickles(copy_of, learned, caplog):
    sources = [copy_of("stop_dict"), copy_of("failure_and_retry")]
    for path in (path for source in sources for path in source.rglob("*.pkl")):
        path.write_bytes(b"no pickle")
    assert learned(sources) == [(1, 1 / 5), (1, 1 / 3), (9, 9)]
    assert caplog.messages == ["The search learns from 3 of 4 earlier trials. Left out: 1 failed."]
    assert learned(sources[0], "val/step") == [(1, 3), (9, 1)]


def test_a_script_that_was_switched_over_learns_from_its_own_folder(copy_of, learned):
    folder = copy_of("stop_dict")
    assert learned(folder, name=folder.name) == [(1, 1 / 3), (9, 9)]


def test_a_second_run_in_rays_folder_learns_from_the_first_too(copy_of, learned):
    folder = copy_of("stop_dict")
    assert [len(learned(folder, name=folder.name)) for _ in range(2)] == [2, 3]


def test_what_rays_files_lack_is_passed_over(copy_of, learned, caplog):
    folder = copy_of("stop_dict")
    for state in folder.glob("experiment_state-*"):
        state.write_bytes(state.read_bytes()[:100])
    first, second = sorted(folder.glob("*/result.json"))
    first.write_text(first.read_text() + '[1]\n{"loss": 0.0')
    second.unlink()
    assert learned(folder) == [(1, 1 / 3)]
    assert caplog.messages == [
        "The search learns from 1 of 2 earlier trials. Left out: 1 without 'loss'."
    ]


@pytest.mark.parametrize("text", ['{"x": ', "[1]"])
def test_a_config_of_rays_that_cannot_be_read_is_named(copy_of, learned, text):
    folder = copy_of("returned_dict")
    (params,) = folder.glob("*/params.json")
    params.write_text(text)
    with pytest.raises(tune.StorageError, match=f"warm_start.*{re.escape(str(params))} is not"):
        learned(folder)
