import pickle
import signal
import traceback

import optuna
import pytest
from search.searchers import square, states, xs
from support import run_script

import steadytune as tune
from steadytune.errors import TuneError
from steadytune.search import ConcurrencyLimiter
from steadytune.search.optuna import OptunaSearch

GOAL = {"metric": "loss", "mode": "min"}
SPACE = {"x": tune.uniform(0, 1)}


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/study.db"


def stored(storage, name="optuna"):
    return optuna.load_study(study_name=name, storage=storage).trials


KILLED = """
    import os, signal, sys
    import optuna
    import steadytune as tune
    from steadytune.search.optuna import OptunaSearch

    kill_at, driver = int(sys.argv[1]), os.getpid()

    class Subclass(OptunaSearch):
        def suggest(self, trial_id):
            return super().suggest(trial_id)

    def train(config):
        trial_id = tune.get_context().get_trial_id()
        tune.report({"loss": 2.0})
        if int(trial_id[-5:]) == kill_at:
            study = optuna.load_study(study_name="mine", storage=URL)
            while not any(each.user_attrs["trial_id"] == trial_id for each in study.trials):
                pass
            os.kill(driver, signal.SIGKILL)
            signal.pause()
        tune.report({"loss": config["x"]})

    URL = f"sqlite:///{os.getcwd()}/study.db"
    search = globals()[sys.argv[2]](storage="sqlite:///study.db", study_name="mine")
    tune.Tuner(
        train,
        param_space={"x": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig("min", "loss", search, num_samples=7),
        run_config=tune.RunConfig("exp", ".", resume=True, verbose=0),
    ).fit()
    assert len(search._ot_study.trials) == 7
"""


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["OptunaSearch", "Subclass"])
def test_the_study_follows_a_run_that_is_killed_and_resumed(tmp_path, url, kind):
    run_script(tmp_path, KILLED, 3, kind, status=-signal.SIGKILL)
    assert "RUNNING" in [trial.state.name for trial in stored(url, "mine")]
    run_script(tmp_path, KILLED, -1, kind)
    shown = [(t.user_attrs["trial_id"], t.params, t.value) for t in stored(url, "mine")]
    results = tune.load(tmp_path / "exp")
    assert shown == [(result.trial_id, result.config, result.config["x"]) for result in results]
    assert all(trial.intermediate_values[1] == 2 for trial in stored(url, "mine"))


def test_the_trials_of_a_study_are_learned_once(fit, url):
    study = optuna.create_study(storage=url, study_name="optuna")
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=2)
    study.ask()
    for name, samples, learned in [("a", 1, 2), ("a", 2, 2), ("b", 1, 4)]:
        search = OptunaSearch(storage=url)
        fit(square, SPACE, search_alg=search, name=name, num_samples=samples, resume=True, **GOAL)
        assert states(search) == ["COMPLETE"] * (learned + samples)
    assert len(stored(url)) == 6


def test_a_storage_object_shows_values_and_not_quantiles_or_indices(fit):
    storage = optuna.storages.InMemoryStorage()
    space = {"x": tune.randn(50, 1), "net": {"sizes": tune.choice([[8, 8]])}, "token": "constant"}
    search = ConcurrencyLimiter(OptunaSearch(storage=storage), 1)
    (x,) = xs(fit(square, space, search_alg=search, **GOAL))
    (trial,) = stored(storage)
    assert trial.params == {"x": x, "net/sizes": "0: [8, 8]"}
    assert trial.user_attrs["config"] == {"x": x, "net/sizes": [8, 8]}


def test_a_storage_added_at_a_resume_gets_the_trials_of_a_changed_space(fit, url, caplog):
    settings = {"resume": True, **GOAL}
    fit(square, {"x": tune.choice([1, 2])}, search_alg=OptunaSearch(), **settings)
    for samples, options in [(2, [1, 2]), (3, [3, 4])]:
        space = {"x": tune.choice(options)}
        search = OptunaSearch(storage=url)
        results = fit(square, space, search_alg=search, num_samples=samples, **settings)
    assert [trial.user_attrs["config"]["x"] for trial in stored(url)] == xs(results)
    assert "another kind of range for 'x'" in caplog.text


def test_a_storage_that_fails_for_a_while_catches_up(caplog):
    class Flaky(optuna.storages.InMemoryStorage):
        is_down = False

        def create_new_trial(self, *args):
            number = super().create_new_trial(*args)
            if self.is_down:
                raise OSError("the reply was lost")
            return number

    storage = Flaky()
    search = OptunaSearch(SPACE, storage=storage, **GOAL)
    for number in range(4):
        storage.is_down = number in (1, 2)
        search.suggest(str(number))
        search.on_trial_complete(str(number), {"loss": number}, error=number == 3)
    assert [trial.value for trial in stored(storage)] == [0, 1, 2, None]
    assert stored(storage)[3].state.name == "FAIL"
    assert "the reply was lost" in caplog.text


def test_a_study_with_another_direction_is_refused(fit, url):
    optuna.create_study(storage=url, study_name="optuna", direction="maximize")
    with pytest.raises(TuneError, match="another study_name"):
        fit(square, SPACE, search_alg=OptunaSearch(storage=url), **GOAL)


@pytest.mark.parametrize("form", ["nodriver://me:{}@/db", "nodriver:///db?password={}"])
def test_credentials_are_neither_stored_nor_shown(fit, tmp_path, caplog, form):
    secret = "hunter" + "2"
    search = OptunaSearch(storage=form.format(secret))
    with pytest.raises(TuneError, match="cannot open its storage") as raised:
        fit(square, SPACE, search_alg=search, **GOAL)
    assert secret not in "".join(traceback.format_exception(raised.value))
    restored = pickle.loads(pickle.dumps(search))
    assert not fit(square, SPACE, search_alg=restored, name="restored", **GOAL).errors
    assert "was not stored" in caplog.text
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(secret.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize("wrap", [str, optuna.storages.RDBStorage])
def test_restore_keeps_a_storage_without_credentials(fit, tmp_path, url, wrap):
    def fails_once(config):
        if not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise ValueError("once")
        square(config)

    fit(fails_once, SPACE, search_alg=OptunaSearch(storage=wrap(url)), **GOAL)
    tune.Tuner.restore(str(tmp_path / "exp"), fails_once, resume_errored=True).fit()
    assert [trial.state.name for trial in stored(url)] == ["FAIL", "COMPLETE"]
