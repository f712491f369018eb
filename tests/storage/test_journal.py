import json
import re
from pathlib import Path

import pytest

from steadytune.errors import DamagedError, StorageError
from steadytune.experiment.records import Entry
from steadytune.storage.journal import base
from steadytune.storage.journal.folder import FolderJournal
from steadytune.storage.journal.format import FORMAT, Header, seal
from steadytune.storage.journal.reader import Reader
from steadytune.storage.stores.folder import Folder


def write(folder, times, sync=False):
    """Open the journal as a driver would, and append an entry for each time."""
    store = Folder(folder)
    reader = Reader(store, "j")
    list(reader.entries())
    writer = FolderJournal(store, reader, lambda: list(reader.entries()))
    for time in times:
        writer.append(Entry(time, 0.0, []))
        if sync:
            writer.sync()
    writer.close()


def read(folder):
    return [entry.time for entry in Reader(Folder(folder), "j").entries()]


def segment(folder, number=1):
    return Path(folder, f"j/{number:08d}.jsonl")


def test_every_line_is_json_and_comes_back_in_order(tmp_path):
    write(tmp_path, [1, 2])
    write(tmp_path, [3])
    assert read(tmp_path) == [1, 2, 3]
    lines = [json.loads(line) for line in segment(tmp_path).read_text().splitlines()]
    assert [lines[0]["format"], lines[2]["time"]] == [FORMAT, 2]


def test_a_long_journal_rolls_over_into_new_segments(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "SEGMENT_BYTES", 200)
    write(tmp_path, range(20))
    assert segment(tmp_path, 5).exists()
    assert read(tmp_path) == list(range(20))


def test_a_tail_cut_at_any_byte_is_left_out_and_the_journal_goes_on(tmp_path):
    write(tmp_path / "whole", [1, 2], sync=True)
    data = segment(tmp_path / "whole").read_bytes()
    for cut in range(1, len(data.splitlines()[-1]) + 2):
        path = segment(tmp_path / str(cut))
        path.parent.mkdir(parents=True)
        path.write_bytes(data[:-cut])
        write(tmp_path / str(cut), [3])
        assert read(tmp_path / str(cut)) == [1, 3]
        assert path.read_bytes() == data[:-cut]


def test_a_hole_in_the_unsynced_part_ends_the_journal_there(tmp_path):
    write(tmp_path, [1, 2, 3])
    segment(tmp_path).write_bytes(segment(tmp_path).read_bytes().replace(b'"time":2', b"\0" * 8))
    assert read(tmp_path) == [1]


def test_any_flipped_byte_in_the_synced_part_is_refused_by_file_and_line(tmp_path):
    write(tmp_path, [1, 2, 3, 4], sync=True)
    data = segment(tmp_path).read_bytes()
    lines = data.splitlines(keepends=True)
    start = len(lines[0] + lines[1])
    for place in range(start, start + len(lines[2])):
        segment(tmp_path).write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        with pytest.raises(DamagedError, match=re.escape(f"{segment(tmp_path)}, line 3,")):
            read(tmp_path)


def test_an_earlier_segment_that_lost_whole_lines_is_refused(tmp_path):
    write(tmp_path, [1, 2])
    write(tmp_path, [3])
    segment(tmp_path).write_bytes(b"".join(segment(tmp_path).read_bytes().splitlines(True)[:-1]))
    with pytest.raises(DamagedError, match=r"00000001.jsonl, line 3, is damaged or cut short"):
        read(tmp_path)


def test_a_missing_segment_is_refused(tmp_path):
    for time in (1, 2, 3):
        write(tmp_path, [time])
    segment(tmp_path, 2).unlink()
    with pytest.raises(DamagedError, match=r"00000002.jsonl is missing"):
        read(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    Folder(tmp_path).put("j/00000001.jsonl", seal(Header(FORMAT + 1)))
    with pytest.raises(StorageError, match="Upgrade steadytune"):
        read(tmp_path)


@pytest.mark.parametrize("sync", [False, True], ids=["unsynced", "synced"])
@pytest.mark.parametrize(
    ("order", "line"),
    [([2, 3, 4], 2), ([1, 3, 4], 3), ([1, 4], 3), ([1, 3, 2, 4], 3), ([1, 2, 2, 3, 4], 4)],
    ids=["first dropped", "one dropped", "two dropped", "swapped", "repeated"],
)
def test_whole_lines_that_do_not_follow_each_other_are_refused(tmp_path, order, line, sync):
    write(tmp_path, [1, 2, 3, 4], sync)
    lines = segment(tmp_path).read_bytes().splitlines(keepends=True)
    segment(tmp_path).write_bytes(b"".join(lines[place] for place in [0, *order]))
    with pytest.raises(DamagedError, match=f"line {line}, does not follow"):
        read(tmp_path)


def test_a_segment_from_another_copy_of_the_run_is_refused(tmp_path):
    for copy, time in (("ours", 1), ("theirs", 2)):
        write(tmp_path / copy, [time])
        write(tmp_path / copy, [3])
    segment(tmp_path / "theirs", 2).replace(segment(tmp_path / "ours", 2))
    with pytest.raises(DamagedError, match=r"00000002.jsonl, line 2, does not follow"):
        read(tmp_path / "ours")


def test_a_reader_goes_on_where_it_was_in_a_segment_that_has_grown(tmp_path):
    write(tmp_path, [1, 2, 3])
    whole = segment(tmp_path).read_bytes()
    segment(tmp_path).write_bytes(whole[:-5])
    reader = Reader(Folder(tmp_path), "j")
    assert [entry.time for entry in reader.entries()] == [1, 2]
    segment(tmp_path).write_bytes(whole)
    write(tmp_path, [4])
    assert [entry.time for entry in reader.entries()] == [3, 4]
