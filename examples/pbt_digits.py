"""Population Based Training of a PyTorch network on scikit-learn's digits.

Eight networks train in turns. Every few epochs the worst take over the weights of the best, and go
on with changed hyperparameters. Kill it at any point and run it again: it continues, as it does
with a greater --epochs. Delete demo_results to start afresh.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import steadytune as tune
from steadytune.schedulers import PopulationBasedTraining

INTERVAL = 3  # epochs between comparisons
SPACE = {
    "lr": tune.loguniform(1e-3, 0.5),
    "momentum": tune.uniform(0.5, 0.95),
    "weight_decay": tune.loguniform(1e-6, 1e-2),
}


def split_digits():
    """60% to train on, 20% for the search to rank by, and 20% that the search never sees."""
    images, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(
        (images / 16).astype("float32"), labels, test_size=0.2, stratify=labels, random_state=0
    )
    x_train, x_val, y_train, y_val = train_test_split(
        x, y, test_size=0.25, stratify=y, random_state=0
    )
    return (x_train, y_train), (x_val, y_val), (x_test, y_test)


def make_model():
    return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))


@torch.no_grad()
def accuracy(model, data):
    images, labels = map(torch.tensor, data)
    return (model(images).argmax(dim=1) == labels).float().mean().item()


def load_state(checkpoint):
    with checkpoint.as_directory() as folder:
        return torch.load(Path(folder, "state.pt"))


def train(config, training, validation):
    """Run one member of the population. It starts again here after each pause and each clone."""
    torch.manual_seed(0)
    model = make_model()
    epoch = 0
    optimizer = torch.optim.SGD(model.parameters(), **config)
    if checkpoint := tune.get_checkpoint():  # this trial's own, or a better trial's
        state = load_state(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        epoch = state["epoch"]
        # That also brought back the donor's hyperparameters, which would undo PBT's changes.
        optimizer.param_groups[0].update(config)

    images, labels = map(torch.tensor, training)
    while True:  # until RunConfig's stop
        epoch += 1
        torch.manual_seed(epoch)
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
        with tempfile.TemporaryDirectory() as folder:
            torch.save(state, Path(folder, "state.pt"))
            tune.report(
                {"val_accuracy": accuracy(model, validation), "epoch": epoch},
                checkpoint=tune.Checkpoint.from_directory(folder),
            )


def print_descent(result, trials, before=float("inf")):
    """Follow the weights back from donor to donor, and print their history oldest first.

    `trials` holds each result by its trial's id. Only clones before the epoch `before` count.
    """
    # With synch, all trials are at the same epoch when they are cloned.
    clones = [clone for clone in result.lineage if clone.donor_iteration < before]
    name = result.trial_id
    if not clones:
        print(f"  {name} starts")
        return
    clone = clones[-1]
    print_descent(trials[clone.donor], trials, before=clone.donor_iteration)
    changes = ", ".join(
        f"{key} {old:.3g} -> {new:.3g}" for key, (old, new) in clone.changes.items()
    )
    print(f"  {name} takes over from {clone.donor} at epoch {clone.donor_iteration}: {changes}")


def main():
    """Start or continue the training, then tell where the winner came from and score it."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--population", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=30)
    arguments = parser.parse_args()

    training, validation, held_out = split_digits()
    results = tune.Tuner(
        tune.with_parameters(train, training=training, validation=validation),
        param_space=SPACE,
        tune_config=tune.TuneConfig(
            metric="val_accuracy",
            mode="max",
            num_samples=arguments.population,
            scheduler=PopulationBasedTraining(
                time_attr="training_iteration",
                perturbation_interval=INTERVAL,
                hyperparam_mutations=SPACE,
                synch=True,
            ),
            reuse_actors=True,  # trials take turns often, and an epoch is short
            seed=0,
        ),
        run_config=tune.RunConfig(
            name="pbt_digits",
            storage_path="demo_results",
            stop={"epoch": arguments.epochs},
            checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
            resume=True,
        ),
    ).fit()

    winner = results.get_best_result()
    print("\nThe winner's lineage:")
    print_descent(winner, {result.trial_id: result for result in results})
    model = make_model()
    model.load_state_dict(load_state(winner.checkpoint)["model"])
    print(f"Held-out accuracy of the winner: {accuracy(model, held_out):.3f}")


if __name__ == "__main__":
    main()
