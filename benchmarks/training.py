"""Real searches at equal wall time: the held-out score of the best checkpoint that each finds.

Run it with `make bench-training`, on an otherwise idle machine. Each seed splits the data anew, the
same for every method. The search ranks by the validation loss, and never sees the held-out data.
"""

import argparse
import logging
import pickle
import tempfile
from pathlib import Path

import numpy as np
import xgboost
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

import steadytune as tune
from steadytune.schedulers import ASHAScheduler, AutoScheduler

EPOCHS = 30
METHODS = {
    "AutoScheduler": lambda: {"scheduler": AutoScheduler(EPOCHS)},
    "ASHA": lambda: {"scheduler": ASHAScheduler(max_t=EPOCHS)},
    "OptunaSearch": lambda: {"search_alg": "optuna"},
    "OptunaSearch with ASHA": lambda: METHODS["ASHA"]() | METHODS["OptunaSearch"](),
}


class Network:
    """A perceptron on scikit-learn's digits."""

    @staticmethod
    def space():
        return {
            "lr": tune.loguniform(1e-5, 1e-1),
            "alpha": tune.loguniform(1e-6, 1),
            "width": tune.choice([16, 32, 64, 128, 256]),
            "depth": tune.randint(1, 4),
            "batch": tune.choice([16, 32, 64, 128]),
        }

    @staticmethod
    def data():
        images, labels = load_digits(return_X_y=True)
        return images / 16, labels

    def __init__(self, config):
        self._model = MLPClassifier(
            hidden_layer_sizes=[config["width"]] * config["depth"],
            learning_rate_init=config["lr"],
            alpha=config["alpha"],
            batch_size=config["batch"],
            random_state=np.random.RandomState(0),
        )

    def train_epoch(self, inputs, labels):
        self._model.partial_fit(inputs, labels, classes=range(10))

    def probabilities(self, inputs):
        return self._model.predict_proba(inputs)


class Trees:
    """XGBoost on made-up data of two classes. An epoch is five rounds."""

    @staticmethod
    def space():
        return {
            "eta": tune.loguniform(1e-3, 1),
            "max_depth": tune.randint(1, 11),
            "min_child_weight": tune.loguniform(0.1, 100),
            "subsample": tune.uniform(0.2, 1),
            "colsample_bytree": tune.uniform(0.2, 1),
            "lambda": tune.loguniform(1e-2, 100),
        }

    @staticmethod
    def data():
        return make_classification(
            5000, 20, n_informative=12, n_clusters_per_class=6, flip_y=0.03, random_state=0
        )

    def __init__(self, config):
        self._parameters = config | {"objective": "binary:logistic", "max_bin": 64, "nthread": 1}
        self._booster = None

    def train_epoch(self, inputs, labels):
        rows = xgboost.DMatrix(inputs, labels, nthread=1)
        self._booster = xgboost.train(self._parameters, rows, 5, xgb_model=self._booster)

    def probabilities(self, inputs):
        second = self._booster.inplace_predict(inputs).astype(float)
        return np.column_stack([1 - second, second])


PROBLEMS = {"digits": Network, "xgboost": Trees}


def load(checkpoint):
    with checkpoint.as_directory() as folder:
        return pickle.loads(Path(folder, "state.pkl").read_bytes())


def train(config, problem, training, validation):
    checkpoint = tune.get_checkpoint()
    model, done = load(checkpoint) if checkpoint else (problem(config), 0)
    for epoch in range(done + 1, EPOCHS + 1):
        model.train_epoch(*training)
        loss = log_loss(validation[1], model.probabilities(validation[0]))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state.pkl").write_bytes(pickle.dumps((model, epoch)))
            tune.report({"loss": loss}, checkpoint=tune.Checkpoint.from_directory(folder))


def held_out_scores(problem, method, seed, seconds):
    """Search for so long, and return the log loss and the accuracy of the best checkpoint."""
    inputs, labels = problem.data()
    order = np.random.default_rng(seed).permutation(len(labels))
    parts = np.split(order, [len(order) * 3 // 5, len(order) * 4 // 5])
    training, validation, held_out = ((inputs[part], labels[part]) for part in parts)
    trainable = tune.with_parameters(
        train, problem=problem, training=training, validation=validation
    )
    tune_config = tune.TuneConfig(
        "min", "loss", num_samples=-1, time_budget_s=seconds, seed=seed, **METHODS[method]()
    )
    with tempfile.TemporaryDirectory() as folder:
        run_config = tune.RunConfig(
            storage_path=folder, verbose=0, checkpoint_config=tune.CheckpointConfig(num_to_keep=1)
        )
        results = tune.Tuner(
            trainable,
            param_space=problem.space(),
            tune_config=tune_config,
            run_config=run_config,
            backend=tune.LocalBackend(num_cpus=2),
        ).fit()
        assert not results.errors, results.errors
        model, _ = load(results.get_best_checkpoint())
    probabilities = model.probabilities(held_out[0])
    accuracy = (probabilities.argmax(axis=1) == held_out[1]).mean()
    return log_loss(held_out[1], probabilities), accuracy


def with_error(values):
    return f"{values.mean():.4f} ± {values.std(ddof=1) / len(values) ** 0.5:.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=6, help="of each search")
    options = parser.parse_args()
    logging.getLogger("steadytune").setLevel(logging.ERROR)
    for name in options.problems:
        scores = np.array(
            [
                [held_out_scores(PROBLEMS[name], each, seed, options.seconds) for each in METHODS]
                for seed in range(options.seeds)
            ]
        )
        print(f"\n{name:<24}{'Log loss':>18}{'Less the first':>20}{'Accuracy':>18}")
        for place, method in enumerate(METHODS):
            losses, accuracies = scores[:, place].T
            gaps = with_error(losses - scores[:, 0, 0]) if place else ""
            print(f"{method:<24}{with_error(losses):>18}{gaps:>20}{with_error(accuracies):>18}")


if __name__ == "__main__":
    main()
