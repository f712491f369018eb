"""`patch_ray` cannot be undone, so each test is a script. Most hide the installed Ray."""

import os
import signal
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest
from clusters import Cluster
from support import run_script

import steadytune as tune

PRELUDE = """
import os, sys
import steadytune

def fails(kind, text, use):
    try:
        use()
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error with {text!r}")

def search(trainable, space=None, **options):
    settings = steadytune.RunConfig("exp", os.getcwd(), verbose=0)
    results = steadytune.Tuner(trainable, param_space=space, run_config=settings, **options).fit()
    assert not results.errors, results.errors
    return results
"""


@pytest.fixture(scope="session")
def python_without_ray(tmp_path_factory):
    """A Python with all the packages of this one, but for Ray."""
    folder = tmp_path_factory.mktemp("without_ray")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for entry in Path(sysconfig.get_paths()["purelib"]).iterdir():
        if entry.name != "ray" and not entry.name.startswith("ray-"):
            (packages / entry.name).symlink_to(entry)
    return str(folder / "bin" / "python")


@pytest.fixture
def no_ray(python_without_ray, monkeypatch):
    monkeypatch.setattr(sys, "executable", python_without_ray)


@pytest.fixture(params=["with Ray", "without Ray"])
def any_python(request):
    if request.param == "without Ray":
        request.getfixturevalue("no_ray")


@pytest.fixture
def run(tmp_path):
    def run(source, *args, is_patched=True, **options):
        patch = "steadytune.patch_ray()\n" if is_patched else ""
        return run_script(tmp_path, PRELUDE + patch + textwrap.dedent(source), *args, **options)

    return run


def test_a_command_with_a_pythonpath_of_its_own_is_patched(run, any_python):
    run("""
        program = "import os, ray.tune; ray.tune.report({'path': os.environ['PYTHONPATH']})"
        command = steadytune.Command([sys.executable, "-c", program], env={"PYTHONPATH": "mine"})
        assert search(command)[0].metrics["path"].split(os.pathsep)[-1] == "mine"
    """)


def test_a_trial_saves_with_rays_cloudpickle(run, any_python):
    run("""
        import ray.cloudpickle as pickle

        def train(config):
            with open("state", "wb") as file:
                pickle.dump(lambda: 7, file)
            with open("state", "rb") as file:
                return {"loaded": pickle.load(file)()}

        assert search(train)[0].metrics["loaded"] == 7
    """)


def test_rays_paths_lead_to_steadytunes_own_objects(run, any_python):
    run("""
        import importlib.metadata, importlib.util
        assert importlib.util.find_spec("ray.tune")
        import ray
        from ray import air, train, tune
        steadytune.patch_ray()
        assert sys.modules["ray"] is ray and ray.tune is tune
        assert importlib.metadata.version("ray") == ray.__version__ > "2"

        from ray.air import session
        from ray.air.config import CheckpointConfig
        from ray.air.constants import TRAINING_ITERATION
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.exceptions import RayTaskError
        from ray.tune import *
        from ray.tune.error import TuneError
        from ray.tune.execution.placement_groups import PlacementGroupFactory
        from ray.tune.registry import register_trainable
        from ray.tune.search.concurrency_limiter import ConcurrencyLimiter
        from ray.tune.stopper.noop import NoopStopper
        from ray.tune.trainable.trainable import Trainable
        from ray.tune.tune_config import TuneConfig
        from ray.tune.utils.util import flatten_dict

        for each in (CheckpointConfig, TuneError, PlacementGroupFactory, register_trainable,
                     Trainable, TuneConfig, Tuner, air.RunConfig, air.Result, train.Checkpoint,
                     train.report, train.get_checkpoint, session.report):
            assert each is getattr(steadytune, each.__name__)
        assert NoopStopper is steadytune.stopper.NoopStopper
        assert ConcurrencyLimiter is steadytune.search.ConcurrencyLimiter
        assert flatten_dict is steadytune.utils.flatten_dict
        assert RayTaskError is steadytune.TrialError
        assert MLflowLoggerCallback.__module__ == "steadytune.integration.mlflow"
        assert TRAINING_ITERATION == "training_iteration"
        assert isinstance(tune.uniform(0, 1), tune.search.sample.Float)
        assert "ray._raylet" not in sys.modules
    """)


def test_a_module_that_steadytune_gains_is_found_under_rays_path(run, tmp_path):
    (tmp_path / "novel.py").write_text("class Novel: pass")
    run("""
        steadytune.schedulers.__path__.append(os.getcwd())
        from ray.tune.schedulers.novel import Novel
        assert Novel().__module__ == "steadytune.schedulers.novel"
    """)


