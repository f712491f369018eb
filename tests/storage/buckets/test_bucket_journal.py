import bisect
import re

import pytest

from steadytune.errors import DamagedError, StorageError
from steadytune.experiment.records import Entry
from steadytune.storage.journal.bucket import BucketJournal
from steadytune.storage.journal.reader import Reader


class Memory:
    """A bucket in a dict, which notes each read, and each page of 1,000 names that it lists."""

    def __init__(self):
        self.files = {}
        self.requests = []

    def locate(self, key=""):
        return f"memory://{key}"

    def get(self, key):
        self.requests.append(key)
        if key not in self.files:
            raise FileNotFoundError(key)
        return self.files[key]

    def put(self, key, data):
        self.files[key] = data

    def create(self, key, data):
        return self.files.setdefault(key, data) is data

    def children(self, key, after=""):
        names = sorted(name[len(key) + 1 :] for name in self.files if name.startswith(f"{key}/"))
        names = names[bisect.bisect_right(names, after) :]
        self.requests += [key] * (1 + len(names) // 1000)
        return names


def take_over(store):
    reader = Reader(store, "j")
    list(reader.entries())
    return BucketJournal(store, reader, lambda: list(reader.entries()))


def write(journal, times):
    for time in times:
        journal.append(Entry(time, 0.0, []))
        journal.sync()
        journal.write_copies()


def read(store):
    store.requests.clear()
    return [entry.time for entry in Reader(store, "j").entries()]


def test_merged_copies_are_read_instead_of_their_segments_which_stay():
    store = Memory()
    write(take_over(store), range(130))
    assert read(store) == list(range(130))
    copies = ["j-merged/00000001-00000064.jsonl", "j-merged/00000065-00000128.jsonl"]
    singles = [f"j/{number:08d}.jsonl" for number in (129, 130, 131)]
    assert sorted(key for key in store.requests if "/" in key) == copies + singles
    for key in copies:
        del store.files[key]
        assert read(store) == list(range(130))


@pytest.mark.parametrize(
    "act", [BucketJournal.confirm, lambda journal: write(journal, [-1])], ids=["confirm", "write"]
)
def test_a_driver_that_was_taken_over_is_refused_even_after_merging(act):
    store = Memory()
    old = take_over(store)
    write(old, [0])
    write(take_over(store), range(1, 100))
    with pytest.raises(StorageError, match="Another driver"):
        act(old)
    with pytest.raises(StorageError, match="Another driver"):
        old.check()
    assert read(store) == list(range(100))


@pytest.mark.parametrize("harm", ["flip", "cut"])
@pytest.mark.parametrize(
    ("key", "line", "fix"),
    [
        ("j/00000066.jsonl", 2, "Put back a good copy"),
        ("j-merged/00000001-00000064.jsonl", 127, "delete it"),
    ],
)
def test_damage_is_refused_by_file_and_line(key, line, fix, harm):
    store = Memory()
    write(take_over(store), range(69))
    data = store.files[key]
    store.files[key] = data[:-5] + (b"X" + data[-4:] if harm == "flip" else b"")
    before = dict(store.files)
    with pytest.raises(DamagedError, match=f"{re.escape(key)}, line {line},.*{fix}"):
        take_over(store)
    assert store.files == before


def test_a_cut_last_entry_is_left_out_but_a_changed_one_is_refused():
    store = Memory()
    last = "j/00000004.jsonl"
    write(take_over(store), range(3))
    whole = store.files[last]
    store.files[last] = whole[:-5] + b"X" + whole[-4:]
    with pytest.raises(DamagedError, match=f"{last}, line 2,"):
        read(store)
    store.files[last] = whole[:-5]
    write(take_over(store), [7])
    assert read(store) == [0, 1, 7]


def test_a_missing_segment_is_refused():
    store = Memory()
    write(take_over(store), range(5))
    del store.files["j/00000003.jsonl"]
    with pytest.raises(DamagedError, match=r"j/00000003\.jsonl is missing"):
        read(store)


@pytest.mark.heavy
def test_a_day_of_flushes_opens_with_under_200_requests():
    store = Memory()
    write(take_over(store), range(86_400))
    assert read(store) == list(range(86_400))
    assert len(store.requests) < 200
