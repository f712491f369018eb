"""What one seed runs: a search, its settings, and how unkind the world is."""

import random
import zlib

from support import replay_of, resize_often

import steadytune as tune
from steadytune.driver.lanes import Lane
from steadytune.driver.settings import RunSettings
from steadytune.schedulers import (
    PB2,
    ASHAScheduler,
    AutoScheduler,
    DistributeResources,
    DistributeResourcesToTopJob,
    HyperBandForBOHB,
    HyperBandScheduler,
    MedianStoppingRule,
    PopulationBasedTraining,
    ResourceChangingScheduler,
    TrialScheduler,
)
from steadytune.search import Searcher
from steadytune.stopper import MaximumIterationStopper, TrialPlateauStopper
from steadytune.worker.wrappers import wrap

MOST_WEIGHTS = 3 * 10**9  # the constraint, which about 70% of results meet


def function(config):
    raise AssertionError("the fake workers stand in for it")


class Class(tune.Trainable):
    step = save_checkpoint = load_checkpoint = function


class CountingStopper(tune.Stopper):
    """A user's stopper, whose state only a replay can rebuild."""

    def __init__(self, limit):
        self.limit = limit
        self.seen = {}

    def __call__(self, trial_id, result):
        self.seen[trial_id] = result["training_iteration"]
        return self.seen[trial_id] >= self.limit

    def stop_all(self):
        return False


class CountingSearcher(Searcher):
    """A user's searcher, which numbers its suggestions. Only its snapshots hold the count."""

    def __init__(self):
        super().__init__()
        self.suggested = []

    def suggest(self, trial_id):
        assert trial_id not in self.suggested, "it is asked twice for one trial"
        self.suggested.append(trial_id)
        number = len(self.suggested)
        return {"x": zlib.crc32(bytes([number])) % 1000, "number": number}

    def on_trial_complete(self, trial_id, result=None, error=False):
        assert self.suggested, "it has forgotten its suggestions"


class AmendingCallback(tune.Callback):
    """A user's callback, which adds to each result and has a state."""

    def __init__(self):
        self.results = 0

    def on_trial_result(self, result, **info):
        self.results += 1
        result["doubled"] = 2 * result["weights"]

    def get_state(self):
        return {"results": self.results}

    def set_state(self, state):
        self.results = state["results"]


class Scenario:
    def __init__(self, seed):
        rng = random.Random(f"scenario {seed}")
        self.seed = seed
        self.is_serial = rng.random() < 0.15  # then it must equal a run without faults
        self.slots = rng.randint(1, 3)
        self.trials = rng.randint(2, 5)
        self.steps = rng.randint(2, 7)
        self.is_class = rng.random() < 0.4
        self.every = rng.choice([1, 1, 1, 2, 3, 0])  # steps between checkpoints
        self.says_done = self.is_class or rng.random() < 0.3
        self.some_end_early = rng.random() < 0.3
        self.scheduler = rng.choice(list(SCHEDULERS))
        if self.scheduler == "hyperband":
            self.trials += 3  # its first bracket has no rung
        if self.scheduler == "auto":
            self.trials *= 3  # its model begins after eight
            self.is_serial = False  # it measures how long a resume takes, which faults change
        self.is_serial &= self.scheduler != "own"  # it counts results that are rolled back
        self.stop = rng.choice([None, None, "dict", "count", "plateau", "own"])
        self.mode = rng.choice(["min", "max"])
        self.num_to_keep = rng.choice([1, 1, 1, 2, None])
        self.is_scored = rng.random() < 0.5
        self.keep_best_trials = rng.choice([None, None, 0, 1, 2])
        self.max_failures = -1 if self.is_serial else rng.choice([0, 1, -1, -1])
        self.fail_fast = self.max_failures == 0 and rng.random() < 0.4
        self.max_concurrent = 1 if self.is_serial else rng.choice([None, None, 2])
        self.errored = rng.choice(["skip", "resume", "restart"])
        self.has_slow_search = rng.random() < 0.3
        self.faults = rng.choice([2, 5, 12])
        self.harshness = rng.choice([0.5, 1, 3])
        self.echoes = rng.choice([0, 0.1])
        self.is_remote = rng.random() < 0.5
        self.flakiness = rng.choice([0, 0.05, 0.2])
        self.max_staged_bytes = rng.choice([1, 80, 150, 10**6])  # a checkpoint takes about 35
        self.upload = rng.choice(["background"] * 3 + ["blocking"])
        self.speeds = {lane: rng.choice([0.9, 0.5, 0.1]) for lane in Lane}
        self.has_searcher = rng.random() < 0.25
        self.has_callback = rng.random() < 0.25
        # PBT may not be given a searcher.
        self.has_searcher &= "pbt" not in self.scheduler and self.scheduler != "pb2"
        self.allocation = rng.choice([None] * 9 + list(ALLOCATIONS))
        self._choose_questions(rng)
        self.requests = 0 if self.is_serial else rng.choice([0, 0, 3, 8])

    def _choose_questions(self, rng):
        """Each is asked only of the methods that honour it."""
        is_plain = not self.allocation and not self.has_searcher
        is_population = "pbt" in self.scheduler or self.scheduler == "pb2"
        self.has_constraint = rng.random() < 0.25 and self.scheduler not in ("pb2", "pbt replay")
        self.skip_duplicates = rng.random() < 0.3 and is_plain and not is_population
        self.repeats = rng.choice([1, 2, 3]) if is_plain and self.scheduler == "fifo" else 1
        if self.repeats > 1:
            self.keep_best_trials = None

    def is_feasible(self, step):
        return not self.has_constraint or step.metrics["weights"] <= MOST_WEIGHTS

    def __repr__(self):
        return f"Scenario({vars(self)})"

    def steps_of(self, x):
        return max(1, self.steps - 2) if self.some_end_early and x % 3 == 0 else self.steps

    def _stop(self):
        limit = max(1, self.steps - 1)
        return {
            None: None,
            "dict": {"training_iteration": limit},
            "count": MaximumIterationStopper(limit),
            "plateau": TrialPlateauStopper("score", std=0.1, num_results=2, grace_period=2),
            "own": CountingStopper(limit),
        }[self.stop]

    def _scheduler(self):
        scheduler = SCHEDULERS[self.scheduler](self)
        if self.allocation:
            return ResourceChangingScheduler(scheduler, ALLOCATIONS[self.allocation])
        return scheduler

    def searcher(self):
        return CountingSearcher() if self.has_searcher else None

    def settings(self):
        # A space with no value to spare makes duplicates common.
        space = {"x": tune.randint(0, self.trials if self.skip_duplicates else 1000)}
        if self.has_slow_search:  # users' code, so it is asked on a lane
            space["y"] = tune.sample_from(_constant)
        if self.has_searcher:
            space = {}
        tune_config = tune.TuneConfig(
            search_alg=self.searcher(),
            metric="score",
            mode=self.mode,
            scheduler=self._scheduler(),
            num_samples=self.trials,
            max_concurrent_trials=self.max_concurrent,
            seed=self.seed,
            constraints=[f"weights <= {MOST_WEIGHTS}"] if self.has_constraint else None,
            repeats=self.repeats,
            skip_duplicates=self.skip_duplicates,
        )
        run_config = tune.RunConfig(
            stop=self._stop(),
            callbacks=[AmendingCallback()] if self.has_callback else None,
            checkpoint_config=tune.CheckpointConfig(
                self.num_to_keep,
                "score" if self.is_scored else None,
                keep_best_trials=self.keep_best_trials,
                upload=self.upload,
            ),
            sync_config=tune.SyncConfig(max_staged_bytes=self.max_staged_bytes),
            failure_config=tune.FailureConfig(self.max_failures, self.fail_fast, stall_timeout_s=2),
        )
        return RunSettings(
            wrap(Class if self.is_class else function), space, tune_config, run_config
        )


