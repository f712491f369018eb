"""Code that was written for Ray Tune, run unchanged by `python -m steadytune.as_ray`."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import servers

import steadytune as tune

pytestmark = pytest.mark.heavy


@pytest.fixture
def as_ray(tmp_path):
    """Runs a script in a home of its own, and returns the results of each of its experiments."""

    def run(script, *arguments):
        environment = {
            name: value
            for name, value in os.environ.items()
            if not servers.is_outside_setting(name) and not name.startswith("MLFLOW_")
        }
        environment |= {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
        environment |= {"HF_HUB_OFFLINE": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
        command = [sys.executable, "-m", "steadytune.as_ray", script, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        experiments = [tune.load(path) for path in sorted(tmp_path.glob("steadytune_results/*"))]
        assert experiments
        for results in experiments:
            assert {result.status for result in results} == {"TERMINATED"}, results.errors
            assert all(result.metrics["training_iteration"] for result in results)
        return experiments

    return run


def example(name):
    return Path(importlib.util.find_spec("ray").origin).parent / "tune" / "examples" / f"{name}.py"


def script(folder, source):
    (folder / "job.py").write_text(textwrap.dedent(source))
    return "job.py"


@pytest.mark.parametrize(
    "name",
    [
        "async_hyperband_example",
        "bohb_example",
        "custom_checkpointing_with_callback",
        "custom_func_checkpointing",
        "hyperband_example",
        "hyperband_function_example",
        "hyperopt_conditional_search_space_example",
        "logging_example",
        "optuna_define_by_run_example",
        "optuna_example",
        "optuna_multiobjective_example",
        "pb2_example",
        "pbt_example",
        "pbt_function",
        "tune_basic_example",
    ],
)
def test_an_example_of_rays_runs(as_ray, name):
    as_ray(example(name), "--smoke-test")


@pytest.mark.parametrize("name", ["lightgbm_example", "xgboost_example"])
def test_an_example_of_rays_for_a_booster_saves_its_models(as_ray, name):
    (results,) = as_ray(example(name))
    assert results.get_best_result().checkpoint


def test_rays_example_of_changing_resources_runs(as_ray, tmp_path):
    source = example("xgboost_dynamic_resources_example").read_text()
    # It grows 2,000 trees a round on 8 CPUs, which takes minutes on a small machine.
    smaller = source.replace('"num_parallel_tree": 2000', '"num_parallel_tree": 2')
    assert smaller != source
    (results,) = as_ray(script(tmp_path, smaller))
    assert results.get_best_result().checkpoint
    assert max(trial.resources.total["CPU"] for trial in results._view.state.listed()) > 1


@pytest.mark.skipif(not importlib.util.find_spec("torchvision"), reason="needs torchvision")
def test_rays_example_for_pytorch_saves_its_model(as_ray):
    (results,) = as_ray(example("cifar10_pytorch"), "--smoke-test")
    assert results.get_best_result().checkpoint


def test_rays_example_for_mlflow_logs_both_ways(as_ray, tmp_path, monkeypatch):
    as_ray(example("mlflow_example"), "--smoke-test")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    client = MlflowClient(str(tmp_path / "mlruns"))
    for name in ("example", "mixin_example"):
        runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
        assert [run.info.status for run in runs] == ["FINISHED"] * 5
        assert all("mean_loss" in run.data.metrics and "width" in run.data.params for run in runs)


def test_setup_mlflow_gives_a_retried_trial_its_run_again(as_ray, tmp_path):
    source = """
        import os
        import mlflow
        from ray import tune
        from ray.air.integrations.mlflow import setup_mlflow

        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        uri = os.path.abspath("mlruns")

        def train(config):
            setup_mlflow(config, uri, experiment_name="new", create_experiment_if_not_exists=True)
            is_retry = os.path.exists("tried")
            mlflow.log_metric("second" if is_retry else "first", 1)
            open("tried", "w").close()
            return {"loss": 1 / is_retry}

        tune.run(train, config={"a": {"b": 1}}, max_failures=1)
        mlflow.set_tracking_uri(uri)
        (run,) = mlflow.search_runs(experiment_names=["new"], output_format="list")
        assert (run.data.params, set(run.data.metrics)) == ({"a/b": "1"}, {"first", "second"})
    """
    as_ray(script(tmp_path, source))


def test_a_trainers_hyperparameter_search_runs_also_with_checkpoints(as_ray, tmp_path):
    source = """
        import torch
        from ray import tune
        from ray.tune.schedulers import PopulationBasedTraining
        from transformers import BertConfig, BertForSequenceClassification
        from transformers import Trainer, TrainingArguments

        config = BertConfig(vocab_size=8, hidden_size=8, num_hidden_layers=1,
                            num_attention_heads=1, intermediate_size=8)
        rows = [{"input_ids": torch.tensor([1, 2 + n % 2]), "labels": n % 2} for n in range(8)]

        def search(name, settings, **options):
            arguments = TrainingArguments(
                "out", max_steps=6, report_to="none", use_cpu=True, disable_tqdm=True, **settings
            )
            trainer = Trainer(
                model_init=lambda: BertForSequenceClassification(config),
                args=arguments, train_dataset=rows, eval_dataset=rows,
            )
            space = {"learning_rate": tune.grid_search([1e-6, 3e-2])}
            return trainer.hyperparameter_search(
                lambda _: space, n_trials=1, backend="ray", name=name, **options
            )

        best = search("plain", {"save_strategy": "no"})
        assert best.objective == min(t.last_result["eval_loss"] for t in best.run_summary.trials)
        pbt = PopulationBasedTraining(
            "training_iteration", "objective", "min", perturbation_interval=1, synch=True,
            hyperparam_mutations={"learning_rate": tune.loguniform(1e-6, 1e-1)},
        )
        search("with_pbt", {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2},
               scheduler=pbt)
    """
    plain, with_pbt = as_ray(script(tmp_path, source))
    assert len(plain) == 2
    assert any(result.lineage for result in with_pbt)
    for result in with_pbt:
        # A trial that started over after a clone would take more steps to get there.
        assert result.metrics["training_iteration"] == 3
        assert Path(result.checkpoint.path, "checkpoint-6", "trainer_state.json").exists()


def test_an_auto_model_of_neuralforecast_fits_and_predicts(as_ray, tmp_path):
    source = """
        import pandas as pd
        from neuralforecast import NeuralForecast
        from neuralforecast.auto import AutoMLP
        from ray import tune

        space = {
            "input_size": tune.choice([4, 8]), "hidden_size": tune.randint(4, 9),
            "learning_rate": tune.loguniform(1e-3, 1e-1), "max_steps": 2, "val_check_steps": 1,
        }
        series = pd.DataFrame({"unique_id": 1, "ds": range(40), "y": [1.0, 2.0] * 20})
        models = [
            AutoMLP(h=2, config=space, num_samples=2),
            AutoMLP(h=2, config=AutoMLP._ray_config_to_optuna(space), num_samples=1,
                    backend="optuna", search_alg=None, alias="by_optuna"),
        ]
        forecast = NeuralForecast(models, freq=1)
        forecast.fit(series)
        assert forecast.predict()[["AutoMLP", "by_optuna"]].notna().all(axis=None)
        assert set(forecast.models[1].results.best_params) == set(list(space)[:3])
        forecast.save("saved")
        assert len(NeuralForecast.load("saved").predict()) == 2
    """
    (results,) = as_ray(script(tmp_path, source))
    assert [result.metrics["loss"] > 0 for result in results] == [True, True]
