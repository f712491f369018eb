import statistics

import pytest
from support import report_with, state_of

import steadytune as tune
from steadytune.schedulers import HyperBandForBOHB
from steadytune.search.bohb import TuneBOHB

GOAL = {"metric": "loss", "mode": "min"}
SPACE = {"x": tune.uniform(0, 1), "kind": tune.choice(["a", "b", "c"])}


def drive(searcher, loss, count):
    configs = []
    for number in range(count):
        configs.append(searcher.suggest(str(number)))
        searcher.on_trial_complete(str(number), {"loss": loss(configs[-1])})
    return configs


def bowl(config):
    return abs(config["x"] - 0.8) + (config["kind"] != "b")


def test_suggestions_gather_where_results_were_good():
    runs = [drive(TuneBOHB(SPACE, seed=seed, **GOAL), bowl, 50) for seed in range(4)]
    losses = [bowl(config) for configs in runs for config in configs[30:]]
    assert statistics.median(losses) < 0.3  # at random it is over 1


def test_the_largest_budget_with_enough_results_is_modelled():
    searcher = TuneBOHB({"x": tune.uniform(0, 1)}, {"random_fraction": 0}, seed=0, **GOAL)
    model = searcher._ready()
    model.use_budgets("epoch", [1, 3])
    for number in range(20):
        model.recall(str(number), {"x": number / 20}, {})
        model.note(str(number), {"epoch": 1, "loss": number})
    for number in (0, 6, 12):
        model.note(str(number), {"epoch": 3, "loss": -number})
    assert searcher.suggest("early")["x"] < 0.3
    model.note("19", {"epoch": 3, "loss": -19})
    assert searcher.suggest("late")["x"] > 0.5


def test_a_configuration_space_keeps_its_conditions_and_forbidden_values():
    cs = pytest.importorskip("ConfigSpace")
    space = cs.ConfigurationSpace({"x": (0.0, 1.0), "kind": ["a", "b", "c"], "depth": (1, 9)})
    space.add(cs.OrdinalHyperparameter("size", [1, 2, 4]), cs.Constant("tag", "t"))
    space.add(cs.EqualsCondition(space["depth"], space["kind"], "b"))
    space.add(cs.ForbiddenEqualsClause(space["size"], 4))
    point = {"kind": "b", "depth": 7, "x": 0.1}
    configs = drive(TuneBOHB(space, points_to_evaluate=[point], seed=0, **GOAL), bowl, 60)
    assert point.items() <= configs[0].items()
    assert all(("depth" in config) == (config["kind"] == "b") for config in configs)
    assert {config["size"] for config in configs} == {1, 2}
    assert {type(value) for config in configs for value in config.values()} == {int, float, str}
    assert statistics.median(map(bowl, configs[30:])) < 0.6


def train(config):
    for step in range(state_of(tune.get_checkpoint(), 0) + 1, 5):
        report_with(step, {"loss": bowl(config) + 1 / step})


class Interrupter(tune.Callback):
    def on_trial_result(self, trial, **info):
        assert not trial.trial_id.endswith("6")


def test_a_resumed_search_makes_the_same_trials(fit):
    def run(name, callbacks=()):
        results = fit(
            train,
            SPACE,
            name=name,
            search_alg=TuneBOHB(seed=1, max_concurrent=1, points_to_evaluate=[{"x": 0.5}]),
            scheduler=HyperBandForBOHB(max_t=4, reduction_factor=2),
            num_samples=9,
            resume=True,
            callbacks=list(callbacks),
            **GOAL,
        )
        return [(result.config, result.metrics["training_iteration"]) for result in results]

    unstopped = run("unstopped")
    assert unstopped[0][0]["x"] == 0.5
    # The largest bracket comes first, and fills up though one trial runs at a time.
    assert sorted(steps for _, steps in unstopped[:4]) == [1, 1, 2, 4]
    with pytest.raises(tune.TuneError, match="Interrupter"):
        run("stopped", [Interrupter()])
    assert run("stopped") == unstopped


class Doubling(TuneBOHB):
    def suggest(self, trial_id):
        config = super().suggest(trial_id)
        return config | {"double": 2 * config["x"]}


def test_a_subclass_searches_a_configuration_space_in_a_run(fit):
    cs = pytest.importorskip("ConfigSpace")
    searcher = Doubling(cs.ConfigurationSpace({"x": (0.0, 1.0)}))
    scheduler = HyperBandForBOHB(max_t=4, reduction_factor=2)
    results = fit(
        train, {"kind": "b"}, search_alg=searcher, scheduler=scheduler, num_samples=4, **GOAL
    )
    assert all(result.config["double"] == 2 * result.config["x"] for result in results)
    assert [len(losses) for losses in searcher._model._losses] == [4, 2, 1]


def test_what_it_cannot_use_is_refused(make_tuner):
    with pytest.raises(ValueError, match="Did you mean 'top_n_percent'"):
        TuneBOHB(bohb_config={"top_percent": 10})
    with pytest.raises(ValueError, match="grid_search"):
        make_tuner(train, {"x": tune.grid_search([1, 2])}, search_alg="bohb", **GOAL)
    with pytest.raises(ValueError, match="space of its own"):
        make_tuner(train, SPACE, search_alg=TuneBOHB(SPACE), **GOAL)
