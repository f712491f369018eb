import dataclasses
import random

import pytest
from support import report_with, state_of

import steadytune as tune
from steadytune.schedulers import PopulationBasedTraining
from steadytune.schedulers.mutations import Mutations


@dataclasses.dataclass
class Optimizer:
    lr: float


def test_ranges_in_tuples_and_lists_are_mutated_in_their_places():
    spec = {"betas": (tune.uniform(0, 1), 0.9), "layers": [{"size": tune.randint(1, 99)}]}
    mutations = Mutations(spec, resample_probability=0, factors=[2])
    config = {"betas": (0.25, 0.5), "layers": [{"size": 8, "kind": "a"}]}
    assert mutations.explore(config, random.Random(0)) == {
        "betas": (0.5, 0.5),
        "layers": [{"size": 16, "kind": "a"}],
    }
    drawn, fixed = mutations.complete({}, random.Random(0))["betas"]
    assert 0 <= drawn < 1 and fixed == 0.9
    with pytest.raises(TypeError, match="same nesting"):
        mutations.complete({"betas": 0.5}, random.Random(0))


def test_an_object_that_explore_changes_in_place_changes_for_the_clone_alone(fit):
    def explore(config):
        config["optimizer"].lr *= 2
        return config

    def train(config):
        for step in range(state_of(tune.get_checkpoint(), 0), 3):
            report_with(step + 1, {"score": config["skill"], "lr": config["optimizer"].lr})

    pbt = PopulationBasedTraining(
        "training_iteration", perturbation_interval=2, custom_explore_fn=explore, synch=True
    )
    space = {"skill": tune.grid_search([1, 2]), "optimizer": Optimizer(1), "other": Optimizer(5)}
    clone, donor = fit(train, space, scheduler=pbt, metric="score", mode="max")
    assert (clone.metrics["lr"], donor.metrics["lr"], space["optimizer"].lr) == (2, 1, 1)
    assert list(clone.lineage[0].changes) == ["optimizer"]


def test_an_object_that_sample_from_changes_in_place_reaches_each_trial_as_it_was_then(fit):
    shared = Optimizer(0)

    def set_lr(config):
        shared.lr = config["lr"]
        return shared

    space = {"lr": tune.grid_search([1, 2, 3]), "optimizer": tune.sample_from(set_lr)}
    results = fit(lambda config: {"used": config["optimizer"].lr}, space)
    assert [result.metrics["used"] for result in results] == [1, 2, 3]
