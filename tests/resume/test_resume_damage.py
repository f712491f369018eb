"""Resuming after stored files were damaged."""

import shutil
from pathlib import Path

import pytest
from resumable import assert_whole, contents, cut_short, starts, train
from support import checkpoint_folders, history

import steadytune as tune


def flip(path, place=5):
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped": flip,
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-3]),
    "file gone": Path.unlink,
    "folder gone": lambda path: shutil.rmtree(path.parent),
}


def segments(tmp_path):
    return sorted(tmp_path.glob("exp/runs/0001/journal/*.jsonl"))


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_trial_falls_back_from_a_damaged_checkpoint(fit, tmp_path, caplog, damage):
    cut_short(fit, at=3)
    damage(next(tmp_path.glob("exp/*/checkpoint_000002/state.json")))
    (result,) = fit(train, resume=True)
    assert_whole(result)
    assert starts(result) == [0, 2]
    (warning,) = caplog.messages
    assert "checkpoint_000002" in warning and "goes back to checkpoint_000001" in warning
    assert "checkpoint_000002" not in checkpoint_folders(result)


def test_a_trial_with_no_whole_checkpoint_starts_over(fit, tmp_path, caplog):
    cut_short(fit, at=3, num_to_keep=1)
    flip(*tmp_path.glob("exp/*/checkpoint_*/state.json"))
    (result,) = fit(train, resume=True)
    assert_whole(result)
    assert starts(result) == [0, 0]
    (warning,) = caplog.messages
    assert "starts over" in warning


def test_a_torn_last_entry_is_set_aside_at_each_resume(fit, tmp_path):
    for step in (2, 4):
        cut_short(fit, at=step, resume=True)
        # What a crash leaves while the entry of the last result is being written.
        data = segments(tmp_path)[-1].read_bytes()
        segments(tmp_path)[-1].write_bytes(data[: data.rindex(b'"reported"')])
        assert history(tune.load(tmp_path / "exp")[0]) == list(range(1, step))
    (result,) = fit(train, resume=True)
    assert_whole(result)
    assert starts(result) == [0, 1, 3] and len(checkpoint_folders(result)) == 6


def test_damage_in_the_synced_part_is_refused_by_file_and_line(fit, tmp_path):
    cut_short(fit, at=3)
    (segment,) = segments(tmp_path)
    flip(segment, sum(map(len, segment.read_bytes().splitlines(keepends=True)[:3])) + 30)
    before = contents(tmp_path)
    for attempt in (
        lambda: fit(train, resume=True),
        lambda: tune.Tuner.restore(tmp_path / "exp", train),
        lambda: tune.load(tmp_path / "exp"),
    ):
        with pytest.raises(tune.TuneError, match=r"00000001\.jsonl, line 4,"):
            attempt()
        assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["result.json", "progress.csv", "params.json"])
def test_a_paused_trials_missing_export_is_rebuilt(fit, tmp_path, name):
    cut_short(fit, at=3)
    next(tmp_path.glob(f"exp/*/{name}")).unlink()
    (result,) = fit(train, resume=True)
    assert_whole(result)
    assert Path(result.path, "params.json").read_text() == "{}\n"
