"""Faults that take whole entries out of a journal while no driver runs."""

import pytest

from simulator.checks import JOURNAL, SET_ASIDE
from simulator.fake_bucket import Workspace
from simulator.fake_disk import Files
from steadytune.errors import DamagedError
from steadytune.storage.run import Run


def _unfailing(store):
    view = Files()
    view.files = store.files
    return Run(view, 1)


def _pick_line(world):
    """An entry that another one follows: its segment's key, and where its line starts and ends."""
    files = world.store.files
    entries = list(_unfailing(world.store).reader().entries())
    if len(entries) < 2:
        return None
    beginning = b'\n{"sum":"%08x",' % world.rng.choice(entries[1:]).after
    key = min(key for key in files if key.startswith(f"{JOURNAL}/") and beginning in files[key])
    start = files[key].index(beginning) + 1
    return key, start, files[key].index(b"\n", start) + 1


def _remove(store, keys):
    for key in keys:
        store.files.pop(key)
        store.durable.files.pop(key, None)


def _remove_merged_copies(store):
    _remove(store, store.below([f"{JOURNAL}-merged"]))


def drop_a_line(world):
    """A driver must refuse the run and change nothing. The line is then put back."""
    if not (line := _pick_line(world)):
        return
    key, start, end = line
    store = world.store
    _remove_merged_copies(store)
    whole = store.files[key]
    store.files[key] = whole[:start] + whole[end:]
    before = dict(store.files)
    faults_left = world.faults_left
    world.faults_left = 0
    store.is_down = False
    with pytest.raises(DamagedError):
        world.drive()
    assert store.files == before, "a damaged run was changed"
    world.faults_left = faults_left
    store.files[key] = whole


def shorten(world):
    """The run is copied to another machine, with a journal from earlier than its other files."""
    if not (line := _pick_line(world)):
        return
    key, _, end = line
    store = world.store
    whole = _unfailing(store).read()
    _remove_merged_copies(store)
    _remove(store, [name for name in store.below([JOURNAL]) if name > key and "fence" not in name])
    store.files[key] = store.files[key][:end]
    # The copy took the pickles that went with its journal, too.
    for name in store.below([SET_ASIDE.rstrip("/")]):
        if "/pickles/" in name:
            store.files.setdefault(name.split("/", 4)[4], store.files[name])
    store.files.update(world.deleted_pickles)
    store.durable.files.update(store.files)
    if world.scenario.is_remote:
        world.local = Workspace(world)
    world.checks.after_lost_entries(whole)
