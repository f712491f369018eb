import math
import signal
import statistics
import sys
from collections import Counter

import pytest
from hyperopt import hp
from hyperopt.pyll import scope
from search.searchers import square, xs
from support import run_script

import steadytune as tune
from steadytune.search import ConcurrencyLimiter, Repeater
from steadytune.search.hyperopt import HyperOptSearch

GOAL = {"metric": "loss", "mode": "min"}


def drive(searcher, loss_of, trials):
    configs = []
    for number in range(trials):
        configs.append(searcher.suggest(str(number)))
        searcher.on_trial_complete(str(number), {"loss": loss_of(configs[-1])})
    return configs


KILLED = """
    import os, signal, sys
    from hyperopt import hp
    import steadytune as tune
    from steadytune.search.hyperopt import HyperOptSearch

    name, kill_at, driver = sys.argv[1], int(sys.argv[2]), os.getpid()

    class Subclass(HyperOptSearch):
        def suggest(self, trial_id):
            return super().suggest(trial_id)

    def train(config):
        number = int(tune.get_context().get_trial_id()[-5:])
        if number == kill_at:
            os.kill(driver, signal.SIGKILL)
            signal.pause()
        assert number != 2
        return {"loss": float("nan") if number == 3 else sum(config.values())}

    space = {
        "x": tune.uniform(-1, 1),
        "n": tune.choice([0, tune.randint(0, 4)]),
        "h": hp.choice("h", [0, hp.loguniform("l", -1, 1), 2 ** hp.uniform("e", 0, 1)]),
    }
    search = globals()[sys.argv[3]](space, n_initial_points=4)
    tune.Tuner(
        train,
        tune_config=tune.TuneConfig("min", "loss", search, None, 12, 1, seed=5),
        run_config=tune.RunConfig(name, ".", resume=True, verbose=0),
    ).fit()
"""


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["HyperOptSearch", "Subclass"])
def test_a_killed_search_makes_the_configs_of_an_uninterrupted_one(tmp_path, kind):
    run_script(tmp_path, KILLED, "whole", -1, kind)
    run_script(tmp_path, KILLED, "killed", 7, kind, status=-signal.SIGKILL)
    run_script(tmp_path, KILLED, "killed", -1, kind)
    whole, killed = ([r.config for r in tune.load(tmp_path / n)] for n in ("whole", "killed"))
    assert killed == whole
    assert len({config["x"] for config in whole}) == 12


CONDITIONAL = {
    "ours": tune.choice([{"y": tune.uniform(0, 1)}, {"x": tune.uniform(-10, 10)}]),
    "native": hp.choice("m", [{"y": hp.uniform("y", 0, 1)}, {"x": hp.uniform("x", -10, 10)}]),
    "arithmetic": hp.pchoice("m", [(0.5, {"y": 1}), (0.5, {"x": 10 * hp.uniform("x", -1, 1)})]),
}


@pytest.mark.parametrize("kind", CONDITIONAL)
@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_it_finds_the_good_option_and_stays_away_from_nan(kind, mode, sign):
    def miss(config):
        return abs(config["model"].get("x", math.inf) - 3)

    def loss(config):
        return sign * miss(config) if "x" in config["model"] else math.nan

    late = []
    for seed in range(3):
        space = {"model": CONDITIONAL[kind]}
        late += drive(HyperOptSearch(space, "loss", mode, random_state_seed=seed), loss, 80)[40:]
    misses = [miss(config) for config in late if "x" in config["model"]]
    assert len(misses) > 0.7 * len(late)  # at random, it would be half
    assert statistics.median(misses) < 3.75  # at random, it would be 5


def test_a_held_trial_is_learned_as_one_that_has_ended():
    space = {"model": CONDITIONAL["ours"]}
    held, ended = (HyperOptSearch(space, random_state_seed=0, **GOAL) for _ in range(2))
    for number, config in enumerate(drive(ended, lambda config: len(repr(config)), 25)):
        assert held.suggest(str(number)) == config
        held._hold(str(number), {"loss": len(repr(config))})