def _constant():
    return 0


class TakingTurns(TrialScheduler):
    """A user's scheduler, which pauses, stops others and keeps trials in its state."""

    def __init__(self):
        self.added = []
        self.results = 0

    def on_trial_add(self, tune_controller, trial):
        self.added.append(trial)

    def on_trial_result(self, tune_controller, trial, result):
        assert trial in self.added, "it has forgotten a trial"
        self.results += 1
        if result["weights"] % 11 == 0:
            tune_controller.stop_trial(self.added[0])
        if result["weights"] % 11 == 1:
            tune_controller.pause_trial(self.added[-1])
        return self.PAUSE if self.results % 3 == 0 else self.CONTINUE


def _pbt(scenario, synch):
    return PopulationBasedTraining(
        "training_iteration" if scenario.seed % 2 else "time_total_s",
        perturbation_interval=1 + scenario.seed % 3,
        burn_in_period=scenario.seed % 4,
        hyperparam_mutations={"x": tune.randint(0, 1000)},
        quantile_fraction=0.5,
        synch=synch,
    )


def _pb2(scenario):
    return PB2(
        "training_iteration" if scenario.seed % 2 else "time_total_s",
        perturbation_interval=1 + scenario.seed % 3,
        hyperparam_bounds={"x": [0, 999]},
        quantile_fraction=0.5,
        synch=scenario.seed % 5 < 2,
    )


def _median(scenario):
    return MedianStoppingRule(
        grace_period=1, min_samples_required=2, hard_stop=bool(scenario.seed % 2)
    )


ALLOCATIONS = {
    "even": DistributeResources(),
    "top": DistributeResourcesToTopJob(),
    "own": resize_often,
}
SCHEDULERS = {
    "fifo": lambda scenario: None,
    "auto": lambda scenario: AutoScheduler(scenario.steps),
    "asha": lambda scenario: ASHAScheduler(max_t=scenario.steps, reduction_factor=2),
    "promoting asha": lambda scenario: ASHAScheduler(
        max_t=scenario.steps, reduction_factor=2, brackets=1 + scenario.seed % 2, promote=True
    ),
    "bohb": lambda scenario: HyperBandForBOHB(max_t=scenario.steps, reduction_factor=2),
    "hyperband": lambda scenario: HyperBandScheduler(max_t=scenario.steps, reduction_factor=2),
    "median": _median,
    "pbt": lambda scenario: _pbt(scenario, False),
    "synchronous pbt": lambda scenario: _pbt(scenario, True),
    "pb2": _pb2,
    "pbt replay": lambda scenario: replay_of({"x": 1}, {1: {"x": 2}, 3: {"x": 4}, 4: {"x": 5}}),
    "own": lambda scenario: TakingTurns(),
}
