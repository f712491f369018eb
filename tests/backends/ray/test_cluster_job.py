"""`ray job submit`, on a cluster of its own because that needs the dashboard."""

import subprocess
import sys
from pathlib import Path

import pytest
from clusters import Cluster

import steadytune as tune

pytestmark = pytest.mark.heavy

SEARCH = """
import sys
import mine
import steadytune as tune

tune.Tuner(
    mine.train,
    tune_config=tune.TuneConfig(num_samples=2, reuse_actors=True),
    run_config=tune.RunConfig(name="exp", storage_path=sys.argv[1]),
).fit()
"""
MINE = """
import ray

def train(config):
    return {"node": ray.get_runtime_context().get_node_id()}
"""


@pytest.mark.timeout(400)
def test_a_submitted_job_runs_its_trials_on_the_cluster_with_its_own_modules(tmp_path):
    code = tmp_path / "code"
    code.mkdir()
    (code / "search.py").write_text(SEARCH)
    (code / "mine.py").write_text(MINE)
    with Cluster(dashboard=True) as cluster:
        node = cluster.add_node()
        submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--working-dir", code]
        done = subprocess.run(
            [*submit, "--address", cluster.dashboard, "--", sys.executable, "search.py", tmp_path],
            env=cluster.environment(with_address=False),
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert [result.metrics["node"] for result in tune.load(tmp_path / "exp")] == [node.id] * 2
