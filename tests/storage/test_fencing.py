"""A folder's journal has one writer, whatever the lock does and whoever touches its files."""

import contextlib
import errno
import fcntl
import os
import shutil
import sys
from pathlib import Path

import pytest

from steadytune.errors import StorageError
from steadytune.experiment.records import Entry
from steadytune.storage.journal import base
from steadytune.storage.journal.folder import FolderJournal
from steadytune.storage.journal.reader import Reader
from steadytune.storage.stores.folder import Folder


@pytest.fixture
def take_over(tmp_path):
    """Opens the journal as a driver would. `meanwhile` runs after each of its readings."""
    with contextlib.ExitStack() as stack:

        def take(meanwhile=lambda: None):
            reader = Reader(Folder(tmp_path), "j")
            seen = []

            def read_on():
                seen.extend(entry.time for entry in reader.entries())
                meanwhile()

            read_on()
            writer = FolderJournal(reader.store, reader, read_on)
            writer.seen = seen
            return stack.enter_context(contextlib.closing(writer))

        yield take


def append(writer, *times):
    for time in times:
        writer.append(Entry(time, 0.0, []))


def do(writer, act, time):
    """Call the writer's method of this name. `append` adds an entry with this time."""
    if act == "append":
        append(writer, time)
    else:
        getattr(writer, act)()


def read(folder):
    return [entry.time for entry in Reader(Folder(folder), "j").entries()]


def failing_with(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("act", ["append", "check", "sync"])
def test_an_overtaken_writer_is_stopped_at_whatever_it_does_next(tmp_path, take_over, act):
    old = take_over()
    append(old, 1)
    new = take_over()
    with pytest.raises(StorageError, match="Another driver has taken"):
        do(old, act, time=-1)
    append(new, 2)
    assert read(tmp_path) == [1, 2]


@pytest.mark.parametrize("segment_bytes", [1, 10**6], ids=["rolling over", "in one segment"])
def test_all_that_the_old_writer_was_allowed_to_write_is_kept(
    tmp_path, take_over, monkeypatch, segment_bytes
):
    monkeypatch.setattr(base, "SEGMENT_BYTES", segment_bytes)
    old = take_over()
    accepted = []

    def write_if_allowed():
        if len(accepted) < 3:  # one that began segments for ever could never be caught
            with contextlib.suppress(StorageError):
                append(old, len(accepted))
                accepted.append(len(accepted))

    new = take_over(meanwhile=write_if_allowed)
    append(new, 99)
    assert accepted and new.seen[: len(accepted)] == accepted
    assert read(tmp_path) == [*new.seen, 99]


def test_the_first_entry_is_never_one_that_was_left_out(tmp_path, take_over):
    old = take_over()
    new = take_over()
    with pytest.raises(StorageError):
        append(old, -1)
    append(new, 1)
    assert Reader(Folder(tmp_path), "j").first_entry().time == 1


def test_the_fence_of_a_segment_that_a_copy_lacks_stops_nobody(tmp_path, take_over):
    for time in (1, 2, 3):
        append(take_over(), time)
    for number in (2, 3):
        (tmp_path / f"j/{number:08d}.jsonl").unlink()
    append(take_over(), 4)
    assert read(tmp_path) == [1, 4]


def test_a_disk_without_hard_links_still_has_one_writer(tmp_path, take_over, monkeypatch):
    monkeypatch.setattr(os, "link", failing_with(errno.EPERM))
    old = take_over()
    append(take_over(), 1)
    with pytest.raises(StorageError, match="Another driver"):
        append(old, -1)
    assert read(tmp_path) == [1]
    assert not Folder(tmp_path).create("j/00000001.jsonl", b"")


@pytest.mark.parametrize("harm", ["replaced by an earlier copy", "deleted"])
@pytest.mark.parametrize("act", ["append", "check", "sync"])
def test_a_segment_that_loses_its_name_is_put_back_whole(tmp_path, take_over, harm, act):
    writer = take_over()
    segment = tmp_path / "j/00000001.jsonl"
    append(writer, 1)
    copy = shutil.copy(segment, tmp_path / "copy")
    append(writer, 2)
    if harm == "deleted":
        segment.unlink()
    else:
        os.replace(copy, segment)
    do(writer, act, time=3)
    expected = [1, 2, 3] if act == "append" else [1, 2]
    assert read(tmp_path) == expected
    append(writer, 4)
    assert read(tmp_path) == [*expected, 4]


def test_a_segment_that_is_replaced_by_other_bytes_is_rescued_beside_them(tmp_path, take_over):
    writer = take_over()
    segment = tmp_path / "j/00000001.jsonl"
    append(writer, 1)
    ours = segment.read_bytes()
    Folder(tmp_path).put("j/00000001.jsonl", b"other")
    with pytest.raises(StorageError, match=r"replaced by another file.*rescued"):
        writer.check()
    (rescued,) = tmp_path.glob("j/*.rescued-*")
    assert (rescued.read_bytes(), segment.read_bytes()) == (ours, b"other")


def test_a_segment_that_is_cut_in_place_stops_its_writer_and_stays_readable(tmp_path, take_over):
    writer = take_over()
    segment = tmp_path / "j/00000001.jsonl"
    append(writer, 1)
    earlier = segment.read_bytes()
    append(writer, 2)
    segment.write_bytes(earlier)
    with pytest.raises(StorageError, match="changed by another program"):
        append(writer, 3)
    assert read(tmp_path) == [1]


def test_a_journal_whose_folder_is_moved_stops_and_is_not_made_anew(tmp_path, take_over):
    writer = take_over()
    (tmp_path / "j").rename(tmp_path / "elsewhere")
    with pytest.raises(StorageError, match="moved or deleted"):
        append(writer, 1)
    assert not (tmp_path / "j").exists()


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM])
def test_a_search_runs_and_resumes_where_there_are_no_locks(fit, monkeypatch, code):
    monkeypatch.setattr(fcntl, "flock", failing_with(code))
    fit(lambda config: {"loss": 1})
    assert fit(lambda config: {"loss": 1}, num_samples=2, resume=True).num_terminated == 2


def test_on_macos_a_sync_also_empties_the_drives_cache_once(tmp_path, monkeypatch):
    commands = []
    Path(tmp_path, "a").touch()
    Path(tmp_path, "b").touch()
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, command: commands.append(command))
    Folder(tmp_path).sync(["a", "b"])
    assert commands == [51]
    monkeypatch.setattr(fcntl, "fcntl", failing_with(errno.ENOTSUP))  # as on a network drive
    Folder(tmp_path).put("a", b"stored")
    assert Path(tmp_path, "a").read_bytes() == b"stored"
