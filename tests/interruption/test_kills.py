import contextlib
import os
import signal
from pathlib import Path

import pytest
from interruption.jobs import Job, check_history
from interruption.kill_rounds import PHASES, kill_rounds
from support import expected_digest, state_of, wait_for

import steadytune as tune
from steadytune.storage.run import find_run
from steadytune.storage.stores.locations import open_store


def test_kills_in_each_phase_lose_and_redo_no_report(tmp_path):
    tally = kill_rounds(6, tmp_path / "storage", tmp_path, in_turn=True)
    assert tally.kills == dict.fromkeys(PHASES, 2)
    assert tally.reports > 6


@pytest.mark.heavy
@pytest.mark.timeout(500)  # about 65 drivers start, which is slow on a busy machine
def test_fifty_kills_lose_and_redo_no_report(tmp_path):
    tally = kill_rounds(50, tmp_path / "storage", tmp_path)
    assert tally.kills.total() == 50
    assert set(tally.kills) == set(PHASES)
    assert tally.reports > 50


def test_asha_stops_every_trial_where_it_would_have(job):
    settings = {
        "trials": 16,
        "steps": 8,
        "prelude": "from steadytune.schedulers import ASHAScheduler",
        "tune": "metric='loss', mode='min', seed=1, max_concurrent_trials=1, "
        "scheduler=ASHAScheduler(max_t=8, grace_period=2, reduction_factor=2)",
    }

    def outcome(job):
        return {x: (check_history(r), r.status, r.reason) for x, r in job.results().items()}

    with contextlib.closing(Job(job.side / "unbroken")) as unbroken:
        unbroken.write(**settings)
        unbroken.run()
    assert {length for length, *_ in outcome(unbroken).values()} == {2, 4, 8}

    job.write(**settings)
    job.hold(2, x=8)
    driver = job.start()
    job.reach(2, x=8)
    job.kill(driver)
    job.release(2, x=8)
    job.run()
    assert outcome(job) == outcome(unbroken)
    job.check_reports()
    job.check_files()


def test_a_resume_has_only_the_rest_of_the_time_budget(job):
    def entries():
        return list(find_run(open_store(job.path)).reader().entries())

    job.write(tune="time_budget_s=3", steps=10**6, step_s=0.05)
    job.hold(2)  # time counts even while nothing is reported
    driver = job.start()
    job.reach(2)
    wait_for(lambda: entries()[-1].elapsed >= 1.2)
    job.kill(driver)
    job.release(2)
    before = entries()
    job.run()
    after = entries()[len(before) :]
    spent = before[-1].elapsed
    assert spent <= after[0].elapsed
    # The time between the two drivers is not counted.
    assert after[0].elapsed - spent < after[0].time - before[-1].time - 0.05
    assert after[-1].elapsed >= 3
    # At most the running step ends after the budget, and this driver had only the rest of it.
    late = [r for entry in after if entry.elapsed > 3.5 for r in entry.records]
    assert sum(type(record).__name__ == "Reported" for record in late) <= 1
    result = job.results()[0]
    assert (result.status, "time budget" in result.reason) == ("PAUSED", True)
    assert check_history(result) <= 3 + (3.5 - spent) / 0.05
    job.check_reports()
    job.check_files()


def test_a_second_driver_is_refused_until_the_first_is_killed(job):
    def files():
        return {path: path.read_bytes() for path in Path(job.path).rglob("*") if path.is_file()}

    job.write(steps=4)
    job.hold(3)
    first = job.start()
    job.reach(3)
    first.send_signal(signal.SIGSTOP)  # so that any write would be the second driver's
    os.waitpid(first.pid, os.WUNTRACED)  # until all its threads have stopped
    before = files()
    assert job.start().wait(60) == 1
    assert "in use by another driver" in job.output
    assert f"pid {first.pid}" in job.output
    assert files() == before
    job.kill(first)
    job.release(3)
    job.run()
    job.check_finished(4)


