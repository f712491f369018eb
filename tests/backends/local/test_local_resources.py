"""How the local backend shares CPUs, GPUs and custom resources among trials."""

import collections
import os

import pytest
from support import run_script, wait_for

import steadytune as tune
from steadytune.backends.local import machine


class Peak(tune.Callback):
    """The most trials that ran at once."""

    running = most = 0

    def on_trial_start(self, iteration, trials, trial, **info):
        self.running += 1
        self.most = max(self.most, self.running)

    def on_trial_complete(self, iteration, trials, trial, **info):
        self.running -= 1


@pytest.fixture
def meeting(tmp_path):
    """`meeting(n)` is a trainable that ends only once n trials have started."""
    (tmp_path / "here").mkdir()

    def make(count):
        def train(config):
            (tmp_path / "here" / tune.get_context().get_trial_id()).touch()
            wait_for(lambda: len(os.listdir(tmp_path / "here")) >= count, "the other trials")
            return {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}

        return train

    return make


def test_trials_share_the_visible_gpus_in_fractions(fit, meeting, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    peak = Peak()
    results = fit(tune.with_resources(meeting(4), {"gpu": 0.4}), num_samples=7, callbacks=[peak])
    seen = [result.metrics["gpus"] for result in results]
    assert collections.Counter(seen[:4]) == {"2": 2, "5": 2}
    assert (set(seen), peak.most) == ({"2", "5"}, 4)


def test_custom_resources_limit_how_many_run(fit, meeting):
    peak = Peak()
    backend = tune.LocalBackend(num_cpus=8, resources={"licence": 3})
    train = tune.with_resources(meeting(3), {"cpu": 1, "custom_resources": {"licence": 1}})
    results = fit(train, num_samples=6, backend=backend, callbacks=[peak])
    assert (results.num_terminated, peak.most) == (6, 3)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_an_affinity_of_one_cpu_runs_one_trial_at_a_time_and_refuses_a_larger_one(tmp_path):
    script = """
        import os
        import steadytune as tune

        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

        class Show(tune.Callback):
            def on_trial_start(self, **info):
                print("start")

            def on_trial_complete(self, **info):
                print("end")

        run = tune.RunConfig(storage_path="results", verbose=0, callbacks=[Show()])
        for train in (lambda config: 0, tune.with_resources(lambda config: 0, {"cpu": 4})):
            tune.Tuner(train, tune_config=tune.TuneConfig(num_samples=3), run_config=run).fit()
    """
    output = run_script(tmp_path, script, status=1, env={"STEADYTUNE_NUM_CPUS": ""})
    assert output.startswith("start\nend\n" * 3 + "Traceback")
    assert "needs 4 CPU, and 1 is available" in output


def cgroup_v1_files(quota):
    folder = "cpu,cpuacct/job"
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("listing", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "350000 100000"}, 3),
        ("0::/seen/from/the/host", {"cpu.max": "200000 100000"}, 2),
        ("4:memory:/job\n3:cpu,cpuacct:/job", cgroup_v1_files("100000"), 1),
        ("3:cpu,cpuacct:/job", cgroup_v1_files("-1"), 8),
        (
            "3:cpuacct,cpu:/job",
            {k.replace(",cpuacct", ""): v for k, v in cgroup_v1_files("200000").items()},
            2,
        ),
        ("", {}, 8),
    ],
)
def test_a_cgroups_quota_limits_the_cpus(tmp_path, monkeypatch, listing, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": listing, **tree}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and f"{text}\n")
    assert machine.count_cpus(tmp_path) == cpus


@pytest.mark.real_preload
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(("preset", "threads"), [("", [1, 1, 2]), ("1", [1, 1, 1])])
def test_each_configs_cpus_limit_its_blas(fit, monkeypatch, method, preset, threads):
    import numpy as np

    def train(config):
        import threadpoolctl

        np.eye(2) @ np.eye(2)
        pools = threadpoolctl.threadpool_info()
        blas = {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}
        return {"variable": int(os.environ["OMP_NUM_THREADS"]), "blas": blas}

    if preset:
        monkeypatch.setenv("OMP_NUM_THREADS", preset)
    results = fit(
        tune.with_resources(train, lambda config: {"cpu": config["cpus"]}),
        {"cpus": tune.grid_search([0.5, 1, 2])},
        backend=tune.LocalBackend(start_method=method),
    )
    assert [result.metrics["variable"] for result in results] == threads
    cores = len(os.sched_getaffinity(0))
    assert [result.metrics["blas"] for result in results] == [{min(n, cores)} for n in threads]