def test_every_config_of_any_space_is_learned(fit):
    space = {
        "opt": tune.choice([{"lr": tune.loguniform(1e-4, 1)}, {"beta": tune.randn()}, None]),
        "sizes": [tune.randint(1, 4), tune.qlograndint(8, 64, 8), hp.randint("r", 5, 8)],
        "net": {
            "depth": scope.int(hp.quniform("depth", 1, 8, 3)),
            "width": scope.int(hp.loguniform("width", -1, 3)),
            "odd": hp.qloguniform("odd", -2, 1, 1) + hp.qlognormal("more", 0, 1, 1),
            "shape": hp.choice("shape", [[1, 2], [hp.uniformint("u", 1, 3)], None]),
        },
        "x": hp.normal("x", 0, 1),
        "g": tune.grid_search(["a", "b"]),
        "total": tune.sample_from(lambda config: sum(config["sizes"])),
    }
    searcher = HyperOptSearch(n_initial_points=3, random_state_seed=1)
    configs = [r.config for r in fit(square, space, search_alg=searcher, num_samples=6, **GOAL)]
    assert Counter(config["g"] for config in configs) == {"a": 6, "b": 6}
    for config, trial in zip(configs, searcher._model._trials.values(), strict=True):
        assert config["total"] == sum(config["sizes"]) and config["sizes"][2] in (5, 6, 7)
        assert type(config["net"]["depth"]) is int
        assert {"r", "depth", "width", "odd", "more", "shape", "x"} <= trial.draws.keys()


def test_points_come_first_whole_or_in_part_and_by_key_or_label(caplog):
    space = {
        "act": hp.choice("act", ["relu", {"slope": hp.uniform("slope", 0, 1)}]),
        "net": {"x": hp.uniform("label", 0, 9)},
    }
    points = [{"act": {"slope": 0.5}, "net": {"x": 1}}, {"act": "relu"}, {"label": 2}]
    searcher = HyperOptSearch(space, points_to_evaluate=points, **GOAL)
    first, second, third = drive(searcher, lambda config: 0, 3)
    assert (first, second["act"], third["net"]) == (points[0], "relu", {"x": 2})
    assert searcher._model._trials["0"].draws == {"act": 1, "slope": 0.5, "label": 1}
    assert not caplog.messages


@pytest.mark.parametrize("make", [tune.uniform, lambda *ends: hp.uniform("x", *ends)])
def test_a_warm_start_steers_the_first_trials(fit, make, caplog):
    grid = {"x": tune.grid_search([0.3, 0.31, 4, 6, 7, 8, 9, 10, 99])}
    earlier = fit(square, grid, name="earlier", **GOAL)
    searcher = HyperOptSearch({"x": make(0, 10)}, n_initial_points=8, random_state_seed=0)
    (x,) = xs(fit(square, search_alg=searcher, warm_start=earlier, **GOAL))
    assert x < 3.5
    assert "learns from 8 of 9" in caplog.text


def test_seeds_decide_the_configs_by_name_and_in_wrappers(fit):
    def run(search, **settings):
        return xs(fit(square, {"x": tune.uniform(0, 1)}, search_alg=search, **settings, **GOAL))

    seeded = ConcurrencyLimiter(HyperOptSearch(random_state_seed=1), 1)
    assert run("hyperopt", seed=1) == run(seeded) != run("hyperopt", seed=2)
    assert run(Repeater(HyperOptSearch(), 2), seed=1, num_samples=2) == run(seeded) * 2


def test_a_resume_with_an_edited_space_names_what_changed(fit, caplog):
    for samples, low, epochs in [(1, 0, 5), (2, 2, 9)]:
        searcher = HyperOptSearch({"x": hp.uniform("x", low, low + 1), "epochs": epochs})
        results = fit(square, search_alg=searcher, num_samples=samples, resume=True, **GOAL)
    assert [int(x) for x in xs(results)] == [0, 2]
    assert "'epochs'" in caplog.text and "1 outside the search space" in caplog.text


def test_a_restored_searcher_teaches_a_new_run(fit, tmp_path):
    space = {"x": hp.uniform("x", 0, 1)}
    saved = HyperOptSearch(space, **GOAL)
    drive(saved, lambda config: config["x"], 3)
    saved.save(tmp_path / "searcher.pkl")
    restored = HyperOptSearch(space, **GOAL)
    restored.restore(tmp_path / "searcher.pkl")
    fit(square, search_alg=restored)
    assert len(restored._model._learned) == 3


def test_what_hyperopt_cannot_do_is_refused_at_once(make_tuner, monkeypatch):
    space = {"x": hp.uniform("x", 0, 1)}
    with pytest.raises(ValueError, match="one of them"):
        make_tuner(square, space, search_alg=HyperOptSearch(space), **GOAL)
    with pytest.raises(ValueError, match="label 'x'"):
        make_tuner(square, space | {"y": hp.uniform("x", 0, 2)}, search_alg="hyperopt", **GOAL)
    with pytest.raises(ValueError, match="needs a goal"):
        make_tuner(square, space, search_alg="hyperopt")
    with pytest.raises(ValueError, match="one metric"):
        make_tuner(square, space, search_alg=HyperOptSearch(None, ["a", "b"], ["min", "max"]))
    with pytest.raises(ValueError, match="gamma"):
        HyperOptSearch(gamma=0)
    monkeypatch.setitem(sys.modules, "hyperopt", None)
    with pytest.raises(ImportError, match=r"\[hyperopt\]"):
        HyperOptSearch()
