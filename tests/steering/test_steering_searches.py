"""`add` and `set` with each kind of search. A callback sends them while the run goes on."""

import pytest
from support import wait_for

import steadytune as tune
from steadytune.experiment.repeats import groups_of
from steadytune.schedulers import AutoScheduler, PopulationBasedTraining
from steadytune.search import BasicVariantGenerator, ConcurrencyLimiter, Repeater, Searcher
from steadytune.search.bohb import TuneBOHB
from steadytune.search.hyperopt import HyperOptSearch
from steadytune.search.optuna import OptunaSearch

SPACE = {"x": tune.uniform(0, 1), "model": {"layers": tune.randint(1, 9)}, "fixed": 1}


def train(config):
    if gate := config.get("gate"):
        wait_for(lambda: len(tune.control(gate)._live_run.state.requests) >= config["requests"])
    return {"loss": config["x"]}


class Asking(tune.Callback):
    def __init__(self, path, asks):
        self.path = path
        self.asks = list(asks)

    def on_trial_start(self, **info):
        while self.asks:
            self.asks.pop(0)(tune.control(self.path, timeout_s=0))


class Own(Searcher):
    def __init__(self):
        super().__init__()
        self.learned = []

    def suggest(self, trial_id):
        return {"x": 0.5, "y": 1}

    def add_evaluated_point(self, parameters, value, **more):
        self.learned.append((parameters, value))


@pytest.fixture
def fit(tmp_path):
    def fit(*asks, name="run", space=SPACE, num_samples=2, **settings):
        if asks:  # No trial ends before the requests are answered.
            space = {**space, "gate": str(tmp_path / name), "requests": len(asks)}
        return tune.Tuner(
            train,
            param_space=space,
            tune_config=tune.TuneConfig(
                metric="loss", mode="min", num_samples=num_samples, seed=1, **settings
            ),
            run_config=tune.RunConfig(
                name=name,
                storage_path=tmp_path,
                verbose=0,
                resume=True,
                callbacks=[Asking(tmp_path / name, asks)],
            ),
            backend=tune.LocalBackend(num_cpus=1),
        ).fit()

    return fit


@pytest.fixture
def answers(tmp_path):
    return lambda: list(tune.control(tmp_path / "run")._live_run.state.requests.values())


def draws(results):
    return [(each.config["x"], each.config["model"]["layers"]) for each in results]


SEARCHES = {
    "random": dict,
    "limited random": lambda: {"search_alg": ConcurrencyLimiter(BasicVariantGenerator(), 1)},
    "auto": lambda: {"scheduler": AutoScheduler(1)},
    "optuna": lambda: {"search_alg": OptunaSearch()},
    "hyperopt": lambda: {"search_alg": HyperOptSearch()},
    "bohb": lambda: {"search_alg": TuneBOHB()},
}


@pytest.mark.heavy
@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_an_added_trial_goes_first_and_shifts_no_draw_and_num_samples_can_grow(
    fit, search, tmp_path
):
    expected = draws(fit(name="plain", num_samples=4, **search()))
    asks = (lambda run: run.add({"x": 0.25}), lambda run: run.set(num_samples=3))
    assert len(fit(*asks, **search())) == 4
    tune.control(tmp_path / "run").set(num_samples=4)
    first, added, *rest = draws(fit(**search()))
    assert added[0] == 0.25 and 1 <= added[1] < 9
    assert [first, *rest] == expected


def test_optuna_learns_from_an_added_trial_and_again_at_a_resume(fit):
    for asks in ([lambda run: run.add({"x": 0.25, "model/layers": 3})], []):
        search = OptunaSearch()
        fit(*asks, search_alg=search)
        learned = [(past.config["x"], past.scores) for past in search._model.finished.values()]
        assert (0.25, [0.25]) in learned and len(learned) == 3


def test_a_define_by_run_space_draws_the_rest_and_refuses_what_it_cannot_give(fit, answers):
    def define(trial):
        trial.suggest_float("x", 0, 1)
        trial.suggest_int("depth", 1, 3)

    asks = [lambda run, v=v: run.add(v) for v in ({"x": 0.25}, {"x": 7}, {"dept": 1})]
    results = fit(*asks, space={}, search_alg=OptunaSearch(define))
    assert results[1].config["x"] == 0.25 and results[1].config["depth"] in (1, 2, 3)
    assert "'x' cannot be 7" in answers()[1].text
    assert "Did you mean 'depth'?" in answers()[2].text


