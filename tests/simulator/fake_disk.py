"""A disk in memory, which knows what a power cut would leave of it."""

import contextlib
import errno


class Files:
    """The reading side of a store."""

    def __init__(self):
        self.files = {}

    def locate(self, key=""):
        return key

    def get(self, key):
        if key not in self.files:
            raise FileNotFoundError(key)
        return self.files[key]

    def chunks(self, key, start=0):
        yield self.get(key)[start:]

    def children(self, key, after=""):
        prefix = f"{key}/" if key else ""
        names = {k[len(prefix) :].split("/")[0] for k in self.files if k.startswith(prefix)}
        return sorted(name for name in names if name > after)

    def below(self, keys):
        keys = tuple(keys)
        folders = tuple(f"{key}/" for key in keys)
        return [name for name in self.files if name in keys or name.startswith(folders)]


class FakeAppender:
    def __init__(self, disk, key):
        self._disk = disk
        self._key = key

    def append(self, line):
        self._disk.append(self._key, line)

    def sync(self):
        self._disk.sync([self._key])

    def keep_in_place(self):
        """Nothing replaces a file here."""

    def close(self):
        """There is no descriptor."""


class FakeDisk(Files):
    def __init__(self, world):
        super().__init__()
        self.world = world
        self.durable = Files()
        self.late = set()  # what a driver or its workers wrote after it had been taken over

    def _effect(self):
        self.world.effect()
        if self.world.fault("failed writes", 0.002):
            raise OSError(errno.ENOSPC, "No space left on device")

    def put(self, key, data):
        self._effect()
        self._write(key, data)

    def _write(self, key, data):
        self.files[key] = self.durable.files[key] = data
        if self.world.is_overtaken:
            self.late.add(key)
        self.world.effect()

    def create(self, key, data):
        self._effect()
        if key in self.files:
            return False
        self._write(key, data)
        return True

    def exists(self, key):
        return key in self.files

    def move(self, key, target):
        self._effect()
        if self.below([target]) or not self.below([key]):
            raise OSError(errno.ENOTEMPTY, "Directory not empty")
        for name in self.below([key]):
            self.world.checks.may_set_aside(name)
        self.copy(key, target)
        for name in self.below([key]):
            del self.files[name]
            self.durable.files.pop(name, None)

    def copy(self, key, target):
        for name in self.below([key]):
            copy = target + name.removeprefix(key)
            self.files[copy] = self.durable.files[copy] = self.files[name]

    def open_to_append(self, key):
        return FakeAppender(self, key)

    def append(self, key, data):
        self._effect()
        if self.world.fault("torn writes", 0.002):
            self.files[key] += data[: self.world.rng.randrange(len(data))]
            raise OSError(errno.ENOSPC, "No space left on device")
        self.files[key] += data
        self.world.effect()

    def sync(self, keys):
        for key in keys:
            self._effect()
            self.durable.files[key] = self.get(key)

    def delete(self, keys):
        for key in self.below(keys):
            self.world.effect()
            self.world.checks.may_delete(key)
            self.files.pop(key, None)
            self.durable.files.pop(key, None)

    def lock(self, key, holder):
        """It keeps nobody out, as between two hosts on some shared file systems."""
        return contextlib.nullcontext()

    def cut_power(self, rng):
        """Whatever was not synced is kept, lost, cut short or holed."""
        for key, data in list(self.files.items()):
            safe = self.durable.files.get(key)
            if safe == data:
                continue
            start, end = sorted(rng.randint(len(safe or b""), len(data)) for _ in range(2))
            holed = data[:start] + bytes(end - start) + data[end:]
            self.files[key] = rng.choice([safe, data, data[:end], holed])
        self.files = {key: data for key, data in self.files.items() if data is not None}
        self.durable.files = dict(self.files)
