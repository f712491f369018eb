"""A driver that is told to stop, or is killed, while its bucket is down or slow."""

import signal

import pytest
from interruption.jobs import check_history
from storage.buckets.inspection import ONE_KEPT, is_checkpoint_upload, is_flush, workspaces
from support import wait_for


def leaving_after(seconds):
    """The prelude of a driver that, once told to stop, waits this long for a silent store.

    Its requests never time out, so if it waited for any, it would outlast the test.
    """
    return f"""
        from steadytune.storage.stores import object_store, retrying
        object_store.PATIENCE_S = 1000
        retrying._LEAVE_AFTER_S = {seconds}
        retrying._PROBE_S = 0.05
    """


def run_into_outage(job, proxy, fault="down", **script):
    """Steps 3 to 5 are reported while the bucket is down, and step 6 is held."""
    job.write(**{"steps": 8, "run": ONE_KEPT, "prelude": leaving_after(0.3)} | script)
    job.hold(3)
    job.hold(6)
    driver = job.start()
    job.reach(3)
    if fault == "frozen":
        proxy.freeze()
    elif fault == "read-only":
        proxy.read_only = True
    else:
        proxy.refusing = True
    job.release(3)
    job.reach(6)
    return driver


@pytest.mark.parametrize(
    ("number", "status", "fault"),
    [
        (signal.SIGTERM, 143, "down"),
        (signal.SIGTERM, 143, "frozen"),
        (signal.SIGTERM, 143, "read-only"),
        (signal.SIGINT, -signal.SIGINT, "down"),
    ],
)
def test_a_signal_in_an_outage_ends_the_driver_and_a_resume_redoes_nothing(
    new_job, proxy, number, status, fault
):
    job = new_job()
    driver = run_into_outage(job, proxy, fault)
    driver.send_signal(number)
    job.release(6)
    job.ends(driver, status)
    assert job.output.count("Resume on this machine") == 1
    proxy.heal()
    job.run()
    job.check_finished(8)
    assert not workspaces()


def test_a_signal_ends_a_driver_whose_report_waits_for_the_store(new_job, proxy):
    job = new_job()
    blocking = "checkpoint_config=tune.CheckpointConfig(upload='blocking')"
    job.write(steps=4, run=blocking, prelude=leaving_after(0.3))
    job.hold(3)
    driver = job.start()
    job.reach(3)
    proxy.refusing = True
    requests = proxy.count()
    job.release(3)
    wait_for(lambda: proxy.count() > requests)
    driver.terminate()
    job.ends(driver, 143)
    proxy.heal()
    job.run()
    job.check_finished(4)


def test_a_kill_in_an_outage_loses_no_report_that_returned(new_job, proxy):
    job = new_job()
    driver = run_into_outage(job, proxy)
    job.kill(driver)
    proxy.heal()
    job.release(6)
    job.run()
    job.check_finished(8)
    assert job.starts() == [1, 2, 3, 4, 5, 6, 6, 7, 8]


def test_a_resume_that_is_killed_before_it_is_recorded_keeps_what_was_staged(new_job, proxy):
    def is_definition(request):
        return request.method == "PUT" and "/definition-" in request.path

    job = new_job()
    job.kill(run_into_outage(job, proxy))
    proxy.heal()
    proxy.stalls = is_definition
    second = job.start()
    wait_for(lambda: proxy.count(is_definition) == 2)
    job.kill(second)
    proxy.heal()
    job.release(6)
    job.run()
    job.check_finished(8)


def test_what_was_kept_is_dropped_once_the_run_has_gone_on_elsewhere(new_job, proxy, new_machine):
    here = new_job()
    there = new_job()
    here.env["TMPDIR"] = str(new_machine())
    here.kill(run_into_outage(here, proxy))
    proxy.heal()
    new_machine()
    there.write(steps=8, side=str(here.side), run=ONE_KEPT)
    here.release(6)
    there.run()
    here.run()
    assert check_history(here.results()[0]) == 8


def test_a_signal_does_not_give_up_on_a_slow_upload_while_the_store_answers(new_job, proxy):
    def is_probe(request):
        return request.is_listing and ".probe" in request.query

    job = new_job()
    job.write(steps=4, run=ONE_KEPT, prelude=leaving_after(2.0))
    job.hold(2)
    proxy.stalls = is_checkpoint_upload
    driver = job.start()
    job.reach(2)
    wait_for(lambda: proxy.count(is_checkpoint_upload) and proxy.count(is_flush))
    probes = proxy.count(is_probe)
    driver.terminate()
    job.release(2)
    # At most 20 come in a second, so these take longer than the driver waits for a dead store.
    wait_for(lambda: proxy.count(is_probe) > probes + 42)
    proxy.heal()
    job.ends(driver, 143)
    assert "Resume on this machine" not in job.output and not workspaces()
