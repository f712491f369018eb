"""The driver's threads as queues, whose jobs run and report back whenever the world likes."""

from collections import Counter, deque

from steadytune.driver.lanes import WIDTHS


class FakeLanes:
    def __init__(self, world):
        self._world = world
        self._queues = {}
        self._ran = deque()
        self._unfinished = Counter()
        self._is_running = False
        self.is_prompt = False  # whether all that has run reports back at once

    def submit(self, lane, job):
        self._queues.setdefault(lane, []).append(job)
        self._unfinished[lane] += 1

    def is_busy(self, lane):
        return self._unfinished[lane] > 0

    @property
    def has_work(self):
        return any(self._unfinished.values())

    def work(self):
        """Run some of the jobs that a thread could be running now."""
        world = self._world
        if self._is_running:
            return
        self._is_running = True
        try:
            for lane, jobs in self._queues.items():
                if jobs and world.rng.random() < world.scenario.speeds[lane]:
                    job = jobs.pop(world.rng.randrange(min(len(jobs), WIDTHS.get(lane, 1))))
                    try:
                        self._ran.append((lane, job()))
                    except OSError as error:
                        self._ran.append((lane, error))
        finally:
            self._is_running = False

    def finished(self):
        while self._ran and (self.is_prompt or self._world.rng.random() < 0.7):
            lane, then = self._ran.popleft()
            self._unfinished[lane] -= 1
            if isinstance(then, BaseException):
                raise then
            if then:
                yield then


class FakeEvent:
    """What the driver waits on while a lane runs a searcher's last job."""

    def __init__(self, world):
        self._world = world
        self._is_set = False

    def set(self):
        self._is_set = True

    def wait(self, timeout):
        lanes = self._world.lanes
        while not self._is_set:
            lanes.work()
        lanes.is_prompt = True
        return True
