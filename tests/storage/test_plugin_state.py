import queue
import sqlite3
import threading

import pytest

from steadytune.search import Searcher
from steadytune.storage.plugin_state import PluginState


class Tally:
    def __init__(self):
        self.lock = threading.Lock()
        self.count = 0


def resumed(make, use):
    """A new plug-in, with the state that `use` gave to another."""
    old = make()
    new = make()
    saver = PluginState(old)
    use(old)
    PluginState(new).load(saver.dump())
    return new


def holding(make_value):
    class Plugin(Searcher):
        def __init__(self):
            self.held = make_value()

    return Plugin


def test_state_beside_a_lock_is_kept(caplog):
    def use(plugin):
        plugin.held["tally"].count = 3

    tally = resumed(holding(lambda: {"tally": Tally()}), use).held["tally"]
    assert tally.count == 3
    assert tally.lock.acquire(blocking=False)
    assert not caplog.messages


def test_a_connection_is_made_anew_in_silence(caplog):
    plugin = resumed(
        holding(lambda: sqlite3.connect(":memory:")), lambda old: old.held.execute("select 1")
    )
    assert plugin.held.execute("select 2").fetchone() == (2,)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("make_value", "use", "place"),
    [
        (lambda: (n for n in range(9)), lambda old: next(old.held), "held"),
        (lambda: [(n for n in range(9))], lambda old: next(old.held[0]), "held[0]"),
        (queue.Queue, lambda old: old.held.put(1), "held"),
    ],
)
def test_state_that_cannot_be_saved_is_named(caplog, make_value, use, place):
    resumed(holding(make_value), use)
    (warning,) = caplog.messages
    assert warning.startswith(f"Plugin.{place} cannot be pickled")


def test_state_in_slots_or_behind_an_empty_save_is_kept():
    class Slotted(Searcher):
        __slots__ = ("count",)

    class Stubbed(Searcher):
        def save(self, checkpoint_path):
            pass

        def restore(self, checkpoint_path):
            pass

    for kind in (Slotted, Stubbed):
        assert resumed(kind, lambda old: setattr(old, "count", 3)).count == 3


def test_the_same_object_has_lost_nothing_and_a_later_one_has(caplog):
    kind = holding(queue.Queue)
    plugin = kind()
    first = PluginState(plugin)
    plugin.held.put(1)
    second = PluginState(plugin)
    second.save_settings_too()
    second.load(first.dump())
    assert not caplog.messages
    PluginState(kind()).load(second.dump())
    assert "Plugin.held" in caplog.text
