"""Workers that speak the real protocol, and die, hang, repeat themselves and come back to life."""

import json
import zlib

from steadytune.backends.local.machine import LocalPool
from steadytune.experiment.checkpoint_names import checkpoint_name
from steadytune.experiment.records import Failure, Fault, Manifest, Process
from steadytune.experiment.values import encode_metrics
from steadytune.storage.manifest import digest
from steadytune.worker.messages import (
    Answer,
    AttemptMessage,
    Began,
    Draining,
    Gone,
    Raised,
    Report,
    Reserve,
    Returned,
    Saved,
    Signalled,
)

MOST_STEPS_IN_A_WAIT = 3
WAIT = object()  # what a worker yields while it waits for its answer


def weights_after(weights, step, x):
    """A running hash of the steps and configs, which any wrong restore changes."""
    return zlib.crc32(f"{weights}/{step}/{x}".encode())


def score_of(weights):
    return float("nan") if weights % 23 == 0 else weights % 7 / 7  # with ties


class Worker:
    def __init__(self, world, start):
        self.world = world
        self.start = start
        self.answer = None
        self.awaits = None  # the report that it has sent and has no answer to
        self.wants_room = self.is_copying = self.is_hung = self.is_zombie = False
        self._next_checkpoint = start.next_checkpoint
        self._life = self._live()

    def act(self):
        """Take one small step. Returns the message that it sends, if any."""
        return next(self._life, Gone(Failure(Fault.CRASH, "exited with status 0")))

    def _live(self):
        world = self.world
        start = self.start
        scenario = self.world.scenario
        yield Began(Process("node", 1))
        step = 0
        weights = 0
        if start.checkpoint:
            yield None  # so it reads a while after it was started
            if not self.is_zombie:
                world.checks.can_read(start)
            step, weights = json.loads(world.local.files.get(f"{start.checkpoint}/a", b"[0, 0]"))
            assert step == start.iteration or self.is_zombie or world.is_overtaken
        x = start.config["x"]
        last = scenario.steps_of(x)
        while step < last:
            step += 1
            weights = weights_after(weights, step, x)
            if world.fault("exceptions", 0.01):
                yield Raised(Failure(Fault.EXCEPTION, "ValueError"))
                return
            if world.fault("signalled trials", 0.005):
                yield Signalled()
                yield Raised(Failure(Fault.SIGNALLED, "The trial ended after SIGTERM."))
                return
            if world.fault("shortages of processes", 0.003):
                yield Raised(Failure(Fault.EXHAUSTED, "BlockingIOError"))
                return
            is_last = step == last and scenario.says_done
            is_due = scenario.every and step % scenario.every == 0
            saved = None
            if is_due or (is_last and scenario.is_class):
                saved = yield from self._save(step, weights)
                if not saved:
                    return
            metrics = encode_metrics({"score": score_of(weights), "weights": weights})
            report = self.awaits = Report(metrics, step, 1.0, float(step), saved, is_last)
            answer = yield from self._ask(report)
            if answer == Answer.SAVE:
                assert scenario.is_class and not saved
                if not (saved := (yield from self._save(step, weights))):
                    return
                self.awaits = Report(metrics, step, 1.0, float(step), saved, is_last)
                answer = yield from self._ask(saved)
            if answer == Answer.STOP:
                return
        yield Returned()

    def _ask(self, message):
        self.answer = None
        self.is_copying = self.wants_room
        yield message
        while self.answer is None:
            yield WAIT
        return self.answer

    def _save(self, step, weights):
        name = checkpoint_name(self._next_checkpoint, self.start.attempt)
        self._next_checkpoint += 1
        files = {"a": json.dumps([step, weights]).encode(), "b": name.encode()}
        self.wants_room = True
        if (yield from self._ask(Reserve(name, sum(map(len, files.values()))))) == Answer.STOP:
            return None
        for file, data in files.items():
            self.world.write(f"{self.start.folder}/{name}/{file}", data, self.is_zombie)
            if file == "a" and not self.is_zombie:
                yield None  # it may die half way
        return Saved(name, Manifest({file: digest([data]) for file, data in files.items()}))