def test_a_name_that_is_not_offered_fails_only_when_it_is_used(run, no_ray):
    run("""
        import abc, inspect, pickle, typing
        import ray
        from ray import serve, tune
        from ray.exceptions import GetTimeoutError
        from ray.train.torch import TorchTrainer
        from ray.tune import Tunner, run_experiments
        from ray.tune.search import SearchGenerator
        from ray.tune.search.ax import AxSearch
        from ray.tune.utils.util import deep_update

        def annotated(data: ray.data.Dataset | None, search: typing.Optional[AxSearch]): pass
        class Mine(AxSearch, abc.ABC): pass
        @ray.remote(num_cpus=1)
        def task(): pass

        assert not isinstance(1, (AxSearch, SearchGenerator))
        assert issubclass(GetTimeoutError, Exception)
        for each in (AxSearch, Mine, Tunner, tune):
            assert pickle.loads(pickle.dumps(each)) is each
        for use, advice in [
            (AxSearch, "Use OptunaSearch"), (Mine, "Use OptunaSearch"), (Tunner, "'Tuner'"),
            (run_experiments, "Use one Tuner"), (tune.register_env, "Use with_parameters"),
            (TorchTrainer, "calls report itself"), (deep_update, "deep_update is not offered"),
            (task.remote, "ray.init(address=...)"), (ray.wait, "ray.init(address=...)"),
        ]:
            fails(tune.TuneError, advice, use)
        fails(AttributeError, "Use OptunaSearch", lambda: AxSearch.convert_search_space)
        fails(AttributeError, "ray.serve.run is not offered", lambda: serve.run)

        assert not hasattr(tune, "nonsense") and not hasattr(tune.schedulers, "Nonsense")
        before = set(sys.modules)
        for name in [name for name in before if name.split(".")[0] == "ray"]:
            assert inspect.ismodule(sys.modules[name])
            for probe in ("__file__", "__wrapped__", "_pytestfixturefunction", "pytest_plugins"):
                assert not hasattr(sys.modules[name], probe)
        assert set(sys.modules) == before
    """)


def test_init_sets_what_trials_may_use_and_refuses_what_needs_a_cluster(run, no_ray):
    run("""
        import ray
        fails(TypeError, "num_cpus", lambda: ray.init(num_cpu=1))
        fails(ValueError, "num_cpus", lambda: ray.init(num_cpus=-1))
        fails(ValueError, "rerun", lambda: ray.init(local_mode=True))
        fails(ValueError, "'pip'", lambda: ray.init(runtime_env={"pip": ["x"]}))
        fails(ValueError, "'gone'", lambda: ray.init(runtime_env={"working_dir": "gone"}))
        fails(ImportError, "pip install ray", lambda: ray.init("auto"))
        assert not ray.is_initialized()

        def train(config):
            cpus = ray.cluster_resources()["CPU"]
            return {"seen": [cpus, ray.get_gpu_ids(), os.environ["COLOUR"], ray.is_initialized()]}

        large = ray.tune.with_resources(train, {"cpu": 7, "gpu": 1, "licence": 1})
        environment = {"env_vars": {"COLOUR": "red"}}
        with ray.init(num_cpus=7, num_gpus=1, resources={"licence": 1}, runtime_env=environment,
                      include_dashboard=False):
            fails(RuntimeError, "twice", ray.init)
            ray.init(num_cpus=1, ignore_reinit_error=True)
            assert ray.available_resources()["GPU"] == 1
            assert search(large)[0].metrics["seen"] == [7, [0], "red", True]
        fails(ValueError, "needs 7 CPU", lambda: search(large))
    """)


def test_put_keeps_the_value_as_it_was(run):
    run("""
        import numpy, ray
        value = {"rows": numpy.zeros(3)}
        reference = ray.put(value)
        value["rows"] += 1
        ray.get(reference).clear()
        (got,) = ray.get([reference])
        assert isinstance(reference, ray.ObjectRef) and got["rows"].tolist() == [0, 0, 0]
        fails(ValueError, "what ray.put returned", lambda: ray.get(value))
    """)


@pytest.mark.parametrize(
    ("method", "any_python"),
    [("fork", "with Ray"), ("spawn", "without Ray")],
    indirect=["any_python"],
)
def test_the_patch_holds_in_trials_and_in_the_processes_they_start(
    run, tmp_path, any_python, method
):
    # The folder's name makes it a library, which the template imports before it forks.
    packages = tmp_path / "site-packages"
    packages.mkdir()
    (packages / "sitecustomize.py").write_text("import sys; sys.is_customized = True")
    (packages / "library.py").write_text(
        textwrap.dedent("""
            import sys
            from ray import tune

            def report(value):
                assert sys.is_customized and "ray._raylet" not in sys.modules
                tune.report({"value": value})
        """)
    )
    source = """
        import multiprocessing, subprocess
        import library, ray
        from ray.air import session

        shared = ray.put(1)

        def train(config, given):
            library.report(sum(ray.get([shared, given, config["data"]])))
            child = multiprocessing.get_context("spawn").Process(target=library.report, args=[8])
            child.start()
            child.join()
            subprocess.run([sys.executable, "-c", "import library; library.report(9)"])
            session.report({"value": 10, "id": session.get_trial_id()})

        (result,) = search(
            ray.tune.with_parameters(train, given=ray.put(2)),
            {"data": ray.put(4)},
            backend=steadytune.LocalBackend(start_method=sys.argv[1]),
        )
        assert result.metrics_dataframe["value"].tolist() == [7, 8, 9, 10]
        assert result.metrics["id"] == result.trial_id
        assert ray.get(result.config["data"]) == 4
    """
    run(source, method, env={"PYTHONPATH": str(packages)})


