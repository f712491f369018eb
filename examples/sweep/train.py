"""Fits a polynomial to a noisy sine by gradient descent. It runs alone, or under sweep.yaml.

The one call of `steadytune.report` is all that the sweep needs.
"""

import argparse
import math
import random

import steadytune


def make_points(count, rng):
    inputs = [rng.uniform(-1, 1) for _ in range(count)]
    return [(x, math.sin(3 * x) + rng.gauss(0, 0.1)) for x in inputs]


def predict(weights, x):
    return sum(weight * x**power for power, weight in enumerate(weights))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--degree", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    rng = random.Random(0)
    training = make_points(200, rng)
    validation = make_points(100, rng)
    weights = [0.0] * (args.degree + 1)
    for epoch in range(1, args.epochs + 1):
        for x, y in training:
            error = predict(weights, x) - y
            weights = [weight - args.lr * error * x**power for power, weight in enumerate(weights)]
        val_loss = sum((predict(weights, x) - y) ** 2 for x, y in validation) / len(validation)
        print(f"epoch {epoch}: val_loss={val_loss:.4f}")
        steadytune.report({"val_loss": val_loss})


if __name__ == "__main__":
    main()