class FakeWorkers:
    def __init__(self, world):
        self.world = world
        self.pool = LocalPool({"CPU": world.scenario.slots}, list)
        self.alive = {}
        self._zombies = []
        self._killed = set()
        self._sent = []

    def start(self, start, grant):
        self.world.effect(between_commands=True)
        self.world.checks.may_start(start)
        self.alive[start.trial, start.attempt] = Worker(self.world, start)
        cpus = sum(worker.start.resources.total["CPU"] for worker in self.alive.values())
        assert cpus <= self.world.scenario.slots

    def answer(self, trial, attempt, answer):
        self.world.effect(between_commands=True)
        worker = self.alive.get((trial, attempt))
        if worker and worker.wants_room:
            worker.answer = answer
            worker.wants_room = False
        elif worker and worker.awaits:
            assert answer != Answer.ROOM
            if answer == Answer.CONTINUE:
                self.world.checks.was_acknowledged(trial, attempt, worker.awaits)
            worker.answer = answer
            if answer != Answer.SAVE:
                worker.awaits = None

    def kill(self, trial, attempt):
        self.world.effect(between_commands=True)
        worker = self.alive.get((trial, attempt))
        if worker and not self.world.driver.controller.stopping:
            assert worker.is_hung, "a healthy worker was killed"
        self._killed.add((trial, attempt))

    def wait(self, timeout):
        world = self.world
        messages = []
        # The more steps workers take while the driver waits, the larger its groups of entries.
        for _ in range(world.rng.randint(1, MOST_STEPS_IN_A_WAIT)):
            for attempt, worker in list(self.alive.items()):
                if message := self._step(attempt, worker):
                    messages.append(AttemptMessage(*attempt, message))
                    if type(message) is Gone:
                        del self.alive[attempt]
        late = [] if world.driver.controller.is_done else self._late_messages()
        self._sent += messages
        messages = late + messages
        is_busy = messages or any(not worker.is_hung for worker in self.alive.values())
        world.pass_time(timeout, is_busy)
        return messages

    def _step(self, attempt, worker):
        world = self.world
        if attempt in self._killed and world.rng.random() < 0.5:
            return Gone(Failure(Fault.CRASH, "was killed"))
        if worker.is_hung or world.rng.random() < 0.2:
            return None
        if world.fault("worker deaths", 0.004):
            return Gone(Failure(Fault.CRASH, "was killed"))
        if world.fault("zombie workers", 0.004):
            worker.is_zombie = True
            self._zombies.append(worker)
            fault = world.rng.choice([Fault.NODE_LOST, Fault.PREEMPTED])
            return Gone(Failure(fault, "its node has gone"))
        if world.fault("drained nodes", 0.002):
            return Draining()
        message = worker.act()
        may_hang = type(message) is not Gone and not worker.is_copying  # or it would take minutes
        worker.is_hung = may_hang and world.fault("hung workers", 0.001)
        return None if message is WAIT else message

    def _late_messages(self):
        rng = self.world.rng
        messages = []
        if self._sent and rng.random() < self.world.scenario.echoes:
            self.world.tally["repeated messages"] += 1
            # Each comes again only once. Endless repeats would keep a hung worker alive.
            messages.append(self._sent.pop(-rng.randint(1, min(20, len(self._sent)))))
        for zombie in list(self._zombies):
            if rng.random() < 0.1:
                self._zombies.remove(zombie)
                # It wakes, and runs on to its next message.
                while (message := zombie.act()) is None:
                    pass
                if message is not WAIT:
                    self.world.tally["late messages"] += 1
                    messages.append(
                        AttemptMessage(zombie.start.trial, zombie.start.attempt, message)
                    )
        return messages
