"""A trial on a cluster takes from its script what a local one does."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

import steadytune as tune

pytestmark = pytest.mark.heavy

SEARCH = """
import atexit, logging, pickle, random, sys, threading, time
import ray
import steadytune as tune
from only_here import CONFIG

logging.basicConfig(level=logging.INFO, format="%(message)s")

class Net:
    pass

def late():
    time.sleep(0.2)
    logging.info("thread")

def train(config, seen):
    seen.append(1)
    CONFIG["lr"] += 1
    atexit.register(print, "exit handler")
    if config["is_last"]:
        threading.Thread(target=late).start()
    is_net = type(pickle.loads(pickle.dumps(Net()))) is Net
    return {"got": [random.random(), len(seen), CONFIG["lr"], is_net]}

ray.init(sys.argv[1])
random.seed(1)
tune.Tuner(
    tune.with_parameters(train, seen=[]),
    param_space={"is_last": tune.grid_search([False, True])},
    tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=1),
    run_config=tune.RunConfig(name="exp", storage_path=sys.argv[2]),
).fit()
"""


@pytest.mark.timeout(400)
def test_trials_start_from_the_scripts_state_and_end_as_scripts_do(cluster, node, tmp_path):
    (tmp_path / "search.py").write_text(SEARCH)
    (tmp_path / "only_here.py").write_text("CONFIG = {'lr': 1}")
    done = subprocess.run(
        [sys.executable, tmp_path / "search.py", cluster.address, tmp_path],
        env=cluster.environment(with_address=False),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    results = tune.load(tmp_path / "exp")
    expected = [random.Random(1).random(), 1, 2, True]
    assert [result.error or result.metrics["got"] for result in results] == [expected] * 2
    assert len({result.metrics["pid"] for result in results}) == 1
    outputs = [Path(result.path, "output.log").read_text() for result in results]
    assert outputs[0].endswith("exit handler\n")
    assert outputs[1].endswith("thread\nexit handler\n")