def test_a_deaf_trial_and_a_killed_one_leave_the_others_alone(job):
    job.write(
        "troubled",
        trials=4,
        steps=3,
        die_after=[1, 1],
        run="failure_config=tune.FailureConfig(stall_timeout_s=2)",
        prelude="""
        def troubled(config):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            train(config)
        """,
    )
    job.hold(1, x=0)
    job.run()
    deaf, killed, *others = job.results().values()
    assert (deaf.status, killed.status) == ("ERROR", "ERROR")
    assert "stall_timeout_s" in deaf.reason
    assert "SIGKILL" in killed.reason
    assert "memory" in killed.reason
    assert [(each.status, check_history(each)) for each in others] == [("TERMINATED", 3)] * 2
    job.check_files()


def test_the_time_budget_ends_a_deaf_trial(job):
    job.write(
        "deaf",
        steps=1,
        tune="time_budget_s=1.5",
        prelude="""
        from steadytune.controller import live_attempts
        live_attempts.MIN_GRACE_S = 0.1

        def deaf(config):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            train(config)
        """,
    )
    job.hold(1)
    job.run()
    result = job.results()[0]
    assert (result.status, "time budget" in result.reason) == ("PAUSED", True)


AT_END = "checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True), "
RETURNS = """
def returns(config):
    digest = ""
    for step in (1, 2, 3):
        metrics = take_step(config, step, digest)
        digest = metrics["digest"]
        if step == 3:
            return metrics
        tune.report(metrics)
"""


@pytest.mark.parametrize(
    ("trainable", "steps", "run"),
    [
        pytest.param("train", 3, "", id="function that ends"),
        pytest.param("returns", 3, "", id="function that returns its result"),
        pytest.param("train", 9, "stop={'training_iteration': 3}, ", id="stop rule"),
        pytest.param("Stepper", 3, AT_END, id="class that is done"),
        pytest.param("Stepper", 9, AT_END + "stop={'training_iteration': 3}, ", id="class stopped"),
    ],
)
def test_a_kill_at_the_last_result_costs_no_step(job, trainable, steps, run):
    job.write(trainable, steps=steps, prelude=RETURNS, run=run + "callbacks=[KillDriver(3)]")
    job.run(-signal.SIGKILL)
    assert job.results()[0].status == "RUNNING"
    job.write(trainable, steps=steps, prelude=RETURNS, run=run)
    job.run()
    assert job.starts() == [1, 2, 3]
    job.check_finished(3)
    assert (job.results()[0].checkpoint is None) == (trainable == "returns")


def test_a_report_survives_the_kill_of_its_worker(job):
    job.write(steps=4, die_after=[0, 2])
    job.run()
    result = job.results()[0]
    assert (result.status, check_history(result)) == ("ERROR", 2)
    assert state_of(result.checkpoint) == {"step": 2, "digest": expected_digest(2)}
    job.check_files()
    restore = f"tune.Tuner.restore({job.path!r}, train, resume_errored=True).fit()"
    job.write(steps=4, fit=restore)
    job.run()
    assert job.starts() == [1, 2, 3, 4]
    job.check_finished(4)


def test_a_resume_sweeps_a_half_written_checkpoint_and_drops_later_results_from_exports(job):
    job.write(
        "Slow",
        steps=8,
        run="checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=3)",
        prelude="""
        class Slow(Stepper):
            def save_checkpoint(self, folder):
                while self.state["step"] == 6 and Path(self.config["side"], "hold-0-0").exists():
                    Path(folder, "half").write_text("...")
                    time.sleep(0.005)
                return self.state
        """,
    )
    job.hold(0)
    driver = job.start()
    wait_for(lambda: list(Path(job.path).glob("*/checkpoint_*/half")))
    exported = Path(tune.load(job.path)[0].path, "result.json")
    wait_for(lambda: exported.exists() and exported.read_text().count("\n") == 5)
    job.kill(driver)
    job.release(0)
    job.run()
    assert job.starts() == [1, 2, 3, 4, 5, 6, 4, 5, 6, 7, 8]
    job.check_finished(8)  # this also compares the checkpoint folders and exports with the journal
