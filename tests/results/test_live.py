"""A live run that follows the journal always agrees with a fold of the whole journal."""

import random
import shutil
from pathlib import Path

import pytest

from steadytune.errors import DamagedError, StorageError, UnavailableError
from steadytune.experiment import records as r
from steadytune.results.live import LiveRun
from steadytune.results.ranking import best_trial
from steadytune.storage.journal import base
from steadytune.storage.journal.bucket import BucketJournal
from steadytune.storage.journal.folder import FolderJournal
from steadytune.storage.journal.format import seal, segment_key
from steadytune.storage.run import Run
from steadytune.storage.stores.base import Disk
from steadytune.storage.stores.folder import Folder
from steadytune.storage.stores.locations import open_store

MERGE_COUNTS = "steadytune.storage.journal.bucket.MERGE_COUNTS"


class Metered(Folder):
    """A folder that counts the bytes that are read from it, and can have an outage."""

    bytes_read = 0
    reads_until_outage = None

    def chunks(self, key, start=0):
        if self.reads_until_outage == 0:
            raise UnavailableError("The store is down.")
        if self.reads_until_outage:
            self.reads_until_outage -= 1
        for chunk in super().chunks(key, start):
            self.bytes_read += len(chunk)
            yield chunk

    def _sync(self, keys):
        """Nothing here has to outlive the machine."""


class AsBucket:
    """A folder with only the methods of a bucket. Listed names count as bytes that are read."""

    def __init__(self, folder):
        self.folder = folder
        self.locate = folder.locate
        self.get = folder.get
        self.put = folder.put
        self.create = folder.create

    def chunks(self, key):
        return self.folder.chunks(key)

    def children(self, key, after=""):
        names = self.folder.children(key, after)
        self.folder.bytes_read += sum(map(len, names))
        return names


class Driver:
    """Takes the run over, and writes a trial's results."""

    def __init__(self, run):
        self.run = run
        reader = run.reader()
        list(reader.entries())
        kind = FolderJournal if isinstance(run.store, Disk) else BucketJournal
        self.journal = kind(run.store, reader, lambda: list(reader.entries()))
        self.trial = f"trial-{len(run.read().trials)}"
        process = r.Process("elsewhere", 1)
        self.write(r.Opened("abc", process, "0", "train", seed=0, metric="loss", mode="min"))
        self.write(r.Created(self.trial, self.trial, self.trial, {}), r.Started(self.trial, 1))

    def write(self, *records):
        self.journal.append(r.Entry(1.0, 1.0, list(records)))
        if isinstance(self.journal, BucketJournal):
            self.journal.sync()
            self.journal.write_copies()

    def report(self, count=1, **metrics):
        for _ in range(count):
            self.write(r.Reported(self.trial, metrics or {"loss": 1.0}, 1, 1.0, 1.0))

    def last_segment(self):
        reader = self.run.reader()
        reader.skip_to_end()
        return Path(self.run.store.locate(segment_key(reader.prefix, reader.segment)))

    def next_line(self):
        """A line that would follow from the journal's last entry."""
        reader = self.run.reader()
        list(reader.entries())
        records = [r.Reported(self.trial, {"loss": 7.0}, 1, 1.0, 1.0)]
        return seal(r.Entry(2.0, 2.0, records, after=reader.checksum))


class Witness:
    def __init__(self):
        self.records = []
        self.resets = 0

    def observe(self, record, state):
        self.records.append(record)

    def reset(self):
        self.records = []
        self.resets += 1


class Watched:
    """A run, its driver, and a live run with a witness."""

    def __init__(self, store):
        self.run = Run(store, 1)
        self.driver = None
        self.resume()
        self.witness = Witness()
        self.live = LiveRun(self.run, [self.witness])

    def kill(self):
        if self.driver and isinstance(self.driver.journal, FolderJournal):
            self.driver.journal.close()

    def resume(self):
        self.kill()
        self.driver = Driver(self.run)

    def check(self, resets=0):
        self.live.refresh()
        whole = Witness()
        assert self.live.state == self.run.read([whole])
        assert self.witness.records == whole.records
        assert self.witness.resets == self.live.restarts == resets


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


@pytest.fixture
def folder(tmp_path):
    return Metered(tmp_path / "exp")


@pytest.fixture(params=["folder", "bucket"])
def watched(request, folder):
    watched = Watched(folder if request.param == "folder" else AsBucket(folder))
    yield watched
    watched.kill()


in_a_folder = pytest.mark.parametrize("watched", ["folder"], indirect=True)


def test_new_entries_are_folded_into_the_same_state_across_drivers(watched):
    state = watched.live.state
    for step in (watched.driver.report, watched.resume, lambda: None, watched.resume):
        step()
        watched.check()
    assert watched.live.state is state
    assert state.drivers == 3


@in_a_folder
def test_a_line_counts_only_once_it_is_whole(watched):
    entries = watched.live.state.entries
    path = watched.driver.last_segment()
    for byte in watched.driver.next_line():
        watched.check()
        assert watched.live.state.entries == entries
        append(path, bytes([byte]))
    watched.check()
    assert watched.live.state.entries == entries + 1


@in_a_folder
@pytest.mark.parametrize("tail", [b'{"sum":"12', b"\0\0\0\n\0\0"])
def test_a_torn_tail_that_the_next_driver_sets_aside_is_no_reason_to_start_over(watched, tail):
    append(watched.driver.last_segment(), tail)
    watched.check()
    watched.resume()
    watched.driver.report()
    watched.check()


