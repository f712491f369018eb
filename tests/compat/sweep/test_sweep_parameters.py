"""Each distribution of a sweep file, under each method."""

import math
import pickle
import random
import statistics
from collections import Counter

import pytest

from steadytune.space.compiled import Space
from steadytune.space.seeds import RunSeed


@pytest.fixture
def plan_for(plan_of):
    def plan(parameter, method="random", metric="{name: loss}", **options):
        head = f"program: train.py\nmethod: {method}\nmetric: {metric}\n"
        return plan_of(f"{head}parameters:\n  x: {{{parameter}}}\n", **options)

    return plan


def draws(plan, count=2000):
    domain = pickle.loads(pickle.dumps(plan.space["x"]))
    rng = random.Random(0)
    return [domain.draw(rng) for _ in range(count)]


# Each with its quartiles, from the distribution's definition.
CONTINUOUS = {
    "min: 1, max: 5.0": (2, 3, 4),
    "distribution: uniform, min: 1, max: 5": (2, 3, 4),
    "distribution: log_uniform_values, min: 1e-4, max: 1": (1e-3, 1e-2, 1e-1),
    "distribution: inv_log_uniform_values, min: 1e-4, max: 1": (1e-3, 1e-2, 1e-1),
    "distribution: log_uniform, min: -4, max: 0": tuple(map(math.exp, (-3, -2, -1))),
    "distribution: inv_log_uniform, min: 1, max: 5": tuple(map(math.exp, (-4, -3, -2))),
    "distribution: normal": (-0.674, 0, 0.674),
    "distribution: normal, mu: 10, sigma: 2": (8.651, 10, 11.349),
    "distribution: log_normal, mu: 1, sigma: 2": tuple(map(math.exp, (-0.349, 1, 2.349))),
    "distribution: beta": (0.25, 0.5, 0.75),
    "distribution: beta, a: 2": (0.5, 0.707, 0.866),
}
# Each with the probability of every value that is likely enough to be seen.
DISCRETE = {
    "min: 1, max: 4": dict.fromkeys((1, 2, 3, 4), 0.25),
    "values: 3": {3: 1},
    "distribution: uniform, values: [a, 2]": {"a": 0.5, 2: 0.5},
    "values: [a, b, c], probabilities: [0.8, 0, 0.2]": {"a": 0.8, "c": 0.2},
    "distribution: q_uniform, min: 0, max: 2": {0: 0.25, 1: 0.5, 2: 0.25},
    "distribution: q_uniform, min: 1, max: 11, q: 4": {0: 0.1, 4: 0.4, 8: 0.4, 12: 0.1},
    "distribution: q_uniform, min: 0.1, max: 0.3, q: 0.1": {0.1: 0.25, 0.2: 0.5, 0.3: 0.25},
    "distribution: q_log_uniform_values, min: 1, max: 9, q: 6": {0: 0.5, 6: 0.5},
    "distribution: q_log_uniform, min: 0, max: 1, q: 1.0": {1.0: 0.405, 2.0: 0.511, 3.0: 0.084},
    "distribution: q_normal, mu: 1, sigma: 0.1, q: 2": {0: 0.5, 2: 0.5},
    "distribution: q_log_normal, sigma: 0.1, q: 2": {0: 0.5, 2: 0.5},
    "distribution: q_beta, a: 2, q: 0.5": {0.0: 0.0625, 0.5: 0.5, 1.0: 0.4375},
}


@pytest.mark.parametrize(("parameter", "quartiles"), CONTINUOUS.items(), ids=CONTINUOUS)
def test_a_continuous_distribution_has_its_quartiles(plan_for, parameter, quartiles):
    values = draws(plan_for(parameter))
    assert set(map(type, values)) == {float}
    shares = [sum(value < quartile for value in values) / len(values) for quartile in quartiles]
    assert shares == pytest.approx([0.25, 0.5, 0.75], abs=0.035)


@pytest.mark.parametrize(("parameter", "shares"), DISCRETE.items(), ids=DISCRETE)
def test_a_discrete_distribution_has_its_values_and_types(plan_for, parameter, shares):
    counts = Counter(map(repr, draws(plan_for(parameter))))
    seen = {value: count / counts.total() for value, count in counts.items()}
    assert seen == pytest.approx({repr(value): p for value, p in shares.items()}, abs=0.035)


