import shutil
from pathlib import Path

import pytest
from cli_support import train, tuner
from support import state_of

import steadytune as tune
from steadytune.storage.run import LOCK
from steadytune.storage.stores.folder import Folder

KEEP_ONE = "--num-to-keep", 1


def on_disk(place):
    return len(list(Path(place.path).glob("*/checkpoint_*")))


def test_clean_shows_what_would_go_and_asks(cli, finished):
    preview = "6 checkpoints (6 B) would go, and 3 checkpoints (3 B) would stay."
    assert preview in cli("clean", finished, *KEEP_ONE, "--dry-run", "--yes")
    assert "newest, not their best" in cli("clean", finished, *KEEP_ONE, "--dry-run")
    for answer in ("n\n", ""):
        assert preview in cli("clean", finished, *KEEP_ONE, answer=answer, status=1)
    assert on_disk(finished) == 9
    cli("clean", finished, *KEEP_ONE, answer="y\n")
    assert on_disk(finished) == 3
    assert cli("clean", finished, *KEEP_ONE) == "Nothing to delete.\n"


def test_a_trial_whose_kept_checkpoint_is_damaged_keeps_the_earlier_ones(cli, finished):
    folder = Path(tune.load(finished.path)[2].path)
    (folder / "checkpoint_000002/state.json").write_text("9")
    assert "keeps all its checkpoints" in cli("clean", finished, *KEEP_ONE, "--yes")
    assert (len(list(folder.glob("checkpoint_*"))), on_disk(finished)) == (3, 5)


def test_a_cleaned_run_looks_and_resumes_as_before(cli, finished, caplog):
    before = cli("status", finished, "--json")
    cli("clean", finished, "--keep-best-trials", 1, "--yes")
    assert cli("status", finished, "--json") == before
    assert cli("verify", finished, "--json")["checkpoints"] == on_disk(finished) == 3
    results = tune.Tuner.restore(finished.path, train).fit()
    assert state_of(results.get_best_checkpoint()) == 3
    assert cli("status", finished, "--json")["trials"] == before["trials"]

    cli("clean", finished, *KEEP_ONE, "--yes")
    tuner(Path(finished.path).parent).fit()
    assert "unfinished" not in caplog.text
    assert [run["run"] for run in cli("ls", finished, "--json")] == [1, 2]
    assert cli("verify", finished, "--run", 1, "--json")["checkpoints"] == 1


@pytest.mark.parametrize("heir", ["clean", "driver"])
def test_the_next_writer_finishes_an_interrupted_clean(cli, finished, monkeypatch, heir):
    def delete_one(self, keys):
        for key in keys:
            shutil.rmtree(self.locate(key))
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "delete", delete_one)
        cli("clean", finished, *KEEP_ONE, "--yes", status=130)
    assert (cli("verify", finished, "--json")["checkpoints"], on_disk(finished)) == (3, 8)
    assert cli("status", finished, "--json")["state"] == "finished"
    if heir == "clean":
        cli("clean", finished, *KEEP_ONE, "--yes")
    else:
        tune.Tuner.restore(finished.path, train).fit()
    assert on_disk(finished) == 3


def test_clean_is_refused_while_a_driver_lives_or_the_lock_is_held(cli, live, finished):
    assert "is running" in cli("clean", live, *KEEP_ONE, "--yes", status=2)
    assert "for buckets" in cli("clean", live, *KEEP_ONE, "--yes", "--force", status=2)
    with Folder(finished.path).lock(LOCK, "a rival"):
        assert "a rival" in cli("clean", finished, *KEEP_ONE, "--yes", status=2)
    assert (on_disk(live), on_disk(finished)) == (8, 9)


def test_clean_in_a_bucket_whose_driver_closed(cli, bucket, upload, tmp_path):
    place = upload(tmp_path)  # The folder is empty: a driver writes this experiment.
    again = {"storage_options": bucket.storage_options, "resume": True}
    tuner(f"{bucket.uri}/results", **again).fit()
    before = cli("status", place, "--json")
    for keep, left in ((2, 6), (1, 3)):
        cli("clean", place, "--num-to-keep", keep, "--yes")
        assert sum(key.endswith("state.json") for key in bucket) == left
    assert cli("status", place, "--json") == before
    tuner(f"{bucket.uri}/results", **again).fit()
    assert cli("status", place, "--json")["trials"] == before["trials"]
    assert cli("verify", place, "--json")["checkpoints"] == 3
    assert cli("logs", place, 0, "--follow").count("step") == 3


def test_clean_in_a_bucket_whose_driver_did_not_close_needs_force(cli, bucket, upload, live):
    place = upload(live.path)
    keys = bucket.keys()
    assert "--force" in cli("clean", place, *KEEP_ONE, "--yes", status=2)
    assert bucket.keys() == keys
    cli("clean", place, *KEEP_ONE, "--yes", "--force")
    assert sum(key.endswith("state.json") for key in bucket) == 3
    assert cli("verify", place, "--json")["checkpoints"] == 3