def test_a_users_searcher_learns_once_and_must_be_given_its_own_keys(fit, answers):
    search = Own()
    asks = (lambda run: run.add({"x": 0.25}), lambda run: run.add({"x": 0.25, "y": 2}))
    assert len(fit(*asks, space={}, search_alg=search)) == 3
    assert "must also set 'y', which only Own" in answers()[0].text
    assert search.learned == [({"x": 0.25, "y": 2}, 0.25)]
    resumed = Own()
    fit(space={}, search_alg=resumed)
    assert resumed.learned == search.learned


@pytest.mark.parametrize(
    "settings",
    [
        lambda: {"repeats": 2},
        lambda: {"repeats": 2, "search_alg": OptunaSearch()},
        lambda: {"num_samples": 4, "search_alg": Repeater(OptunaSearch(), 2)},
    ],
)
def test_an_added_config_gets_its_repeats_amid_those_of_another(fit, settings, tmp_path):
    fit(lambda run: run.add({"x": 0.25}), **settings())
    groups = groups_of(tune.control(tmp_path / "run")._live_run.state)
    assert [[trial.index for trial in group] for group in groups] == [[0, 3], [1, 2], [4, 5]]
    assert all(first.config["x"] == second.config["x"] for first, second in groups)


def test_a_bad_add_is_refused_by_name_and_the_run_goes_on(fit, answers):
    values = ({"model/layer": 2}, {"x": {"grid_search": [1, 2]}}, {"x": 5})
    results = fit(*[lambda run, v=v: run.add(v) for v in values])
    misspelt, grid, outside = answers()
    assert not misspelt.is_applied and "Did you mean 'layers'?" in misspelt.text
    assert not grid.is_applied
    assert outside.is_applied and "would never give" in outside.text
    assert results.num_terminated == 3


def test_a_duplicate_is_refused_if_the_run_skips_them(fit, answers):
    space = {"x": tune.grid_search([1, 2])}
    fit(lambda run: run.add({"x": 1}), space=space, num_samples=1, skip_duplicates=True)
    assert "already has this config" in answers()[0].text


def test_a_key_that_only_pbt_supplies_can_be_given_and_its_population_stays_finite(fit, answers):
    pbt = PopulationBasedTraining(hyperparam_mutations={"lr": tune.uniform(0, 1)})
    asks = (lambda run: run.add({"lr": 0.5}), lambda run: run.set(num_samples=-1))
    first, second = (each.config["lr"] for each in fit(name="plain", scheduler=pbt))
    rates = [each.config["lr"] for each in fit(*asks, scheduler=pbt)]
    assert sorted(rates) == sorted([first, second, 0.5])
    assert "needs a population's size" in answers()[1].text


def test_more_samples_of_a_grid_are_whole_passes(fit):
    space = {"x": tune.grid_search([1, 2])}
    results = fit(lambda run: run.set(num_samples=2), space=space, num_samples=1)
    assert [each.config["x"] for each in results] == [1, 2, 1, 2]


def test_what_was_set_holds_until_the_scripts_value_changes(fit):
    assert len(fit(lambda run: run.set(num_samples=1), num_samples=3)) == 1
    assert len(fit(num_samples=3)) == 1
    assert len(fit(num_samples=2)) == 2
    assert len(fit(num_samples=3)) == 3


def hyperopts_own():
    from hyperopt import hp

    return HyperOptSearch({"x": hp.uniform("x", 0, 1), "y": hp.uniform("y", 2, 3)})


def optunas_own():
    from optuna.distributions import FloatDistribution

    return OptunaSearch({"x": FloatDistribution(0, 1), "y": FloatDistribution(2, 3)})


def bohbs_own():
    from ConfigSpace import ConfigurationSpace

    return TuneBOHB(ConfigurationSpace({"x": (0.0, 1.0), "y": (2.0, 3.0)}))


@pytest.mark.heavy
@pytest.mark.parametrize("search", [hyperopts_own, optunas_own, bohbs_own])
def test_the_rest_is_drawn_from_a_librarys_own_space(fit, answers, search):
    asks = (lambda run: run.add({"x": 0.25}), lambda run: run.add({"yy": 2.5}))
    added = fit(*asks, space={}, search_alg=search())[1].config
    assert added["x"] == 0.25 and 2 <= added["y"] <= 3
    assert "Did you mean 'y'?" in answers()[1].text
