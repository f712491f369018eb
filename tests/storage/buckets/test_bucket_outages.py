"""A store that fails, and rival drivers.

With STEADYTUNE_TEST_OUTAGE_S=60, the test of an outage takes a real minute.
"""

import contextlib
import os
import signal
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import servers
from faulty_proxy import FaultyProxy
from interruption.jobs import Job, check_history
from interruption.kill_rounds import kill_rounds
from interruption.workloads import train
from storage.buckets.inspection import (
    ONE_KEPT,
    check_finished,
    is_checkpoint_upload,
    is_flush,
    meanwhile,
    read,
    workspaces,
)
from storage.short_waits import SHORTEN_WAITS
from support import wait_for

import steadytune as tune
from steadytune.errors import StorageError
from steadytune.storage.stores import object_store, retrying

OUTAGE_S = float(os.environ.get("STEADYTUNE_TEST_OUTAGE_S", 0))

MERGE_SOONER = """
    from steadytune.storage.journal import bucket
    bucket.MERGE_COUNTS = 4, 8
"""


@pytest.fixture
def side(tmp_path):
    """For holding the steps of a `fit` in this process."""
    return Job(tmp_path)


def space(side, steps, trials=1):
    return {"side": str(side.side), "steps": steps, "x": tune.grid_search(range(trials))}


def press_ctrl_c_twice(driver):
    """Returns once the driver has ended."""
    driver.send_signal(signal.SIGINT)
    time.sleep(0.3)  # a second one within 0.1 s is taken for the first one's echo
    driver.send_signal(signal.SIGINT)
    driver.wait(30)


def test_a_fifth_of_requests_failing_goes_unnoticed(fit, bucket, proxy, side, caplog):
    proxy.fail_share = 0.2
    fit(train, space(side, 10, 4), num_to_keep=1)
    assert not caplog.messages
    check_finished(bucket, 10, 4)
    assert proxy.count() > 50


@pytest.mark.parametrize("fault", ["down", "frozen"])
def test_an_outage_costs_two_lines_and_no_trial(
    fit, bucket, proxy, side, caplog, monkeypatch, fault
):
    if not OUTAGE_S:
        monkeypatch.setattr(retrying, "_OUTAGE_S", 0.3)
        monkeypatch.setattr(object_store, "PATIENCE_S", 1)

    def outage():
        side.reach(3)
        if fault == "frozen":
            proxy.freeze()
        else:
            proxy.refusing = True
        end = time.monotonic() + OUTAGE_S
        side.release(3)
        side.reach(8)  # training goes on
        wait_for(lambda: caplog.messages and time.monotonic() > end, timeout=OUTAGE_S + 60)

    side.hold(3)
    with meanwhile(outage, proxy.heal):
        fit(train, space(side, 8, 3), num_to_keep=1)
    began, ended = caplog.messages
    assert began.startswith("The store is failing") and ended.startswith("The store works again")
    check_finished(bucket, 8, 3)
    assert side.starts() == list(range(1, 9))


@pytest.mark.parametrize("runs_between", [0, 1])
def test_past_sync_timeout_it_stops_and_a_resume_here_redoes_nothing(
    make_tuner, bucket, proxy, side, runs_between
):
    def outage():
        side.reach(3)
        proxy.refusing = True
        side.release(3)

    side.hold(3)
    side.hold(6)
    settings = {"resume": True, "num_to_keep": 1, "sync_config": tune.SyncConfig(sync_timeout=1)}
    stops = pytest.raises(StorageError, match=r"(?s)sync_timeout is 1 s.*no answer.*resume=True")
    with meanwhile(outage, lambda: None), stops:
        make_tuner(train, space(side, 8), **settings).fit()
    assert check_history(tune.load(f"{bucket.uri}/exp")[0]) <= 2
    proxy.heal()
    side.release(6)
    if runs_between:  # someone forgot resume=True
        make_tuner(lambda config: 0).fit()
        assert check_history(tune.Tuner.restore(f"{bucket.uri}/exp", train, run=1).fit()[0]) == 8
    else:
        make_tuner(train, space(side, 8), **settings).fit()
        check_finished(bucket, 8)
    assert side.starts() == [1, 2, 3, 4, 5, 6, 6, 7, 8]
    assert not workspaces()


def test_a_driver_does_not_take_its_own_write_for_a_rivals(fit, bucket, proxy, side, caplog):
    seen = set()

    def is_first_try(request):
        if not request.is_conditional or request.path in seen:
            return False
        seen.add(request.path)
        return True

    proxy.drop_replies(1000, is_first_try)
    fit(train, space(side, 4, 2), num_to_keep=1)
    assert proxy.replies_dropped > sum("/journal/" in key for key in bucket) > 3
    assert not caplog.messages
    check_finished(bucket, 4, 2)


def test_a_driver_that_wakes_after_a_takeover_changes_nothing(new_job, bucket, new_machine):
    old = new_job()
    new = new_job()
    old.write(steps=16, run=ONE_KEPT)
    old.hold(4)
    driver = old.start()
    old.reach(4)
    wait_for(lambda: check_history(old.results()[0]) == 3)
    driver.send_signal(signal.SIGSTOP)
    old.release(4)
    new_machine()
    # Each blocking upload is a flush, so there are segments to merge.
    blocking = "checkpoint_config=tune.CheckpointConfig(num_to_keep=1, upload='blocking')"
    new.write(steps=16, side=str(old.side), run=blocking, prelude=MERGE_SOONER)
    new.run()
    before = {key: read(bucket, key) for key in bucket}
    assert any("/journal-merged/" in key for key in before)
    driver.send_signal(signal.SIGCONT)
    old.ends(driver, 1)
    assert "Another driver has taken" in old.output
    after = {key: read(bucket, key) for key in bucket}
    assert {key: after.get(key) for key in before} == before
    assert all("/checkpoint_" in key for key in after.keys() - before.keys())
    assert check_history(new.results()[0]) == 16
    new.check_files()


