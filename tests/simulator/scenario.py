"""What one seed runs: a search, its settings, and how unkind the world is."""

import random

import steadytune as tune
from steadytune.engine.lanes import Lane
from steadytune.plan import Plan
from steadytune.schedulers import ASHAScheduler
from steadytune.stopper import MaximumIterationStopper, TrialPlateauStopper
from steadytune.wrappers import wrap


def function(config):
    raise AssertionError("the fake workers stand in for it")


class Class(tune.Trainable):
    step = save_checkpoint = function


class CountingStopper(tune.Stopper):
    """A user's stopper, whose state only a replay can rebuild."""

    def __init__(self, limit):
        self.limit, self.seen = limit, {}

    def __call__(self, trial_id, result):
        self.seen[trial_id] = result["training_iteration"]
        return self.seen[trial_id] >= self.limit

    def stop_all(self):
        return False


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
        self.speeds = {lane: rng.choice([0.9, 0.5, 0.1]) for lane in Lane}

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

    def plan(self):
        space = {"x": tune.randint(0, 1000)}
        if self.has_slow_search:  # users' code, so it is asked on a lane
            space["y"] = tune.sample_from(_constant)
        tune_config = tune.TuneConfig(
            metric="score",
            mode=self.mode,
            scheduler=SCHEDULERS[self.scheduler](self),
            num_samples=self.trials,
            max_concurrent_trials=self.max_concurrent,
            seed=self.seed,
        )
        run_config = tune.RunConfig(
            stop=self._stop(),
            checkpoint_config=tune.CheckpointConfig(
                self.num_to_keep,
                "score" if self.is_scored else None,
                keep_best_trials=self.keep_best_trials,
            ),
            failure_config=tune.FailureConfig(self.max_failures, self.fail_fast, stall_timeout_s=2),
        )
        return Plan(wrap(Class if self.is_class else function), space, tune_config, run_config)


def _constant():
    return 0


SCHEDULERS = {
    "fifo": lambda scenario: None,
    "asha": lambda scenario: ASHAScheduler(max_t=scenario.steps, reduction_factor=2),
}
