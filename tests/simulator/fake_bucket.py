"""An object store in memory, whose requests fail before or after they take effect."""

import contextlib
from pathlib import Path

from simulator.fake_disk import FakeAppender, Files
from steadytune.errors import UnavailableError
from steadytune.storage.manifest import verify
from steadytune.storage.writer.staging import LocalStaging


class FakeBucket(Files):
    def __init__(self, world):
        super().__init__()
        self.world = world
        self.durable = Files()
        self.durable.files = self.files
        self.is_down = False
        self.late = set()  # what a driver wrote after it had been taken over

    def with_secrets(self):
        return None

    def _request(self):
        world = self.world
        world.effect()
        self.is_down = self.is_down or world.fault("outages past the timeout", 0.001)
        if self.is_down or world.chance("failed requests", world.scenario.flakiness):
            raise UnavailableError("503")

    def _reply(self):
        self.world.effect()
        if self.world.chance("lost replies", self.world.scenario.flakiness):
            raise UnavailableError("timed out")

    def get(self, key):
        self._request()
        return super().get(key)

    def children(self, key, after=""):
        self._request()
        return super().children(key, after)

    def put(self, key, data):
        self._request()
        assert self.files.get(key, data) == data or self.world.checks.is_damaged(key), key
        self.files[key] = data
        if self.world.is_overtaken:
            self.late.add(key)
        self._reply()

    def upload(self, key, path):
        is_real = Path(path).is_absolute()  # a file on its way to being set aside
        self.put(key, Path(path).read_bytes() if is_real else self.world.local.get(path))

    def create(self, key, data):
        self._request()
        if key in self.files or self.world.chance("conflicts", self.world.scenario.flakiness):
            return False
        assert not self.world.is_overtaken, "a driver that was taken over wrote to the journal"
        self.files[key] = data
        self._reply()
        return not self.world.chance(
            "own writes taken for a rival's", self.world.scenario.flakiness
        )

    def delete(self, keys):
        for key in self.below(keys):
            self._request()
            self.world.checks.may_delete(key)
            self.files.pop(key, None)
        self._reply()


class Workspace(Files):
    """A machine's own folder, where checkpoints are staged."""

    def __init__(self, world):
        super().__init__()
        self.world = world

    def put(self, key, data):
        self.files[key] = data

    def open_to_append(self, key):
        return FakeAppender(self, key)

    def append(self, key, data):
        self.world.effect()
        self.files[key] += data

    def sync(self, keys):
        """A power cut takes the whole machine, so there is nothing to tell apart."""

    def delete(self, keys):
        for key in self.below(keys):
            self.world.effect()
            self.world.checks.may_discard(key)
            del self.files[key]


class SimulatedPlace(LocalStaging):
    """Downloads into the workspace instead of a real folder."""

    def fetch(self, checkpoint, copy, grant):
        for name in checkpoint.manifest.files:  # read once, as a real download does
            with contextlib.suppress(FileNotFoundError):
                self.local.put(f"{copy}/{name}", self.store.get(f"{checkpoint.key}/{name}"))
        verify(self.local, copy, checkpoint.manifest)
        return copy