@in_a_folder
def test_it_starts_over_if_it_has_read_a_line_that_the_next_driver_left_out(watched):
    path = watched.driver.last_segment()
    line = watched.driver.next_line()
    counted = path.read_bytes()
    append(path, line)
    watched.check()
    # The next driver read the segment before the line was written.
    path.write_bytes(counted)
    watched.resume()
    append(path, line)
    watched.check(resets=1)
    assert watched.live.state.trials["trial-0"].length == 0


@in_a_folder
def test_a_line_that_a_fenced_driver_writes_late_is_never_shown(watched):
    old = watched.driver
    watched.driver = Driver(watched.run)
    with pytest.raises(StorageError, match="Another driver"):
        old.report()
    old.journal.close()
    watched.check()
    assert watched.live.state.trials["trial-0"].length == 0


@pytest.mark.parametrize("results", [0, 3, 9])
def test_it_starts_over_if_the_experiment_is_replaced(watched, folder, results):
    watched.driver.report(3)
    watched.check()
    shutil.rmtree(folder.locate())
    watched.resume()
    watched.driver.report(results, loss=2.0)
    watched.check(resets=1)


def test_a_deleted_experiment_is_empty_until_it_is_back(watched, folder):
    shutil.rmtree(folder.locate())
    watched.check(resets=1)
    watched.check(resets=1)
    assert not watched.live.state.entries
    watched.resume()
    watched.check(resets=1)


def test_a_folders_journal_is_followed_in_the_bucket_that_it_is_copied_to(folder):
    driver = Driver(Run(folder, 1))
    live = LiveRun(Run(AsBucket(folder), 1))
    for _ in range(3):
        driver.report()
        live.refresh()
    driver.journal.close()
    assert (live.state, live.restarts) == (driver.run.read(), 0)


@pytest.mark.parametrize("reads", range(5))
def test_it_goes_on_where_it_was_after_an_outage(watched, folder, reads):
    for _ in range(5):
        watched.resume()
    folder.reads_until_outage = reads
    with pytest.raises(UnavailableError):
        watched.live.refresh()
    folder.reads_until_outage = None
    watched.check()


def test_damage_is_raised_at_each_refresh_until_the_file_is_put_back(watched):
    watched.driver.report(2, loss=3.0)
    watched.driver.report(loss=4.0)
    path = watched.driver.last_segment()
    watched.resume()
    good = path.read_bytes()
    path.write_bytes(good.replace(b'"loss":4', b'"loss":5'))
    for _ in range(2):
        with pytest.raises(DamagedError, match=path.name):
            watched.live.refresh()
    path.write_bytes(good)
    watched.check()


def test_an_observers_error_loses_no_entry(watched, monkeypatch):
    watched.driver.report(3)
    with monkeypatch.context() as patch:
        patch.setattr(watched.witness, "observe", lambda record, state: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            watched.live.refresh()
    watched.check(resets=1)


def test_the_bytes_that_a_refresh_reads_do_not_grow_with_the_run(watched, folder, monkeypatch):
    monkeypatch.setattr(MERGE_COUNTS, (4, 16))

    def cost(results):
        # A last result without the metric makes ranking look at the trial's history.
        watched.driver.report(results, other=1.0)
        folder.bytes_read = 0
        watched.live.refresh()
        assert best_trial(watched.live.view(), "loss", "min").score == 1.0
        return folder.bytes_read

    watched.driver.report()
    cost(1)
    early = [cost(1), cost(0)]
    cost(200)
    late = [cost(1), cost(0)]
    # A checksum or an offset may have a few more digits, and a merged copy may be listed.
    assert all(0 < after < before + 60 for before, after in zip(early, late, strict=True))
    assert watched.live.histories() == watched.run.histories()


@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_a_whole_fold_whatever_happens(watched, seed, monkeypatch):
    monkeypatch.setattr(base, "SEGMENT_BYTES", 900)
    monkeypatch.setattr(MERGE_COUNTS, (3, 7))
    draw = random.Random(seed)
    is_folder = isinstance(watched.run.store, Disk)
    resets = 0
    for _ in range(25):
        event = draw.choice(["report", "report", "resume", "tear", "power cut"])
        if event == "report":
            watched.driver.report(draw.randrange(6), loss=draw.random())
        elif event == "tear" and is_folder:
            line = watched.driver.next_line()
            append(watched.driver.last_segment(), line[: draw.randrange(len(line))])
            watched.check(resets)
        elif event == "power cut" and is_folder:
            watched.driver.report(loss=draw.random())
            if draw.random() < 0.5:
                watched.check(resets)
                resets += 1  # since it has read the line that is lost
            path = watched.driver.last_segment()
            path.write_bytes(path.read_bytes()[: -draw.randrange(1, 60)])
        if event != "report":
            watched.resume()
        if event == "power cut" or draw.random() < 0.5:
            watched.check(resets)
    watched.check(resets)


def test_it_follows_a_run_in_s3_through_merged_copies(bucket, monkeypatch):
    monkeypatch.setattr(MERGE_COUNTS, (3, 7))
    watched = Watched(open_store(f"{bucket.uri}/exp", bucket.storage_options))
    for results in (1, 0, 12):
        watched.driver.report(results)
        watched.check()
    assert watched.run.store.children("runs/0001/journal-merged")
    watched.run.store.delete(["runs"])
    watched.resume()
    watched.check(resets=1)
