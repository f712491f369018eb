import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from support import history, run_script

import steadytune as tune


def echo(config):
    return {"loss": config.get("x", 0)}


@pytest.mark.parametrize(
    "search",
    [
        "{name: tune.grid_search(list(range(10))) for name in 'abcdefghi'}, 1",
        "{'x': tune.uniform(0, 1)}, -1",
    ],
    ids=["huge grid", "no limit"],
)
def test_an_endless_search_starts_at_once_in_flat_memory(tmp_path, search):
    output = run_script(
        tmp_path,
        f"""
        import json, tracemalloc
        import steadytune as tune

        class Watch(tune.Callback):
            def on_trial_start(self, trials, trial, **info):
                if trial is trials[0]:
                    self.at_first = len(trials), tracemalloc.get_traced_memory()[1]

        class HundredTrials(tune.Stopper):
            results = 0

            def __call__(self, trial_id, result):
                self.results += 1
                return False

            def stop_all(self):
                return self.results >= 100

        Tuner = tune.Tuner  # Its imports are not to be measured.
        watch = Watch()
        space, samples = {search}
        tracemalloc.start()
        results = Tuner(
            lambda config: 0,
            param_space=space,
            tune_config=tune.TuneConfig(num_samples=samples),
            run_config=tune.RunConfig(
                storage_path=".", verbose=0, callbacks=[watch], stop=HundredTrials()
            ),
        ).fit()
        peak = tracemalloc.get_traced_memory()[1]
        print(json.dumps([*watch.at_first, peak, len(results), results.num_terminated]))
        """,
    )
    made_first, peak_first, peak, made, ended = json.loads(output)
    assert made_first == 1
    assert made >= 100
    assert ended >= made - 2
    assert peak_first < 5_000_000
    assert peak < 6_000_000 + 10_000 * made


def test_a_seed_fixes_the_configs_and_numpys_global_seed_stands_in(fit):
    def draws(**settings):
        results = fit(echo, {"x": tune.uniform(0, 1)}, num_samples=3, **settings)
        return [result.config["x"] for result in results]

    assert draws(seed=1) == draws(seed=1, max_concurrent_trials=1) != draws(seed=2)
    np.random.seed(0)
    first = draws()
    second = draws()
    np.random.seed(0)
    assert first == draws() != second


def test_max_concurrent_trials_is_kept(fit):
    running = []

    class Count(tune.Callback):
        def on_trial_start(self, trials, **info):
            running.append(sum(not trial.is_finished() for trial in trials))

    backend = tune.LocalBackend(num_cpus=8)
    fit(echo, num_samples=9, max_concurrent_trials=3, callbacks=[Count()], backend=backend)
    assert (len(running), max(running)) == (9, 3)


def test_a_used_name_starts_a_new_run_and_leaves_the_old_one_whole(fit, tmp_path, caplog):
    fit(echo, {"x": 1})
    fit(echo, {"x": 2})
    assert not caplog.messages
    assert history(tune.load(tmp_path / "exp")[0], "loss") == [2]
    (old,) = tune.load(tmp_path / "exp", run=1)
    assert json.loads(Path(old.path, "result.json").read_text())["loss"] == 1


def test_a_new_run_beside_an_unfinished_one_says_how_to_resume(fit, caplog):
    fit(echo, num_samples=-1, time_budget_s=0.2)
    fit(echo)
    (warning,) = caplog.messages
    assert "Run 1" in warning and "resume=True" in warning and "run=1" in warning


def test_configs_keep_their_types_in_the_trial_and_the_results(fit, tmp_path):
    def train(config):
        return {"seen": repr(config)}

    space = {"shape": (1, 2), "by": {1: np.float32(0.5)}, "kind": tune.choice([itertools.chain])}
    (result,) = fit(train, space)
    assert result.config == {**space, "kind": itertools.chain}
    assert result.metrics["seen"] == repr(result.config)
    assert repr(tune.load(tmp_path / "exp")[0].config["kind"]) == "itertools.chain"


def test_creators_name_trials_and_no_two_share_a_folder(fit):
    settings = {
        "num_samples": 2,
        "trial_name_creator": lambda trial: f"x is {trial.config['x']}",
        "trial_dirname_creator": lambda trial: "runs",
    }
    results = [
        *fit(lambda config: {"name": tune.get_context().get_trial_name()}, {"x": 1}, **settings)
    ]
    results += fit(echo, {"x": 1}, **settings)
    assert results[0].metrics["name"] == "x is 1"
    folders = {Path(result.path).name for result in results}
    assert len(folders) == 4 and all(name.startswith("runs_") for name in folders)


def test_a_dirname_with_a_separator_is_refused(fit, tmp_path):
    with pytest.raises(tune.TuneError, match="no path separator"):
        fit(echo, trial_dirname_creator=lambda trial: "../out")
    assert not (tmp_path / "out").exists()


def test_a_result_without_the_metric_is_kept_and_warned_about_once(fit, caplog):
    def train(config):
        tune.report({"warming_up": True})
        tune.report({"loss": 1})

    results = fit(train, metric="loss", mode="min", num_samples=3)
    assert [history(result) for result in results] == [[1, 2]] * 3
    assert len(caplog.messages) == 1


def test_a_mode_alone_ranks_returned_numbers_and_zero_counts(fit):
    results = fit(lambda config: config["x"], {"x": tune.grid_search([2, 0, 1])}, mode="min")
    assert results.get_best_result().metrics["_metric"] == 0


def test_the_default_folder_is_in_the_home_and_verbose_0_is_silent(tmp_path):
    source = """
        import steadytune as tune
        tune.Tuner(lambda config: print("hello"), run_config=tune.RunConfig(verbose=0)).fit()
    """
    assert run_script(tmp_path, source, env={"HOME": str(tmp_path)}) == ""
    (log,) = tmp_path.glob("steadytune_results/lambda_20*/lambda_*/output.log")
    assert log.read_text() == "hello\n"


def test_a_search_imports_nothing_heavy(tmp_path):
    source = """
        import sys, steadytune as tune
        config = tune.RunConfig(storage_path=".", verbose=0)
        tune.Tuner(lambda config: 1, param_space={"x": tune.uniform(0, 1)}, run_config=config).fit()
        print({"numpy", "pandas", "rich", "ray", "optuna", "obstore"} & set(sys.modules))
    """
    assert run_script(tmp_path, source) == "set()\n"


def test_the_advice_on_retrying_gives_a_name_with_a_slash_whole(fit, capsys):
    fit(lambda config: 1 / 0, name="team/digits", verbose=1)
    assert "RunConfig(name='team/digits', resume=" in capsys.readouterr().out
