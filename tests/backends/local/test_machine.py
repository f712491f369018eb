"""What the local backend makes of the machine and the job that it is started in."""

import os
import subprocess
import sys

import pytest

import steadytune as tune
from steadytune.backends.local import gpus, machine

CUDA, HIP, ROCR = (f"{runtime}_VISIBLE_DEVICES" for runtime in ("CUDA", "HIP", "ROCR"))


@pytest.fixture
def set_only(monkeypatch):
    def set_variables(variables):
        for name in list(os.environ):
            if name.startswith("SLURM_") or name in (CUDA, HIP, ROCR):
                monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.mark.parametrize(
    ("variables", "seen"),
    [
        ({HIP: "2,5"}, [{HIP: "2", CUDA: "2"}, {HIP: "5", CUDA: "5"}]),
        ({ROCR: "3,GPU-4b2c"}, [{ROCR: "3"}, {ROCR: "GPU-4b2c"}]),
        ({ROCR: "4,5,6", HIP: "0,2"}, [{ROCR: "4,5,6", HIP: each, CUDA: each} for each in "02"]),
        ({CUDA: "MIG-ab,MIG-GPU-cd/1/0"}, [{CUDA: "MIG-ab"}, {CUDA: "MIG-GPU-cd/1/0"}]),
    ],
)
def test_each_trial_gets_its_own_gpu_under_the_runtimes_name(fit, set_only, variables, seen):
    def train(config):
        return {
            "seen": {name: os.environ[name] for name in (CUDA, HIP, ROCR) if name in os.environ}
        }

    set_only(variables)
    results = fit(tune.with_resources(train, {"gpu": 1}), num_samples=2)
    assert [result.metrics["seen"] for result in results] == seen


@pytest.mark.parametrize(("is_amd", "seen"), [(True, {ROCR: "3", CUDA: "0"}), (False, {CUDA: "3"})])
def test_a_list_that_slurm_gives_to_every_vendor_is_applied_once(
    set_only, monkeypatch, is_amd, seen
):
    set_only({CUDA: "2,3", ROCR: "2,3"})
    exists = os.path.exists
    monkeypatch.setattr(os.path, "exists", lambda p: is_amd if p == "/dev/kfd" else exists(p))
    assert gpus.environment_for(gpus.find_gpus(None)[1:]) == seen


def test_each_mig_instance_is_a_gpu(set_only, monkeypatch, tmp_path):
    program = tmp_path / "nvidia-smi"
    program.write_text(
        "#!/bin/sh\n"
        "echo 'GPU 0: NVIDIA A30 (UUID: GPU-aa)'\n"
        "echo '  MIG 2g.12gb     Device  0: (UUID: MIG-bb)'\n"
        "echo '  MIG 2g.12gb     Device  1: (UUID: MIG-cc)'\n"
        "echo 'GPU 1: NVIDIA A30 (UUID: GPU-dd)'\n"
    )
    program.chmod(0o755)
    set_only({"PATH": str(tmp_path)})
    assert gpus.find_gpus(None) == ["MIG-bb", "MIG-cc", "GPU-dd"]
    assert gpus.find_gpus(2) == ["MIG-bb", "MIG-cc"]


@pytest.mark.parametrize(
    ("variables", "cpus"),
    [
        ({"CPUS_PER_TASK": "3", "CPUS_ON_NODE": "4", "TASKS_PER_NODE": "1"}, 3),
        ({"CPUS_PER_TASK": "3", "CPUS_ON_NODE": "6", "TASKS_PER_NODE": "2"}, 6),
        ({"CPUS_PER_TASK": "3", "CPUS_ON_NODE": "6", "TASKS_PER_NODE": "2", "STEP_ID": "0"}, 3),
        ({"CPUS_ON_NODE": "5"}, 5),
        ({"JOB_CPUS_PER_NODE": "4(x2),6"}, 4),
        ({"CPUS_PER_TASK": "64"}, 8),
        ({"CPUS_PER_TASK": ""}, 8),
    ],
)
def test_a_slurm_job_has_the_cpus_that_it_was_given(
    set_only, monkeypatch, tmp_path, variables, cpus
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    set_only({f"SLURM_{name}": value for name, value in variables.items()})
    assert machine.count_cpus(tmp_path) == cpus


@pytest.mark.parametrize(
    ("request_", "samples", "limit", "told"),
    [
        ({"cpu": 1}, 4, 3, "Only 2 trials can run at once, not the 3"),
        (lambda config: {"cpu": 2}, 3, 2, "each holds 2 CPU, and this run has 2"),
        ({"cpu": 0.5, "gpu": 0.4}, 4, 4, "each holds 0.4 GPU, and this run has 1"),
        ({"cpu": 1}, 4, 2, None),
        ({"cpu": 1}, 2, 8, None),
        ({"cpu": 1}, 4, None, None),
    ],
)
def test_a_limit_that_the_resources_undercut_is_explained_once(
    fit, set_only, caplog, request_, samples, limit, told
):
    set_only({CUDA: "0"})
    train = tune.with_resources(lambda config: 0, request_)
    fit(train, num_samples=samples, max_concurrent_trials=limit)
    assert [told in message for message in caplog.messages] == ([True] if told else [])


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_driver_runs_with_closed_standard_streams(tmp_path, closing):
    script = (
        "import steadytune as tune\n"
        "run = tune.RunConfig(name='exp', storage_path='.')\n"
        "tune.Tuner(lambda config: print('training') or 7, run_config=run).fit()\n"
    )
    command = ["sh", "-c", f'exec "$@" {closing}', "sh", sys.executable, "-c", script]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=100, capture_output=True)
    assert tune.load(tmp_path / "exp")[0].metrics["_metric"] == 7
