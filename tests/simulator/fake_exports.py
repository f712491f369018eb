"""Exported files as lists in memory, and a process that writes them and may die half way."""

from collections import defaultdict


class FakeExportFiles:
    """They outlive each driver, and are never synced."""

    def __init__(self, world):
        self._world = world
        self.rows = {}  # by folder
        self.configs = {}
        self.errors = defaultdict(list)

    def is_whole(self, folder, length, last):
        if folder not in self.configs or folder not in self.rows:
            return False
        rows = self.rows[folder]
        return len(rows) == length and (not rows or rows[-1] == last)

    def write(self, batch):
        for folder, changes in batch.items():
            for _ in self.steps_to_write(folder, changes):
                self._world.effect()
        return []

    def steps_to_write(self, folder, changes):
        """Apply the changes as `ExportFiles` does, and yield wherever its process could die."""
        if changes.config is not None:
            self.configs[folder] = changes.config
        if changes.errors:
            errors = self.errors[folder]
            is_there = changes.is_repeat and errors[-len(changes.errors) :] == changes.errors
            if changes.is_new:
                errors.clear()
            if changes.is_new or not is_there:
                errors += changes.errors
            yield
        elif changes.is_new and changes.is_repeat:
            self.errors.pop(folder, None)
        if changes.cut or (not changes.kept and (changes.is_new or changes.rows)):
            self.rows[folder] = self.rows.get(folder, [])[: changes.kept]
        for row in changes.rows:
            self.rows.setdefault(folder, []).append(row)
            yield

    def cut_power(self, rng, state):
        """The files of trials that ran since the last orderly end may lose their last rows."""
        for trial in state.trials.values():
            rows = self.rows.get(trial.created.folder)
            if rows and trial.driver > state.tidy:
                del rows[rng.randint(0, len(rows)) :]

    def check(self, state, histories):
        """At the run's end, each trial's files must say what the journal does."""
        tally = self._world.tally
        # A driver that is overtaken may write once more, and a copy of a run has files of any age.
        if tally["rival drivers"] or tally["shortened journals"]:
            return
        tally["runs whose exports were checked"] += 1
        for trial in state.trials.values():
            folder = trial.created.folder
            rows = self.rows.get(folder)
            assert rows == histories.get(trial.id, []), f"{folder}: exported other results"
            assert self.configs.get(folder) == trial.config, f"{folder}: exported another config"
            assert len(self.errors[folder]) == trial.failures, f"{folder}: exported other errors"


class FakeExportProcess:
    def __init__(self, world, files):
        self._world = world
        self._files = files
        self.is_usable = True

    def write(self, batch):
        world = self._world
        world.tally["batches for the exports' process"] += 1
        for folder, changes in batch.items():
            for _ in self._files.steps_to_write(folder, changes):
                world.effect()  # It dies with its driver.
                if world.fault("deaths of the exports' process", 0.02):
                    self.is_usable = False
                    return None
        return []
