import json
import os
import signal
import subprocess

import pytest
from interruption.jobs import check_history


@pytest.mark.heavy
def test_five_preemptions_change_nothing_and_use_no_retry(job):
    job.write(trials=2, steps=12, run="checkpoint_config=tune.CheckpointConfig(num_to_keep=1)")
    for step in (2, 4, 6, 8, 10):
        for x in (0, 1):
            job.hold(step, x)
        driver = job.start()
        for x in (0, 1):
            job.reach(step, x)
        # A signal to the group reaches only the driver. The other four reach the trials too, which
        # is more often than a trial may be signalled on its own before it fails.
        if step == 2:
            os.killpg(driver.pid, signal.SIGTERM)
        else:
            job.signal_all(signal.SIGTERM)
        job.wait_until_stopping()
        for x in (0, 1):
            job.release(step, x)
        try:
            driver.wait(10)
        except subprocess.TimeoutExpired:
            job.signal_all(signal.SIGKILL)
        job.ends(driver, 143)
        for result in job.results().values():
            assert (result.status, result.reason) == ("PAUSED", "interrupted: SIGTERM")
            assert check_history(result) == step
        job.check_files()
    job.run()
    job.check_finished(12, trials=2)  # with max_failures=0, one failure would be an ERROR
    assert job.starts(0) == job.starts(1) == list(range(1, 13))


def test_ctrl_c_lets_a_class_end_and_save_its_step(job):
    job.write("Stepper", steps=9)
    job.hold(7)
    driver = job.start()
    job.reach(7)
    os.killpg(driver.pid, signal.SIGINT)
    job.wait_until_stopping()
    job.release(7)
    job.ends(driver, -signal.SIGINT)
    result = job.results()[0]
    assert (result.status, check_history(result)) == ("PAUSED", 7)
    job.check_files()
    job.run()
    assert job.starts() == list(range(1, 10))
    job.check_finished(9)


def test_a_second_ctrl_c_exits_without_the_step_and_can_be_resumed(job):

    every_3 = "checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=3)"
    # With this much grace for the step, only the second Ctrl-C can end the driver in time.
    prelude = """
    from steadytune.controller import live_attempts
    from steadytune.driver import signals
    live_attempts.MIN_GRACE_S = live_attempts.MAX_GRACE_S = 600
    signals._ECHO_S = 0
    """
    job.write("Stepper", steps=9, run=every_3, prelude=prelude)
    job.hold(8)
    driver = job.start()
    job.reach(8)
    os.killpg(driver.pid, signal.SIGINT)
    job.wait_until_stopping()
    os.killpg(driver.pid, signal.SIGINT)
    job.ends(driver, -signal.SIGINT)
    result = job.results()[0]
    assert (result.status, result.reason) == ("PAUSED", "interrupted: Ctrl-C")
    job.release(8)
    job.run()
    assert job.starts() == [1, 2, 3, 4, 5, 6, 7, 8, 7, 8, 9]
    job.check_finished(9)


@pytest.mark.parametrize(
    ("number", "status", "ending", "name"),
    [
        (signal.SIGINT, -signal.SIGINT, "KeyboardInterrupt", "Ctrl-C"),
        (signal.SIGTERM, 143, "SystemExit", "SIGTERM"),
        (signal.SIGUSR1, 0, "ResultGrid", "SIGUSR1"),
    ],
)
def test_each_signal_has_its_exit_and_leaves_partial_results(job, number, status, ending, name):
    fit = """
    try:
        grid = ending = tuner.fit()
    except BaseException as error:
        grid, ending = tuner.get_results(), error
        raise
    finally:
        rows = [(r.status, r.reason, r.metrics.get("training_iteration")) for r in grid]
        Path("seen.json").write_text(json.dumps([type(ending).__name__, rows]))
    """
    job.write(trials=3, steps=4, tune="max_concurrent_trials=1", fit=fit)
    job.hold(3, x=1)
    driver = job.start()
    job.reach(3, x=1)
    driver.send_signal(number)
    job.wait_until_stopping()
    job.release(3, x=1)
    job.ends(driver, status)
    seen, rows = json.loads((job.side / "seen.json").read_text())
    assert seen == ending
    assert rows[:2] == [["TERMINATED", "completed", 4], ["PAUSED", f"interrupted: {name}", 3]]
    assert all(row[0] == "PENDING" for row in rows[2:])
    assert "resume=True" in job.output
    job.check_files()
    job.run()
    job.check_finished(4, trials=3)


def test_a_signal_that_reaches_the_starting_template_first_fails_no_trial(job):
    # A batch system signals processes one by one, so the driver may not have heard yet.
    prelude = """
    import subprocess

    class Signalled(subprocess.Popen):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            self.send_signal(signal.SIGTERM)
            note(".", "signalled", 0, 0)
            subprocess.Popen = Signalled.__base__

    subprocess.Popen = Signalled
    """
    job.write(steps=2, prelude=prelude)
    job.run()
    assert ("signalled", 0, 0) in job.events()
    job.check_finished(2)
