"""Real drivers on a disk whose locks keep nobody out, and whose open files cannot be deleted."""

import errno
import os
import signal
from pathlib import Path

import pytest
from search.searchers import Counting
from support import checkpoint_folders, history, report_with, start_script, wait_for

import steadytune as tune
from steadytune.driver.setup import RunSetup
from steadytune.storage.run import Run
from steadytune.storage.stores.folder import Folder
from steadytune.storage.writer.leftovers import Leftovers

SCRIPT = """
    import fcntl, sys
    from pathlib import Path
    import steadytune as tune
    from support import report_with, state_of, wait_for

    fcntl.flock = lambda *arguments: None
    here, role, resume = Path.cwd(), sys.argv[1], sys.argv[2] == "resume"

    def train(config):
        for step in range(state_of(tune.get_checkpoint(), 0) + 1, 9):
            report_with(step, {"step": step})
            (here / f"{role}-returned-{step}").touch()
            if (role, step) == ("first", 3):
                wait_for((here / "go-on").exists)

    keep_one = tune.CheckpointConfig(num_to_keep=1)
    settings = tune.RunConfig("exp", ".", resume=resume, verbose=0, checkpoint_config=keep_one)
    tune.Tuner(train, run_config=settings).fit()
"""


@pytest.fixture
def first(tmp_path):
    """A live driver, whose trial waits after its third step."""
    with start_script(tmp_path, SCRIPT, "first", "resume") as driver:
        try:
            wait_for((tmp_path / "first-returned-3").exists)
            yield driver
        finally:
            driver.kill()


def finish(driver):
    output, _ = driver.communicate(timeout=60)
    return driver.returncode, output


@pytest.mark.parametrize("is_frozen", [False, True], ids=["idle", "frozen"])
def test_a_second_driver_takes_over_and_the_first_acknowledges_no_more(tmp_path, first, is_frozen):
    if is_frozen:
        first.send_signal(signal.SIGSTOP)
    assert finish(start_script(tmp_path, SCRIPT, "second", "resume"))[0] == 0
    (tmp_path / "go-on").touch()
    first.send_signal(signal.SIGCONT)
    status, output = finish(first)
    assert status == 1 and "Another driver has taken" in output
    assert not (tmp_path / "first-returned-4").exists()
    assert not (tmp_path / "second-returned-3").exists()
    (result,) = tune.load(tmp_path / "exp")
    assert history(result, "step") == list(range(1, 9))
    assert len(Path(result.path, "result.json").read_text().splitlines()) == 8
    run = Run(Folder(tmp_path / "exp"), 1)
    assert not Leftovers(run, run.read(), every_trial=True).signs


def test_a_new_run_stops_the_driver_of_an_earlier_one(tmp_path, first):
    assert finish(start_script(tmp_path, SCRIPT, "second", "anew"))[0] == 0
    assert "Another driver has taken" in finish(first)[1]
    assert history(tune.load(tmp_path / "exp", run=1)[0], "step") == [1, 2, 3]


def test_a_checkpoint_that_somebody_has_open_is_deleted_once_it_is_closed(fit, monkeypatch):
    unlink = os.unlink
    refused = []

    def unlink_as_on_nfs(path, **options):
        """The first checkpoint's file only gets a hidden name, which resists once."""
        if "checkpoint_000000" in str(path) and not is_closed():
            refused.append(Path(path).name)
            if Path(path).name == ".nfs0001":
                raise OSError(errno.EBUSY, "Device or resource busy", path)
            return os.rename(path, Path(path).with_name(".nfs0001"))
        return unlink(path, **options)

    def is_closed():
        return len(refused) >= 2

    def train(config):
        folder = Path.cwd().parent
        for step in range(1, 6):
            report_with(step, {"step": step})
            if step > 2:  # so that each is deleted by itself
                wait_for(lambda step=step: not (folder / f"checkpoint_{step - 2:06d}").exists())

    monkeypatch.setattr(os, "unlink", unlink_as_on_nfs)
    (result,) = fit(train, num_to_keep=1)
    assert refused == ["state.json", ".nfs0001"]
    assert (result.error, checkpoint_folders(result)) == (None, ["checkpoint_000004"])


def test_a_searcher_never_goes_on_from_a_snapshot_that_a_rival_has_outdated(
    fit, bucket, monkeypatch
):
    def search(trials):
        settings = {"storage_path": bucket.uri, "resume": True, "num_samples": trials}
        return fit(lambda config: config, search_alg=Counting(metric="x", mode="max"), **settings)

    def read_after_a_rival(setup, state, observers):
        if observers:  # the pass that replays, after the one that found the snapshots
            monkeypatch.setattr(RunSetup, "_read", read)
            search(2)
        return read(setup, state, observers)

    search(1)
    read = RunSetup._read
    monkeypatch.setattr(RunSetup, "_read", read_after_a_rival)
    with pytest.raises(tune.StorageError, match="Another driver"):
        search(3)
    assert [result.config["x"] for result in search(3)] == [0, 1, 2]
