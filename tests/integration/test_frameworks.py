"""Each script's first trial is killed and resumed. It must end as one that was left alone."""

import importlib
import sys
from pathlib import Path

import pytest
from killing import kill_and_resume
from support import history, run_script

XGBOOST = """
import numpy as np
import xgboost as xgb
from steadytune.integration.xgboost import TuneReportCheckpointCallback as Report

X = np.random.default_rng(0).normal(size=(80, 3))
PARAMS = {"nthread": 1, "max_depth": 2}

class Kill(xgb.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if model.num_boosted_rounds() == 5:
            kill_driver(HERE, DRIVER)

def train(config):
    data, checkpoint = xgb.DMatrix(X, X[:, 0]), tune.get_checkpoint()
    if config["kind"] == "folds":
        xgb.cv(PARAMS, data, 2, callbacks=[Report("test-rmse")])
        return
    model = Report.get_model(checkpoint) if checkpoint else None
    left = 7 - (model.num_boosted_rounds() if model else 0)
    report = Report({"loss": "eval-rmse"}, frequency=3, results_postprocessing_fn=doubled)
    xgb.train(PARAMS, data, left, evals=[(data, "eval")], xgb_model=model,
              callbacks=[report, Kill()])

def doubled(metrics):
    return metrics | {"twice": 2 * metrics["loss"]}

results = search(train, {"kind": tune.grid_search(["killed", "calm", "folds"])})
saved = [[Report.get_model(c).num_boosted_rounds() for c, _ in r.best_checkpoints] for r in results]
Path("out.json").write_text(json.dumps(saved))
"""

LIGHTGBM = """
import lightgbm as lgb
import numpy as np
from steadytune.integration.lightgbm import TuneReportCheckpointCallback as Report

X = np.random.default_rng(0).normal(size=(80, 3))
PARAMS = {"num_threads": 1, "min_data_in_leaf": 5, "verbose": -1}

def kill(env):
    if env.iteration == 4:
        kill_driver(HERE, DRIVER)

def train(config):
    data, checkpoint = lgb.Dataset(X, X[:, 0]), tune.get_checkpoint()
    if config["kind"] == "folds":
        lgb.cv(PARAMS, data, 2, nfold=2, stratified=False, callbacks=[Report()])
        return
    model = Report.get_model(checkpoint) if checkpoint else None
    left = 7 - (model.current_iteration() if model else 0)
    report = Report({"loss": "eval-l2"}, frequency=3, results_postprocessing_fn=doubled)
    lgb.train(PARAMS, data, left, valid_sets=[data], valid_names=["eval"], init_model=model,
              callbacks=[report, kill])

def doubled(metrics):
    return metrics | {"twice": 2 * metrics["loss"]}

results = search(train, {"kind": tune.grid_search(["killed", "calm", "folds"])})
saved = [[Report.get_model(c).current_iteration() for c, _ in r.best_checkpoints] for r in results]
Path("out.json").write_text(json.dumps(saved))
"""

KERAS = """
def train(config):
    import keras
    import numpy as np
    from steadytune.integration.keras import TuneReportCheckpointCallback as Report

    X = np.random.default_rng(0).normal(size=(8, 3))

    def fit(model, callbacks):
        done = int(model.optimizer.iterations) // 2
        return model.fit(X, X[:, :1], batch_size=4, epochs=4, initial_epoch=done, shuffle=False,
                         verbose=0, callbacks=callbacks).history["loss"]

    def build():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
        model.compile(keras.optimizers.Adam(0.1), "mse", run_eagerly=True)
        return model

    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            model = keras.saving.load_model(f"{folder}/model.keras")
    else:
        model = build()
    kill = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: epoch == 2 and kill_driver(HERE, DRIVER)
    )
    fit(model, [Report(metrics={"error": "loss"}), kill])
    (HERE / "out.json").write_text(json.dumps(fit(build(), [])))

search(train)
"""

