"""Tune a neural network on scikit-learn's digits, then score the best checkpoint on held-out data.

Kill it at any point and run it again: it continues. Once it has finished, running it again trains
nothing and scores the same checkpoint. Delete demo_results to start afresh.
"""

import argparse
import pickle
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import steadytune as tune
from steadytune.schedulers import AutoScheduler


def split_digits():
    """60% to train on, 20% for the search to rank by, and 20% that the search never sees."""
    images, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(
        images / 16, labels, test_size=0.2, stratify=labels, random_state=0
    )
    x_train, x_val, y_train, y_val = train_test_split(
        x, y, test_size=0.25, stratify=y, random_state=0
    )
    return (x_train, y_train), (x_val, y_val), (x_test, y_test)


def load_state(checkpoint):
    with checkpoint.as_directory() as folder:
        return pickle.loads(Path(folder, "state.pkl").read_bytes())


def train(config, training, validation, epochs):
    """Run one trial: go on from its checkpoint if it has one, and save after each epoch."""
    if checkpoint := tune.get_checkpoint():
        model, epochs_done = load_state(checkpoint)
    else:
        epochs_done = 0
        model = MLPClassifier(
            hidden_layer_sizes=[config["width"]] * config["depth"],
            learning_rate_init=config["lr"],
            alpha=config["alpha"],
            batch_size=32,
            random_state=np.random.RandomState(0),  # an int would shuffle every epoch alike
        )

    for epoch in range(epochs_done + 1, epochs + 1):
        model.partial_fit(*training, classes=range(10))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state.pkl").write_bytes(pickle.dumps((model, epoch)))
            tune.report(
                {"val_accuracy": model.score(*validation), "epoch": epoch},
                checkpoint=tune.Checkpoint.from_directory(folder),
            )


def main():
    """Start or continue the search, then score its best checkpoint."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=36, help="the most that a trial trains")
    arguments = parser.parse_args()

    training, validation, held_out = split_digits()
    trainable = tune.with_parameters(
        train, training=training, validation=validation, epochs=arguments.epochs
    )
    results = tune.Tuner(
        trainable,
        param_space={
            "lr": tune.loguniform(1e-4, 3e-2),
            "alpha": tune.loguniform(1e-6, 1e-1),
            "width": tune.choice([32, 64, 128]),
            "depth": tune.choice([1, 2]),
        },
        tune_config=tune.TuneConfig(
            metric="val_accuracy",
            mode="max",
            num_samples=arguments.trials,
            scheduler=AutoScheduler(max_t=arguments.epochs),
            max_concurrent_trials=2,  # so that there is time to watch it on a large machine too
            seed=0,
        ),
        run_config=tune.RunConfig(
            name="digits",
            storage_path="demo_results",
            checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
            resume=True,
        ),
    ).fit()

    model, _ = load_state(results.get_best_checkpoint())
    print(f"\nHeld-out accuracy of the best checkpoint: {model.score(*held_out):.3f}")
    print("To start afresh, delete demo_results.")


if __name__ == "__main__":
    main()
