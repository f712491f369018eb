"""What PBT, OptunaSearch and ASHA gain over their baselines.

    python benchmarks/methods.py [--seeds N] [pbt] [optuna] [asha]

Every run is serial and seeded, so the figures do not depend on the machine's load. Each part prints
its figures, and yields checks of the results that have a known right answer. The benchmark fails
only if one of those checks does.
"""

import argparse
import sys
import tempfile
from typing import NamedTuple

import numpy as np

import steadytune as tune
from steadytune.schedulers import ASHAScheduler, PopulationBasedTraining


class Check(NamedTuple):
    """A statement that must be true of the results, and whether it is."""

    text: str
    holds: bool


def search(trainable, space, *, metric, mode, seed, stop=None, **settings):
    """Run a search in one worker, and return each trial's last result, which holds its config."""
    with tempfile.TemporaryDirectory() as folder:
        results = tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(
                metric=metric, mode=mode, seed=seed, reuse_actors=True, **settings
            ),
            run_config=tune.RunConfig(
                storage_path=folder,
                stop=stop,
                verbose=0,
                failure_config=tune.FailureConfig(fail_fast="raise"),
            ),
            # The worker needs only NumPy. A fork's template would import all that we have.
            backend=tune.LocalBackend(num_cpus=1, start_method="spawn"),
        ).fit()
        if results.num_terminated != len(results):
            raise RuntimeError(f"Seed {seed} left trials unfinished:\n{results}")
        return [result.metrics for result in results]


def show(name, values, digits=3):
    """Print how the values of all seeds are spread."""
    low, lower, median, upper, high = (
        f"{value:.{digits}f}" for value in np.percentile(values, [0, 25, 50, 75, 100])
    )
    print(
        f"  {name:<24} median {median}, quartiles {lower} to {upper}, range {low} to {high}, "
        f"mean {np.mean(values):.{digits}f}"
    )


def show_interval(name, differences):
    """Print Student's 95% interval for the mean of paired differences."""
    from scipy import stats

    mean = np.mean(differences)
    half = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    print(f"  {name}: mean {mean:+.3f}, 95% interval {mean - half:+.3f} to {mean + half:+.3f}")


class Quadratic(tune.Trainable):
    """The toy of Jaderberg et al. 2017. It climbs 1.2 - h . theta**2, and is judged with h = 1."""

    def setup(self, config):
        self.reset_config(config)

    def reset_config(self, new_config):
        self.theta = np.array([0.9, 0.9])
        self.h = np.array([new_config["h"]["0"], new_config["h"]["1"]])
        return True

    def step(self):
        self.theta = self.theta - 0.05 * 2 * self.h * self.theta
        return {"q": 1.2 - self.theta @ self.theta}

    def save_checkpoint(self, checkpoint_dir):
        return {"theta": self.theta}

    def load_checkpoint(self, checkpoint):
        self.theta = checkpoint["theta"]


def pbt(seeds):
    """The PBT paper's quadratic: the best Q after 100 steps, whose optimum is 1.2"""
    space = {"h": tune.grid_search([{"0": 1.0, "1": 0.0}, {"0": 0.0, "1": 1.0}])}

    def best(seed, scheduler):
        stop = {"training_iteration": 100}
        trials = search(
            Quadratic, space, metric="q", mode="max", seed=seed, stop=stop, scheduler=scheduler
        )
        return max(trial["q"] for trial in trials)

    population = PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=4,
        hyperparam_mutations={"h": {"0": tune.uniform(0, 1), "1": tune.uniform(0, 1)}},
        resample_probability=0.5,  # a factor never moves an h of 0, so it takes a resample
        synch=True,
    )
    fixed = [best(seed, None) for seed in seeds]
    trained = [best(seed, population) for seed in seeds]
    show("fixed configs", fixed, 4)
    show("PBT", trained, 4)
    yield Check("PBT comes within 0.01 of the optimum on every seed", min(trained) >= 1.19)
    yield Check("the fixed configs do so on none", max(fixed) < 1.19)