LIGHTNING = """
def train(config):
    import lightning.pytorch
    import pytorch_lightning
    import torch
    from steadytune.integration.pytorch_lightning import (
        TuneReportCallback, TuneReportCheckpointCallback
    )

    def fit(pl, report, path=None):
        class Model(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch):
                if self.current_epoch == 2:
                    kill_driver(HERE, DRIVER)
                return ((self.weight - batch) ** 2).mean()

            def validation_step(self, batch):
                self.log("val_loss", ((self.weight - batch) ** 2).mean())

            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters(), 0.1)

        data = torch.utils.data.DataLoader(torch.arange(4.0), batch_size=2)
        trainer = pl.Trainer(max_epochs=4, logger=False, enable_checkpointing=False,
                             enable_progress_bar=False, accelerator="cpu", callbacks=[report])
        trainer.fit(Model(), data, data, ckpt_path=path)

    report = TuneReportCheckpointCallback({"loss": "val_loss"})
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            fit(lightning.pytorch, report, f"{folder}/checkpoint")
    else:
        fit(lightning.pytorch, report)
    # The same training in one go, in this process to spare an import.
    fit(pytorch_lightning, TuneReportCallback({"loss": "val_loss"}))

search(train)
"""


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("script", "reports", "fold_metric"),
    [(XGBOOST, 8, "test-rmse"), (LIGHTGBM, 7, "valid-l2-stdv")],
    ids=["xgboost", "lightgbm"],
)
def test_a_killed_booster_continues_at_its_round(tmp_path, script, reports, fold_metric):
    (killed, calm, folds), saved = kill_and_resume(tmp_path, script)
    assert history(killed) == list(range(1, reports + 1))
    assert history(killed, "iterations_since_restore")[:5] == [1, 2, 3, 1, 2]
    assert history(killed, "loss") == pytest.approx(history(calm, "loss"))
    assert len(set(history(killed, "loss"))) == 7
    assert killed.metrics["twice"] == 2 * killed.metrics["loss"]
    assert saved == [[3, 6, 7], [3, 6, 7], []]
    assert len(history(folds, fold_metric)) == 2


@pytest.mark.heavy
def test_the_xgboost_example_in_the_docs_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/frameworks.md").read_text()
    example = page.partition("## XGBoost\n\n```py\n")[2].partition("```")[0]
    rest = """
X, y = X_val, y_val = [[0.0], [1.0]], [0, 1]
run = tune.RunConfig(storage_path="results")
(result,) = tune.Tuner(train, param_space={"nthread": 1}, run_config=run).fit()
assert result.metrics["training_iteration"] == 100, result.error
"""
    run_script(tmp_path, example + rest)


@pytest.mark.heavy
def test_a_killed_keras_model_continues_at_its_epoch(tmp_path):
    (result,), calm = kill_and_resume(tmp_path, KERAS)
    assert history(result, "iterations_since_restore") == [1, 2, 1, 2]
    assert history(result, "error") == pytest.approx(calm, rel=1e-5)


@pytest.mark.heavy
def test_a_killed_lightning_trainer_continues_at_its_epoch(tmp_path):
    (result,), _ = kill_and_resume(tmp_path, LIGHTNING)
    assert history(result, "iterations_since_restore") == [1, 2, 1, 2, 3, 4, 5, 6]
    losses = history(result, "loss")
    assert losses[:4] == pytest.approx(losses[4:])
    assert len(set(losses[:4])) == len(result.best_checkpoints) == 4


@pytest.mark.parametrize(
    ("module", "package"),
    [(name, name) for name in ("xgboost", "lightgbm", "keras", "mlflow")]
    + [("pytorch_lightning", "lightning")],
)
def test_a_missing_library_is_named(monkeypatch, module, package):
    for name in (module, package):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=f"pip install {package}`"):
        importlib.import_module(f"steadytune.integration.{module}").MLflowLoggerCallback()


def test_bad_settings_name_the_fix():
    from steadytune.integration._reporting import Boosting, choose_metrics, hook_names

    with pytest.raises(ValueError, match="Did you mean 'epoch_end'"):
        hook_names("on", "on_epoch_end", ["epoch_end", "train_end"])
    with pytest.raises(ValueError, match="Did you mean 'eval-rmse'"):
        choose_metrics({"loss": "eval_rmse"}, {"eval-rmse": 1})
    with pytest.raises(ValueError, match="frequency must be a whole number"):
        Boosting(None, "model", -1, True, None)
    for filename in ("../model", "..", ""):
        with pytest.raises(ValueError, match="filename must"):
            Boosting(None, filename, 0, True, None)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("module", "name"),
    [(module, "TuneReportCallback") for module in ("xgboost", "lightgbm", "keras")]
    + [("keras", "ReportCheckpointCallback"), ("pytorch_lightning", "TuneCallback")],
)
def test_a_callback_that_is_not_offered_names_its_alternative(tmp_path, module, name):
    source = f"""
        try:
            from steadytune.integration.{module} import {name}
        except ImportError as error:
            print(error)
    """
    assert f"does not offer Ray Tune's {name}. Use " in run_script(tmp_path, source)
