"""Entries that are ready together are written together, and before anyone hears of them."""

import errno
from types import SimpleNamespace

import pytest

import steadytune as tune
from steadytune.driver import loop
from steadytune.driver.group_commit import GroupCommit
from steadytune.storage.journal.folder import FolderJournal


def group_over(append):
    return GroupCommit(SimpleNamespace(journal=SimpleNamespace(append=append)))


def test_actions_wait_for_the_entries_before_them_and_keep_their_order():
    done = []
    group = group_over(lambda *entries: done.append(entries))
    group.then(done.append, "at once")
    for number in (1, 2):
        group.entries.append(f"entry {number}")
        group.then(done.append, f"reply {number}")
    assert done == ["at once"]
    group.commit()
    group.commit()
    assert done == ["at once", ("entry 1", "entry 2"), "reply 1", "reply 2"]


def test_nothing_is_acknowledged_if_the_write_fails():
    def find_disk_full(*entries):
        raise OSError(errno.ENOSPC, "No space left on device")

    done = []
    group = group_over(find_disk_full)
    group.entries.append("entry")
    group.then(done.append, "reply")
    with pytest.raises(OSError):
        group.commit()
    assert (done, group.entries) == ([], ["entry"])


@pytest.fixture
def writes(monkeypatch):
    """For each write to the journal, the names of its entries' records."""
    seen = []
    append = FolderJournal.append

    def note_and_append(journal, *entries):
        seen.append([[type(record).__name__ for record in each.records] for each in entries])
        append(journal, *entries)

    monkeypatch.setattr(FolderJournal, "append", note_and_append)
    monkeypatch.setattr(loop, "GROUP_S", float("inf"))  # however busy the machine is
    return seen


def test_a_trials_end_and_the_next_ones_start_are_one_write(fit, writes):
    fit(lambda config: {"loss": 1}, num_samples=2, max_concurrent_trials=1, reuse_actors=True)
    assert [["Exited", "Settled"], ["Created", "Started"]] in [write[-2:] for write in writes]


def test_a_callback_hears_only_of_what_is_in_the_journal(fit, writes, tmp_path):
    found = []

    class Reads(tune.Callback):
        def on_trial_complete(self, **info):
            found.append(tune.load(tmp_path / "exp").num_terminated)

    fit(lambda config: {"loss": 1}, num_samples=3, callbacks=[Reads()])
    assert found == [1, 2, 3]
    assert set(map(len, writes)) == {1}