@pytest.mark.parametrize("is_patched", [True, False])
def test_an_experiment_restores_with_or_without_the_patch(run, tmp_path, no_ray, is_patched):
    run("""
        import ray
        from ray import tune
        space = {
            "x": tune.sample_from(lambda: ray.tune.choice([3]).sample() + tune.randint(1, 2).lower),
            "data": ray.put([5]),
        }

        def train(config):
            raise ValueError

        tune.run(train, config=space, name="exp", storage_path=os.getcwd(),
                 num_samples=2, max_concurrent_trials=1, fail_fast=True, verbose=0,
                 raise_on_failed_trial=False)
    """)
    source = """
        def train(config):
            return {"y": config["x"] + config["data"].value()[0]}

        steadytune.Tuner.restore("exp", train, resume_errored=True).fit()
    """
    run(source, is_patched=is_patched)
    assert [result.metrics["y"] for result in tune.load(tmp_path / "exp")] == [9, 9]


@pytest.mark.heavy
def test_the_patch_may_follow_an_import_of_ray(run):
    source = """
        import ray
        steadytune.patch_ray()
        ray.init(num_cpus=3)
        results = search(lambda config: ray.train.report({"x": ray.get(config["x"])}),
                         {"x": ray.put(2)})
        assert results[0].metrics["x"] == 2
        assert ray.tune.Tuner is steadytune.Tuner
        assert not ray._private.worker.global_worker.connected
    """
    run(source, is_patched=False)


@pytest.mark.heavy
def test_the_patch_is_refused_after_an_import_of_ray_tune(run):
    source = """
        import ray.tune
        fails(steadytune.TuneError, "before the other imports", steadytune.patch_ray)
        assert ray.tune.Tuner is not steadytune.Tuner
    """
    run(source, is_patched=False)


@pytest.mark.heavy
def test_a_cluster_that_is_asked_for_runs_patched_trials(run):
    source = """
        import ray
        from ray import get, tune

        @ray.remote(num_cpus=0)
        def double(x):
            return 2 * x

        early = ray.put(3)
        address = sys.argv[1]

        def train(config):
            from ray.train import report
            node = ray.get_runtime_context().get_node_id()
            is_ours = report is steadytune.report
            tune.report({"x": get(double.remote(get(config["x"]))), "node": node, "ours": is_ours})

        options = {"backend": steadytune.RayBackend(address)} if sys.argv[2] == "backend" else {}
        if not options:
            ray.init(address=address)
        (result,) = search(train, {"x": early}, **options)
        print("found", result.metrics["x"], result.metrics["node"], result.metrics["ours"])
        assert ray.get(early) == 3 and ray.is_initialized() == (not options)
    """
    with Cluster() as cluster:
        node = cluster.add_node()
        for way in ("init", "backend"):
            output = run(source, cluster.address, way, env=cluster.environment(with_address=False))
            assert f"found 6 {node.id} True" in output


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        ("sys.exit(3)", 3),
        ("sys.exit('why')", 1),
        ("(lambda: 1 / 0)()", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("def (", 1),
    ],
)
def test_as_ray_runs_a_script_as_python_does(tmp_path, ending, status):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "job.py").write_text(
        "import atexit, sys\n"
        "print(__name__, __file__, __spec__, sys.argv, sys.path, sorted(globals()))\n"
        f"atexit.register(lambda: print(sys.modules['__main__'].sys is sys))\n{ending}\n"
    )
    arguments = os.path.join("code", "job.py"), "--help", "two words"
    plain = python(tmp_path, *arguments)
    assert plain[0] == status
    assert python(tmp_path, "-m", "steadytune.as_ray", *arguments) == plain


@pytest.mark.parametrize(("arguments", "text"), [((), "usage:"), (("gone.py",), "gone.py")])
def test_as_ray_without_a_script_says_so_shortly(tmp_path, arguments, text):
    status, _, errors = python(tmp_path, "-m", "steadytune.as_ray", *arguments)
    assert status == 2
    assert text in errors
    assert "Traceback" not in errors


def test_as_ray_carries_the_scripts_state_to_its_trials_and_children(tmp_path, no_ray):
    (tmp_path / "settings.py").write_text("SCALE = 1")
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
            import multiprocessing, random
            import settings
            from ray import tune

            def train(config):
                return {"x": settings.SCALE * random.random()}

            if __name__ == "__main__":
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    assert pool.apply_async(train, [{}]).get(60)["x"] < 1
                settings.SCALE = 10
                random.seed(5)
                analysis = tune.run(train, storage_path=".", verbose=0)
                assert analysis.trials[0].last_result["x"] == 10 * random.Random(5).random()
        """)
    )
    status, _, errors = python(tmp_path, "-m", "steadytune.as_ray", "job.py")
    assert status == 0, errors
