import sys

import pytest
from scipy import stats
from search.searchers import Counting, xs

import steadytune as tune
from steadytune.experiment.repeats import is_beyond_noise
from steadytune.schedulers import ASHAScheduler
from steadytune.search import BasicVariantGenerator, ConcurrencyLimiter, Repeater
from steadytune.search.optuna import OptunaSearch

GOAL = {"metric": "loss", "mode": "min"}
RANGE = {"x": tune.uniform(0, 1)}


def seeded(config):
    context = tune.get_context()
    return {"loss": config["x"], "seed": context.get_seed(), "repeat": context.get_repeat()}


def from_table(table):
    return lambda config: {"loss": table[config["x"]][tune.get_context().get_repeat()]}


class AfterFour(tune.Callback):
    def on_trial_complete(self, iteration, trials, trial, **info):
        if len(trials) == 4:
            raise RuntimeError("enough for now")


@pytest.mark.parametrize(
    "method",
    [
        dict,
        lambda: {"search_alg": OptunaSearch()},
        lambda: {"search_alg": ConcurrencyLimiter(BasicVariantGenerator(), 1)},
        lambda: {"search_alg": "bohb"},
        lambda: {"search_alg": "hyperopt"},
    ],
)
@pytest.mark.heavy
def test_every_config_gets_the_same_seeds_across_a_resume(fit, tmp_path, method):
    settings = {"num_samples": 3, "repeats": 3, "max_concurrent_trials": 1, "resume": True, **GOAL}
    with pytest.raises(Exception, match="enough for now"):
        fit(seeded, RANGE, callbacks=[AfterFour()], **settings, **method())
    assert len(tune.load(tmp_path / "exp")) in (4, 5)
    results = fit(seeded, RANGE, **settings, **method())
    assert [result.metrics["repeat"] for result in results] == [0, 1, 2] * 3
    seeds = [result.metrics["seed"] for result in results]
    assert seeds == seeds[:3] * 3
    assert len(set(seeds)) == 3
    assert [xs(results).count(x) for x in xs(results)] == [3] * 9
    assert all(result.config.keys() == {"x"} for result in results)


def test_configs_rank_by_their_mean_and_a_searcher_hears_it(fit):
    searcher = Counting()
    train = from_table([[0, 10], [3, 4]])
    results = fit(train, search_alg=searcher, num_samples=2, repeats=2, **GOAL)
    assert [loss for _, loss, _ in sorted(searcher.ends)] == [5, 3.5]
    assert results.get_best_result().metrics["loss"] == 3


@pytest.mark.parametrize(("other", "is_close"), [([2, 1.5, 4], True), ([1.1, 2.1, 3.11], False)])
def test_the_summary_gives_the_spread_and_says_if_it_may_be_luck(fit, capsys, other, is_close):
    space = {"x": tune.grid_search([0, 1])}
    fit(from_table([[1, 2, 3], other]), space, repeats=3, verbose=1, **GOAL)
    said = capsys.readouterr().out
    assert "loss=2, the mean of 3 repeats, standard deviation 1" in said
    assert ("not told apart" in said) is is_close


@pytest.mark.parametrize("count", [2, 3, 5, 11, 12, 20, 200])
def test_the_test_of_significance_agrees_with_scipy(count):
    noise = stats.zscore(range(count), ddof=1)
    edge = stats.t.ppf(0.975, count - 1) / count**0.5
    assert is_beyond_noise(list(noise + 1.01 * edge))
    assert not is_beyond_noise(list(noise + 0.99 * edge))


def test_constraints_go_by_the_mean_too(fit):
    def train(config):
        sizes = [[0, 10], [3, 4]][config["x"]]
        return {"loss": config["x"], "size": sizes[tune.get_context().get_repeat()]}

    searcher = Counting()
    settings = {"num_samples": 2, "repeats": 2, "constraints": ["size < 4.5"]}
    results = fit(train, search_alg=searcher, **settings, **GOAL)
    assert results.get_best_result().config == {"x": 1}
    assert [loss for _, loss, _ in sorted(searcher.ends)] == [float("inf"), 1]


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_command_gets_its_seed(fit, repeats):
    code = (
        "import sys, steadytune as tune; "
        "tune.report({'args': sys.argv[1:], 'seed': tune.get_context().get_seed()})"
    )
    command = tune.Command([sys.executable, "-c", code, "${seed}", "model.seed=${seed}"])
    for result in fit(command, repeats=repeats):
        seed = result.metrics["seed"]
        override = f"model.seed={seed}" if repeats > 1 else "model.seed=${seed}"
        assert result.metrics["args"] == [str(seed), override]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scheduler": ASHAScheduler()}, r"HyperBandScheduler cannot honour TuneConfig\(repeats"),
        ({"search_alg": Repeater(OptunaSearch(), 2)}, "Keep one"),
        ({"keep_best_trials": 1}, "keep_best_trials ranks single trials"),
        ({"repeats": 0}, "repeats"),
    ],
)
def test_what_would_skew_the_mean_is_refused(make_tuner, settings, message):
    with pytest.raises(ValueError, match=message):
        make_tuner(seeded, RANGE, **GOAL | {"repeats": 2} | settings)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_resume_cannot_change_the_repeats(fit, repeats):
    fit(seeded, RANGE, repeats=2)
    with pytest.raises(tune.TuneError, match="repeats=2, which a resume cannot change"):
        fit(seeded, RANGE, repeats=repeats, resume=True)