@pytest.mark.parametrize(
    ("parameter", "values"),
    [
        ("min: -1, max: 1", [-1, 0, 1]),
        ("distribution: q_uniform, min: 0.1, max: 0.4, q: 0.1", [0.1, 0.2, 0.3, 0.4]),
        ("distribution: q_uniform, min: 1, max: 11, q: 4", [0, 4, 8, 12]),
        ("distribution: q_uniform, min: 2, max: 10, q: 4", [4, 8]),
        ("values: [[64, 32], [], None]", [[64, 32], [], None]),
        (
            "parameters: {a.b: {values: [1, 2]}, c: {value: 0}}",
            [{"a.b": n, "c": 0} for n in (1, 2)],
        ),
    ],
)
def test_a_grid_takes_every_value(plan_for, parameter, values):
    space = Space(plan_for(parameter, "grid").space)
    found = [next(space.variants(point, None, "")).config["x"] for point in range(space.size)]
    assert repr(found) == repr(values)


def test_a_huge_grid_is_not_listed(plan_for):
    plan = plan_for("min: 0, max: 1_000_000_000_000_000_000_000, q: 2", "grid")
    assert plan.count == 5 * 10**20 + 1
    assert [command[-1] for command in plan.first_commands(2)] == ["--x=0", "--x=2"]


@pytest.mark.parametrize(
    ("parameter", "words"),
    [
        ("distribution: log_uniform, min: 1e-4, max: 0.1", "from 1.0001 to 1.10517"),
        ("distribution: q_uniform, min: 1, max: 11, q: 4", "from 0 to 12"),
        ("distribution: normal, min: 0", "'min' is not used"),
        ("distribution: uniform, values: [1]", "'uniform' is not used"),
    ],
)
def test_a_parameter_that_may_surprise_gets_a_note(plan_for, parameter, words):
    (note,) = plan_for(parameter).notes
    assert words in note


def model_of(plan):
    return plan.tune_config.search_alg._new_model(plan.space, None, None, RunSeed(0), -1)


LEARNED = [
    "min: 0, max: 1000",
    "distribution: inv_log_uniform, min: 1, max: 3",
    "distribution: normal",
    "distribution: log_normal",
    "distribution: beta, a: 2, b: 5",
    "distribution: q_uniform, min: 3, max: 997, q: 10",
    "distribution: q_log_uniform_values, min: 30, max: 999, q: 8",
    "distribution: q_normal, q: 0.1",
    "distribution: q_log_normal, mu: 5",
    "distribution: q_beta, q: 0.01",
    "values: [1, 2, 3, 4], probabilities: [0.4, 0.3, 0.15, 0.15]",
]


@pytest.mark.parametrize("parameter", LEARNED)
def test_bayes_learns_each_distribution(plan_for, parameter):
    plan = plan_for(parameter, "bayes")
    at_random = sorted(draws(plan, 500))
    optimum = at_random[400]
    model = model_of(plan)
    configs = []
    for trial in map(str, range(40)):
        configs.append(model.suggest(trial).config)
        model.note(trial, {"loss": abs(configs[-1]["x"] - optimum)})
        model.end(trial, error=False)

    def typical_miss(values):
        return statistics.median(abs(value - optimum) for value in values)

    assert typical_miss(config["x"] for config in configs[20:]) < typical_miss(at_random) / 2
    assert {type(config["x"]) for config in configs} == {type(optimum)}
    # Without Optuna's notes, as after a change to another parameter, the trials still fit.
    resumed = model_of(plan)
    assert all(resumed.recall(str(index), config, {}) for index, config in enumerate(configs))


def test_bayes_begins_with_draws_by_the_probabilities(plan_for):
    model = model_of(plan_for("values: [a, b, c], probabilities: [0.0001, 0, 0.9999]", "bayes"))
    assert [model.suggest(str(trial)).config["x"] for trial in range(10)] == ["c"] * 10
    assert [trial.params for trial in model.cache.study.trials] == [{"x": "c"}] * 10


@pytest.mark.parametrize(("impute", "learned"), [("worst", -math.inf), ("best", 7), ("latest", 5)])
def test_bayes_learns_a_failed_trial_as_impute_says(plan_for, impute, learned):
    metric = f"{{name: score, goal: maximize, impute: {impute}}}"
    model = model_of(plan_for("min: 0, max: 9", "bayes", metric))
    model.suggest("a")
    for score in (3, 7, 5, math.nan):
        model.note("a", {"score": score})
    model.end("a", error=True)
    assert model.cache.study.trials[0].values == [learned]