def test_a_new_run_stops_an_older_live_one(new_job, fit, bucket, side, caplog):
    old = new_job()
    old.write(steps=5)
    old.hold(3)
    driver = old.start()
    old.reach(3)
    fit(train, space(side, 2))
    assert "Run 1" in caplog.text and "is unfinished" in caplog.text
    old.release(3)
    old.ends(driver, 1)
    assert "Another driver has taken" in old.output
    assert check_history(tune.load(old.path, run=1)[0]) <= 2
    assert [(r.status, check_history(r)) for r in tune.load(old.path)] == [("TERMINATED", 2)]


def test_what_a_driver_kept_is_sent_even_if_its_last_flush_arrived_late(new_job, bucket, proxy):
    job = new_job()
    job.write(steps=5, run=ONE_KEPT)
    for step in (2, 3, 5):
        job.hold(step)
    driver = job.start()
    job.reach(2)
    wait_for(lambda: any(each.checkpoint for each in tune.load(job.path)))
    flushes = proxy.count(is_flush)
    proxy.freeze()
    job.release(2)
    job.reach(3)
    wait_for(lambda: proxy.count(is_flush) > flushes)
    job.release(3)
    job.reach(5)  # so steps 3 and 4 are not in the flush that hangs

    press_ctrl_c_twice(driver)
    assert driver.returncode == -signal.SIGINT, job.output
    job.wait_until_gone()
    keys = set(bucket.keys())
    proxy.heal()
    wait_for(lambda: any("/journal/" in key for key in set(bucket.keys()) - keys))
    job.release(5)
    job.run()
    job.check_finished(5)


@pytest.mark.parametrize("during", ["an upload", "a download"])
def test_a_second_ctrl_c_does_not_wait_for_a_frozen_store(new_job, bucket, proxy, during):
    job = new_job()
    # Were any request waited for, the driver would outlast the test.
    prelude = "from steadytune.storage.stores import object_store; object_store.PATIENCE_S = 1000"
    if during == "an upload":
        stuck = is_checkpoint_upload
        extra = {}
    else:
        stuck = lambda r: r.method == "GET" and r.path.endswith("state.json")  # noqa: E731
        extra = {"die_after": [0, 2]}
    retried = f"{ONE_KEPT}, failure_config=tune.FailureConfig(max_failures=1)"
    job.write(steps=4, run=retried, prelude=prelude, **extra)
    proxy.stalls = stuck
    driver = job.start()
    wait_for(lambda: proxy.count(stuck))
    proxy.freeze()

    press_ctrl_c_twice(driver)
    assert driver.returncode == -signal.SIGINT, job.output
    job.wait_until_gone()
    proxy.heal()
    job.run()
    job.check_finished(4)


@pytest.mark.skipif(not servers.find_minio(), reason="moto checks no keys")
@pytest.mark.heavy
def test_keys_rotate_in_mid_run_and_are_never_stored(loopback_only, tmp_path, monkeypatch):
    new_keys = "rotated-key", "rotated-secret"
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def issue(key, secret):
        text = f"[default]\naws_access_key_id={key}\naws_secret_access_key={secret}\n"
        Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text(text)

    with contextlib.ExitStack() as stack:
        with servers.s3_server(tmp_path, keeps_data=True) as first:
            bucket = first.new_bucket()
            proxy = stack.enter_context(FaultyProxy(first.endpoint))
            monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
            issue(servers.KEY, servers.SECRET)
            job = stack.enter_context(contextlib.closing(Job(tmp_path / "job", bucket.uri)))
            job.write(steps=6, run=f"{ONE_KEPT}, log_to_file=True", prelude=SHORTEN_WAITS)
            job.hold(3)
            driver = job.start()
            job.reach(3)
            wait_for(lambda: check_history(job.results()[0]) == 2)
        second = stack.enter_context(servers.s3_server(tmp_path, keys=new_keys))
        proxy.upstream = urlsplit(second.endpoint).netloc
        count = proxy.count()
        job.release(3)
        wait_for(lambda: proxy.count() > count + 3, "the old keys to be refused")
        issue(*new_keys)
        job.ends(driver)
        job.check_finished(6)
        assert proxy.count(lambda r: is_flush(r) and r.access_key == new_keys[0])
        monkeypatch.setattr(servers, "KEY", new_keys[0])
        monkeypatch.setattr(servers, "SECRET", new_keys[1])
        bucket = servers.Bucket(bucket.name, second.endpoint, "minio")
        written = b"".join(read(bucket, key) for key in bucket) + job.output.encode()
        assert b"digest" in written
        assert b"testing-secret" not in written and b"rotated-secret" not in written


@pytest.mark.heavy
def test_ten_kills_in_a_bucket_lose_no_more_than_the_lag(bucket, tmp_path):
    tally = kill_rounds(10, bucket.uri, tmp_path)
    assert tally.kills.total() == 10 and tally.kills["mid-run"] >= 5
