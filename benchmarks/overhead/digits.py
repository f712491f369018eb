"""A real search, on steadytune or on Ray Tune: `digits.py LIBRARY WORK STORAGE`.

It prints the held-out accuracy of the best trial's last checkpoint.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from work import WORKS

LIBRARY, NAME, STORAGE = sys.argv[1:]
tune = importlib.import_module(LIBRARY)
EPOCHS = 30


def make_model(width):
    layers = torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, 10)
    return torch.nn.Sequential(*layers)


@torch.no_grad()
def accuracy(model, images, labels):
    return (model(torch.tensor(images)).argmax(dim=1).numpy() == labels).mean().item()


def train(config, training, validation):
    torch.manual_seed(0)
    model = make_model(config["width"])
    optimizer = torch.optim.SGD(model.parameters(), config["lr"], config["momentum"])
    images, labels = map(torch.tensor, training)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        with tempfile.TemporaryDirectory() as folder:
            torch.save(model.state_dict(), Path(folder, "model.pt"))
            metrics = {"accuracy": accuracy(model, *validation)}
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


random = np.random.default_rng(0)
images, labels = load_digits(return_X_y=True)
training, validation, held_out = (
    ((images[part] / 16).astype("float32"), labels[part])
    for part in np.split(random.permutation(len(labels)), [1078, 1437])  # 60%, 20% and 20%
)
# Drawn here, so that both tuners try the same configs.
points = [
    {"lr": 10 ** random.uniform(-3, -0.3), "momentum": random.uniform(0.5, 0.95), "width": width}
    for width in random.choice([32, 64, 128], WORKS[NAME].trials).tolist()
]
results = tune.Tuner(
    tune.with_parameters(
        lambda config, **data: train(config["point"], **data),
        training=training,
        validation=validation,
    ),
    param_space={"point": tune.grid_search(points)},
    tune_config=tune.TuneConfig(
        metric="accuracy",
        mode="max",
        scheduler=importlib.import_module(f"{LIBRARY}.schedulers").ASHAScheduler(max_t=EPOCHS),
    ),
    run_config=tune.RunConfig(
        name="bench",
        storage_path=STORAGE,
        verbose=0,
        checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
    ),
).fit()
assert len(results) == len(points) and not results.errors
best = results.get_best_result()
model = make_model(best.config["point"]["width"])
with best.checkpoint.as_directory() as folder:
    model.load_state_dict(torch.load(Path(folder, "model.pt")))
print(accuracy(model, *held_out))
