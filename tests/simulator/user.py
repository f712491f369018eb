"""The run's owner, who leaves requests in the mailbox at any moment."""

import random

from simulator.checks import MAILBOX
from simulator.fake_disk import Files
from steadytune.experiment import requests
from steadytune.experiment.records import Status
from steadytune.storage.run import Run


class User:
    def __init__(self, world):
        self._world = world
        self._rng = random.Random(f"user {world.scenario.seed}")
        self._left = world.scenario.requests
        self._samples = world.scenario.trials
        self.sent = {}  # by id

    @property
    def is_waiting(self):
        return any(key.startswith(MAILBOX) for key in self._world.store.files)

    def maybe_ask(self, state, probability):
        if self._left and state.trials and self._rng.random() < probability:
            self._left -= 1
            self._send(self._choose(state))

    def between_drivers(self):
        """If the run has ended for its paused trials, let them go on."""
        if not self._world.scenario.requests:
            return
        files = Files()
        files.files = self._world.store.files
        state = Run(files, 1).read()
        self.maybe_ask(state, probability=0.3)
        if state.closed and not self.is_waiting:
            for trial in state.trials.values():
                if trial.has_pause_request:
                    self._send(requests.Resume(trial.id))

    def _choose(self, state):
        rng = self._rng
        scenario = self._world.scenario
        trials = list(state.trials.values())

        def one_that(fits):
            return rng.choice([trial for trial in trials if fits(trial)] or trials).id

        unfinished = one_that(lambda trial: trial.status is not Status.TERMINATED)
        choices = [
            *[requests.Pause(unfinished)] * 4,
            *[requests.Resume(one_that(lambda trial: trial.has_pause_request))] * 2,
            requests.Stop(unfinished),
            requests.Stop(rng.choice(["", "no such trial"])),
            requests.Retry(one_that(lambda trial: trial.status is Status.ERROR)),
            requests.Set({"max_concurrent_trials": rng.randint(0, 3)}),
            None,  # a damaged one
        ]
        if not scenario.skip_duplicates:  # whose space has no config to spare
            values = {"x": 7, "number": 0} if scenario.has_searcher else {"x": 7}
            choices += [requests.Add(values)] * 2
            choices += [requests.Set({"num_samples": self._samples + 1})] * 2
        return rng.choice(choices)

    def _send(self, request):
        if isinstance(request, requests.Set):
            self._samples = request.values.get("num_samples", self._samples)
        request_id = f"{len(self.sent):04d}"
        self.sent[request_id] = request
        data = requests.to_bytes(request) if request else b'{"verb":"pau'
        store = self._world.store
        for files in (store.files, store.durable.files):
            files[f"{MAILBOX}{request_id}.json"] = data