HARTMANN_ALPHA = np.array([1.0, 1.2, 3.0, 3.2])
HARTMANN_A = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
HARTMANN_P = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)
AXES = [f"x{axis}" for axis in range(6)]
HARTMANN_TRIALS = 100


def hartmann(config):
    x = np.array([config[axis] for axis in AXES])
    return {"f": -HARTMANN_ALPHA @ np.exp(-(HARTMANN_A * (x - HARTMANN_P) ** 2).sum(axis=1))}


def tpe_with_fixed_draws(seed):
    """A TPE whose random numbers depend on the seed and the trial's number, whoever runs it."""
    import optuna

    class FixedDraws(optuna.samplers.BaseSampler):
        """Hands each trial to a TPE of its own."""

        def __init__(self):
            self.by_trial = {}

        def tpe(self, trial):
            if trial.number not in self.by_trial:
                sampler = optuna.samplers.TPESampler(seed=1000 * seed + trial.number)
                self.by_trial = {trial.number: sampler}
            return self.by_trial[trial.number]

        def infer_relative_search_space(self, study, trial):
            return self.tpe(trial).infer_relative_search_space(study, trial)

        def sample_relative(self, study, trial, search_space):
            return self.tpe(trial).sample_relative(study, trial, search_space)

        def sample_independent(self, study, trial, name, distribution):
            return self.tpe(trial).sample_independent(study, trial, name, distribution)

    return FixedDraws()


def hartmann_on_steadytune(seed, searcher):
    """Each trial's value, in order."""
    trials = search(
        hartmann,
        {axis: tune.uniform(0, 1) for axis in AXES},
        metric="f",
        mode="min",
        seed=seed,
        search_alg=searcher,
        num_samples=HARTMANN_TRIALS,
        max_concurrent_trials=1,
    )
    return [trial["f"] for trial in trials]


def hartmann_on_optuna(sampler):
    """Each trial's value, in order."""
    import optuna

    def objective(trial):
        config = {axis: trial.suggest_float(axis, 0, 1) for axis in AXES}
        return hartmann(config)["f"]

    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=HARTMANN_TRIALS)
    return [trial.value for trial in study.trials]


def optuna_search(seeds):
    """Hartmann-6: the least value in 100 trials, whose optimum is -3.322"""
    import optuna

    from steadytune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    ours = [min(hartmann_on_steadytune(seed, OptunaSearch(seed=seed))) for seed in seeds]
    random = [min(hartmann_on_steadytune(seed, None)) for seed in seeds]
    direct = [min(hartmann_on_optuna(optuna.samplers.TPESampler(seed=seed))) for seed in seeds]
    show("random search", random)
    show("OptunaSearch", ours)
    show("Optuna directly", direct)
    show_interval("OptunaSearch minus random", np.subtract(ours, random))
    show_interval("OptunaSearch minus Optuna", np.subtract(ours, direct))

    # One seed gives the two different random numbers, and TPE now and then sticks in a poor basin,
    # so that interval is too wide to show a match. With the same numbers, the match must be exact.
    same = 0
    for seed in seeds:
        searcher = OptunaSearch(sampler=tpe_with_fixed_draws(seed))
        if hartmann_on_steadytune(seed, searcher) == hartmann_on_optuna(tpe_with_fixed_draws(seed)):
            same += 1
    print(f"  with the same random numbers, all trials are equal on {same} of {len(seeds)} seeds")
    yield Check("given the same random numbers, it matches Optuna exactly", same == len(seeds))


EPOCHS = 36


