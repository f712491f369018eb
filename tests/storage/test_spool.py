"""The local copy of entries that a bucket may not have yet."""

import errno
from unittest import mock

import pytest

from steadytune.storage.journal import spool
from steadytune.storage.journal.spool import Kept, Spool, read_spool
from steadytune.storage.run import Run
from steadytune.storage.stores.folder import Folder


@pytest.fixture
def local(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def writer(local):
    writer = Spool(local, entries=10)
    yield writer
    writer.close()


def kept(local):
    return read_spool(local, Run(local, 1))


def test_an_entry_comes_back_with_its_attachments_and_a_torn_one_does_not(local, writer, tmp_path):
    writer.attach("runs/0001/pickles/searcher.pkl", b"any\n bytes")
    for number, line in enumerate([b"a b\n", b"c\n", b"torn\n"]):
        writer.append(line, unsent=number)
    (file,) = tmp_path.glob("*/*")
    file.write_bytes(file.read_bytes()[:-1])
    assert kept(local) == {
        10: Kept(b"a b\n", [("runs/0001/pickles/searcher.pkl", b"any\n bytes")]),
        11: Kept(b"c\n", []),
    }


def test_only_entries_that_were_flushed_make_way(local, writer, monkeypatch):
    monkeypatch.setattr(spool, "FILE_BYTES", 1)
    for unsent in range(5):
        writer.append(b"line\n", unsent)
    assert sorted(kept(local)) == [10, 11, 12, 13, 14]
    writer.append(b"line\n", unsent=2)
    assert sorted(kept(local)) == [13, 14, 15]


def test_a_full_disk_stops_nothing_and_the_spool_goes_on_once_all_is_flushed(local, writer):
    with mock.patch.object(local, "put", side_effect=OSError(errno.ENOSPC, "full")):
        writer.append(b"lost\n", unsent=0)
    writer.append(b"of no use\n", unsent=1)
    writer.append(b"kept\n", unsent=0)
    assert kept(local) == {12: Kept(b"kept\n", [])}


def test_what_a_driver_of_format_1_left_is_read(local):
    local.put(".unsent/after-3", b"a\nb\n")
    local.put(".unsent/runs/0001/objects/value.pkl", b"pickle")
    assert kept(local) == {
        3: Kept(b"a\n", []),
        4: Kept(b"b\n", [("runs/0001/objects/value.pkl", b"pickle")]),
    }
