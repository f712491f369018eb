"""What becomes of a trial whose job SLURM takes away."""

import contextlib

import pytest
from slurm_trials import assert_whole
from support import history

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

SCHEDULERS = {
    "promotion": "ASHAScheduler(max_t=16, reduction_factor=2, promote=True)",
    "pbt": """PopulationBasedTraining(
        "training_iteration", perturbation_interval=2, synch=True,
        hyperparam_mutations={"x": tune.uniform(0, 1)})""",
}


def end_time_now(slurm, job):
    """SLURM looks at its time limits every 30 seconds."""
    slurm.run("scontrol", "update", f"JobId={job}", "EndTime=now+1")


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_search_outlasts_all_that_a_cluster_does_to_it(on_slurm, slurm, scheduler):
    def trap():
        """Catch some trial after its attempt's first checkpoint, and return its job."""
        (on_slurm.folder / "trap").touch()
        return on_slurm.held("trap")

    (on_slurm.folder / "slow").touch()
    on_slurm.start(
        f"""
from steadytune.schedulers import *
search(
    space={{"steps": 16, "x": tune.uniform(0, 1)}}, backend={{"max_jobs": 3, "time": 20}},
    scheduler={SCHEDULERS[scheduler]}, metric="loss", mode="min", seed=0,
    num_samples={60 if scheduler == "promotion" else 8},
)
"""
    )
    slurm.run("scancel", trap())
    trap()
    on_slurm.kill()
    on_slurm.start()
    preempted = trap()
    slurm.run("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    on_slurm.until(lambda: slurm.jobs().get(preempted) == "PENDING", "the requeue")
    timed_out = trap()
    end_time_now(slurm, timed_out)
    on_slurm.until(lambda: timed_out in slurm.jobs("TIMEOUT"), "the time limit")
    trap()
    with slurm.controller_down():
        on_slurm.kill()
        on_slurm.start()
        trap()  # adopted jobs work without the controller
    on_slurm.release("trap")
    (on_slurm.folder / "slow").unlink()
    on_slurm.finish()

    results = on_slurm.results
    assert_whole(results, on_slurm.folder)
    assert results.get_best_result().metrics["step"] == 16
    if scheduler == "pbt":
        assert {result.metrics["step"] for result in results} == {16}
        assert any(result.lineage for result in results)
    else:
        assert results.get_best_result() == min(results, key=lambda result: result.config["x"])
    # Only the jobs that were lost for good were replaced.
    assert len(slurm.jobs("all")) <= 3 + 2 + 1


@pytest.mark.parametrize("how", ["sigkill", "node", "requeue"])
def test_a_lost_job_uses_no_retry(on_slurm, slurm, how):
    on_slurm.start("search(space={'hold_at': 2})")
    job = on_slurm.held("step")
    node = f"NodeName={slurm.run('sinfo', '--noheader', '--format=%N')}"
    if how == "sigkill":
        slurm.run("scancel", "--full", "--signal=KILL", job)
    elif how == "requeue":
        slurm.run("scontrol", "requeue", job)
    else:
        slurm.run("scontrol", "update", node, "State=DOWN", "Reason=test")
        with contextlib.suppress(AssertionError):  # the node may have come back by itself
            slurm.run("scontrol", "update", node, "State=RESUME")
    on_slurm.held("step")
    on_slurm.release("step")
    on_slurm.finish()
    assert_whole(on_slurm.results, on_slurm.folder)
    assert f"no retry used: SLURM job {job}" in on_slurm.command("show", "exp", "0")


def test_near_its_limit_a_job_hands_its_trial_over_at_a_checkpoint(on_slurm, slurm):
    on_slurm.run("search(space={'steps': 14, 'step_s': 4}, backend={'time': 1})")
    [result] = on_slurm.results
    assert_whole(on_slurm.results, on_slurm.folder)
    assert len(set(history(result, "job"))) == 2
    assert "TIMEOUT" not in slurm.jobs("all").values()
    assert "is near its time limit" in on_slurm.command("show", "exp", "0")


def test_a_trial_that_reaches_no_checkpoint_in_a_whole_job_is_told_so(on_slurm, slurm):
    on_slurm.start("search(space={'hold_at': 1}, backend={'time': 1}, failures=-1)")
    end_time_now(slurm, on_slurm.held("step"))
    on_slurm.finish()
    [result] = on_slurm.results
    assert result.status == "ERROR"
    assert "reached no checkpoint within the time limit" in result.reason


@pytest.mark.parametrize("base", ["tune.Trainable", "Saves"])
def test_a_class_that_reports_but_has_not_saved_in_a_whole_job_is_told_so(on_slurm, slurm, base):
    on_slurm.start(
        f"""
        class Saves(tune.Trainable):
            def save_checkpoint(self, folder):
                return {{}}

            def load_checkpoint(self, state):
                pass

        class Stuck({base}):
            def step(self):
                if self.iteration:
                    hold("step")
                return {{"loss": 1}}

        search(Stuck, backend={{"time": 5}})
        """
    )
    end_time_now(slurm, on_slurm.held("step"))
    on_slurm.finish()
    assert "reached no checkpoint within the time limit" in on_slurm.results[0].reason


def test_an_agent_that_outlives_its_job_gets_no_further_trial(on_slurm, slurm):
    # As when the controller has lost a node that still reaches the driver.
    squeue = """[ -e lost ] && { /usr/bin/squeue "$@" | sed 's/^1|RUNNING/1|NODE_FAIL/'; exit; }"""
    on_slurm.start("search(space={'hold_at': 2})", **on_slurm.wrap("squeue", squeue))
    assert on_slurm.held("step") == "1"
    (on_slurm.folder / "lost").touch()
    assert on_slurm.held("step") == "2"
    on_slurm.until(lambda: "1" not in slurm.jobs(), "the agent's exit")
    on_slurm.release("step")
    on_slurm.finish()
    assert_whole(on_slurm.results, on_slurm.folder)


@pytest.mark.parametrize(
    "how",
    ["hoard = b'x' * 2**29; time.sleep(100)", "os.kill(os.getpid(), 9)"],
    ids=["slurm ends the job", "the kernel ends the trial"],
)
def test_running_out_of_memory_is_a_failure_that_names_the_limit(on_slurm, how):
    on_slurm.run(
        f"""
        def greedy(config):
            {how}

        search(tune.with_resources(greedy, {{"cpu": 1, "memory": 400 * 2**20}}))
        """
    )
    [result] = on_slurm.results
    assert result.status == "ERROR"
    assert "memory limit is 400M" in result.reason