def perceptron(config, training, validation, held_out):
    """One hidden layer, trained by SGD with momentum. A config always trains alike."""
    rng = np.random.default_rng(0)
    width = config["width"]
    weights = [
        rng.normal(0, (2 / 64) ** 0.5, (64, width)),
        np.zeros(width),
        rng.normal(0, width**-0.5, (width, 10)),
        np.zeros(10),
    ]
    weights = [weight.astype(np.float32) for weight in weights]
    w1, b1, w2, b2 = weights  # training updates these arrays in place
    speeds = [np.zeros_like(weight) for weight in weights]

    def forward(x):
        hidden = np.maximum(x @ w1 + b1, 0)
        return hidden, hidden @ w2 + b2

    def accuracy(x, y):
        return 100 * np.mean(forward(x)[1].argmax(axis=1) == y)

    images, labels = training
    for _ in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(images)), 10):
            x = images[batch]
            hidden, logits = forward(x)
            error = np.exp(logits - logits.max(axis=1, keepdims=True))
            error /= error.sum(axis=1, keepdims=True)
            error[np.arange(len(batch)), labels[batch]] -= 1
            error /= len(batch)
            back = (error @ w2.T) * (hidden > 0)
            slopes = x.T @ back, back.sum(axis=0), hidden.T @ error, error.sum(axis=0)
            for weight, speed, slope in zip(weights, speeds, slopes, strict=True):
                speed *= config["momentum"]
                speed += slope + config["decay"] * weight
                weight -= config["lr"] * speed
        tune.report({"validation": accuracy(*validation), "held_out": accuracy(*held_out)})


def asha(seeds):
    """The digits: held-out accuracy, in percent, of the best of 48 configs by validation"""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    space = {
        "lr": tune.loguniform(1e-3, 1),
        "momentum": tune.uniform(0, 0.95),
        "decay": tune.loguniform(1e-6, 1e-1),
        "width": tune.choice([16, 32, 64]),
    }

    def run(seed, scheduler):
        """The search's configs, its winner's held-out accuracy, and the epochs that it took."""
        parts = np.split(np.random.default_rng(seed).permutation(len(images)), [1077, 1437])
        training, validation, held_out = ((images[part], labels[part]) for part in parts)
        trainable = tune.with_parameters(
            perceptron, training=training, validation=validation, held_out=held_out
        )
        trials = search(
            trainable,
            space,
            metric="validation",
            mode="max",
            seed=seed,
            num_samples=48,
            scheduler=scheduler,
        )
        winner = max(trials, key=lambda trial: trial["validation"])
        epochs = sum(trial["training_iteration"] for trial in trials)
        return [trial["config"] for trial in trials], winner["held_out"], epochs

    halving = ASHAScheduler(max_t=EPOCHS)
    configs, full, all_epochs = zip(*(run(seed, None) for seed in seeds), strict=True)
    same_configs, pruned, epochs = zip(*(run(seed, halving) for seed in seeds), strict=True)
    shares = np.divide(epochs, all_epochs)
    show("full training", full, 2)
    show("ASHA", pruned, 2)
    show("ASHA's share of epochs", shares)
    differences = np.subtract(pruned, full)
    show("ASHA minus full", differences, 2)
    show_interval("ASHA minus full", differences)
    print(f"  ASHA takes {sum(epochs) / sum(all_epochs):.1%} of all the epochs")
    yield Check("both arms try the same configs", configs == same_configs)


PARTS = {"pbt": pbt, "optuna": optuna_search, "asha": asha}


def main():
    """Run the chosen parts, each under its docstring as a title. Returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--seeds", type=int, default=20, help="how many, counted from 0")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. The parts are: {', '.join(PARTS)}.")
    if arguments.seeds < 2:
        parser.error("--seeds must be at least 2, or there is no spread to give.")

    failures = 0
    for name in arguments.parts or PARTS:
        print(f"{PARTS[name].__doc__} ({arguments.seeds} seeds)", flush=True)
        for check in PARTS[name](range(arguments.seeds)):
            print(f"  {'ok' if check.holds else 'FAILED'}: {check.text}", flush=True)
            if not check.holds:
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
