"""Scripts that know only W&B, as a sweep runs them.

The quick tests use an interpreter with neither wandb nor steadytune, and so get the stand-in. The
heavy ones run on the real library.
"""

import json
import math
import sys
import textwrap
import venv

import pytest
from support import history
from wandb_support import API_KEY, local_wandb, stored_runs

from steadytune.compat.wandb_bridge import WandbCommand

STAND_IN = "bare"
REAL = "this"
on_both = pytest.mark.parametrize(
    "python",
    [pytest.param(STAND_IN, id="stand-in"), pytest.param(REAL, id="real", marks=pytest.mark.heavy)],
)


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with local_wandb(monkeypatch, tmp_path) as server:
        yield server


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture(scope="module")
def interpreters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return {STAND_IN: folder / "bin" / "python", REAL: sys.executable}


@pytest.fixture
def run(fit, project, interpreters):
    def run(source, space=None, python=STAND_IN, stop=None, fails=False, **options):
        (project / "train.py").write_text(textwrap.dedent(source))
        options.setdefault("objectives", ["loss"])
        command = WandbCommand([interpreters[python], "train.py"], cwd=project, **options)
        (result,) = fit(command, space or {}, stop=stop)
        assert bool(result.error) == fails, result.error
        return result

    return run


@on_both
def test_the_trials_config_wins_over_the_scripts_defaults(run, project, python):
    (project / "config-defaults.yaml").write_text("lr:\n  value: 7\n")
    source = """
        import argparse, json, os, wandb
        defaults = {"lr": 0.5, "epochs": 3, "net": {"depth": 1, "width": 8}}
        run = wandb.init(config=defaults, dir="logs")
        wandb.config.update(argparse.Namespace(lr=0.9, seed=4))
        run.config.name = "other"
        open(os.path.join(run.dir, "model.pt"), "w").close()
        wandb.log({"loss": wandb.config.lr, "seen": json.dumps(dict(run.config))})
    """
    space = {"lr": 1e-6, "name": "no 🙂", "net": {"depth": 3}}
    result = run(source, space, python)
    net = {"depth": 3, "width": 8}
    assert json.loads(result.metrics["seen"]) == space | {"epochs": 3, "seed": 4, "net": net}
    assert result.metrics["loss"] == 1e-6
    assert {path.name for path in project.iterdir()} == {"train.py", "config-defaults.yaml"}


def test_the_parameters_file_is_as_the_agent_writes_it(run):
    source = """
        import os, steadytune, yaml
        steadytune.report(yaml.safe_load(open(os.environ["WANDB_SWEEP_PARAM_PATH"])))
    """
    metrics = run(source, {"lr": 1e-6, "flag": "no"}, REAL).metrics
    assert (metrics["lr"], metrics["flag"]) == ({"value": 1e-6}, {"value": "no"})


@on_both
def test_only_rows_with_the_metric_count_and_the_others_are_kept(run, python):
    source = """
        import wandb
        with wandb.init() as run:
            for epoch in range(3):
                for batch in range(50):
                    wandb.log({"batch": 50 * epoch + batch, "done": True})
                run.log({"val": {"loss": 3 - epoch}}, commit=False)
                run.log({"epoch": epoch})
            run.log({"test": 0.25})
    """
    result = run(source, python=python, objectives=["val.loss"])
    assert history(result) == [1, 2, 3, 3]
    assert history(result, "val.loss") == [3, 2, 1, 1]
    assert history(result, "batch") == [49, 99, 149, 149]
    assert history(result, "epoch") == [0, 1, 2, 2]
    assert result.metrics["test"] == 0.25


@on_both
def test_calls_with_one_step_are_one_row_even_without_finish(run, python):
    source = """
        import wandb
        wandb.init()
        for step in (0, 10, 20):
            wandb.log({"val.loss": step}, step=step)
            wandb.log({"accuracy": -step}, step=step)
    """
    result = run(source, python=python, objectives=["val.loss"])
    assert history(result, "val.loss") == [0, 10, 20]
    assert history(result, "accuracy") == [0, -10, -20]


@pytest.mark.parametrize(
    ("before", "after", "objective", "losses"),
    [
        ("wandb.define_metric('loss', summary='min')", "", "loss", [3, 1, 2, 1]),
        ("run.define_metric('lo*', summary='max')", "", "loss", [3, 1, 2, 3]),
        ("run.define_metric('loss', summary='mean')", "", "loss", [3, 1, 2]),
        ("run.define_metric('loss', summary='min,max')", "", "loss.min", [3, 1, 1]),
        ("", "run.summary['loss'] = 0.5", "loss", [3, 1, 2, 0.5]),
        ("run.summary.loss = 9", "wandb.finish()", "loss", [3, 1, 2]),
        ("", "wandb.summary.update({'best': {'loss': 1}})", "best.loss", [1]),
        ("run.summary['best'] = {}", "run.summary['best']['loss'] = 1", "best.loss", [1]),
    ],
)
def test_the_last_result_has_the_metric_as_the_summary_does(run, before, after, objective, losses):
    source = f"""
        import wandb
        run = wandb.init()
        {before}
        for loss in (3, 1, 2):
            wandb.log({{"loss": loss}})
        {after}
    """
    result = run(source, objectives=[objective])
    assert history(result, objective) == losses
    assert result.metrics["training_iteration"] == min(3, len(losses))


def test_several_metrics_make_an_iteration_once_each_is_logged(run):
    source = """
        import wandb
        wandb.init()
        for epoch in range(2):
            wandb.log({"loss": epoch})
            wandb.log({"size": -epoch})
    """
    result = run(source, objectives=["loss", "size"])
    assert (history(result, "loss"), history(result, "size")) == ([0, 1], [0, -1])


@on_both
def test_a_stop_unwinds_the_script(run, project, python):
    source = """
        import itertools, wandb
        try:
            with wandb.init():
                for epoch in itertools.count():
                    wandb.log({"loss": epoch})
        finally:
            wandb.finish()
            open("unwound", "w").write(str(epoch))
    """
    result = run(source, python=python, stop={"training_iteration": 2})
    assert history(result, "loss") == [0, 1]
    assert (project / "unwound").read_text() == "1"


def test_only_the_first_rank_counts(run):
    source = """
        import os, subprocess, sys
        script = "import os, wandb; wandb.init(); wandb.log({'loss': int(os.environ['RANK'])})"
        for rank in "10":
            ranks = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"}
            subprocess.run([sys.executable, "-c", script], env=os.environ | ranks, check=True)
    """
    assert history(run(source), "loss") == [0]


def test_a_forked_process_reports_its_summary(run):
    source = """
        import multiprocessing, wandb
        def train():
            wandb.init().summary["loss"] = 4
        process = multiprocessing.get_context("fork").Process(target=train)
        process.start()
        process.join()
    """
    assert history(run(source), "loss") == [4]


LOG = "wandb.log({'loss': epoch, 'epoch': epoch})"
REPORT = "steadytune.report({'loss': epoch})"
SAVE = "steadytune.report({}, checkpoint=steadytune.Checkpoint('state'))"


@pytest.mark.heavy
@pytest.mark.parametrize("lines", [(LOG, REPORT), (REPORT, LOG), (LOG, SAVE)])
def test_a_script_that_also_reports_counts_each_epoch_once(run, project, lines):
    (project / "state").mkdir()
    (project / "state" / "weights").touch()
    source = f"""
        import steadytune, wandb
        wandb.init()
        for epoch in range(3):
            {"; ".join(lines)}
    """
    result = run(source, python=REAL)
    assert history(result, "loss") == [0, 1, 2]
    assert bool(result.checkpoint) == (SAVE in lines)


def test_a_script_that_patterns_read_counts_each_epoch_once(run):
    source = f"""
        import wandb
        wandb.init()
        for epoch in range(3):
            {LOG}
            print(f"loss={{epoch}}")
    """
    assert history(run(source, metrics={"loss": r"loss=(\S+)"}), "loss") == [0, 1, 2]


def test_another_sitecustomize_still_runs_and_wandb_is_not_loaded_unasked(run, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MARK = 5")
    source = """
        import sitecustomize, sys
        print(f"loss={sitecustomize.MARK} loaded={sum('wandb' in name for name in sys.modules)}")
    """
    patterns = {"loss": r"loss=(\d+)", "loaded": r"loaded=(\d+)"}
    result = run(source, python=REAL, env={"PYTHONPATH": tmp_path / "site"}, metrics=patterns)
    assert (result.metrics["loss"], result.metrics["loaded"]) == (5, 0)


def test_the_stand_in_says_what_it_lacks_and_hides_from_libraries(run, project):
    (project / "wandb").mkdir()  # as an earlier use of W&B leaves it
    (project / "site-packages").mkdir()
    library = "import importlib.util; FOUND = importlib.util.find_spec('wandb').origin"
    (project / "site-packages" / "library.py").write_text(library)
    source = """
        import sys
        sys.path.append("site-packages")
        import library
        assert library.FOUND is None
        import wandb
        wandb.Artifact("model")
    """
    assert "has no 'Artifact'. Run `pip install wandb`" in str(run(source, fails=True).error)


@pytest.mark.heavy
@pytest.mark.parametrize("mode", ["disabled", "offline"])
def test_nothing_goes_to_the_network_whatever_the_script_asks(run, project, server, mode):
    source = f"""
        import os, numpy, wandb
        os.environ["WANDB_MODE"] = "online"
        assert wandb.login(key={API_KEY!r}, relogin=True)
        try:
            wandb.Api()
        except wandb.Error as error:
            refusal = str(error)
        run = wandb.init(project="own", mode="online", settings=wandb.Settings(mode="online"))
        run.define_metric("loss", summary="min")
        table = wandb.Table(columns=["a"], data=[[1]])
        image = wandb.Image(numpy.zeros((4, 4, 3), "uint8"))
        for loss in (1, 2):
            wandb.log({{"loss": numpy.float32(loss), "table": table, "image": image}})
        run.summary["refusal"] = refusal
        assert "refusal" in run.summary and dict(run.summary)["refusal"] == run.summary.refusal
        wandb.finish()
    """
    env = {"WANDB_MODE": "online", "WANDB_API_KEY": API_KEY}
    labels = {"project": "p", "entity": None, "name": "sweep"}
    result = run(source, {"lr": 2}, REAL, env=env, mode=mode, labels=labels)
    assert history(result, "loss") == [1, 2, 1]
    assert "needs W&B's server" in result.metrics["refusal"]
    assert server.connections == []
    assert [path.name for path in project.iterdir()] == ["train.py"]
    stored = [
        (each.id, each.project, each.group, each.config["lr"], each.column("loss"))
        for each in stored_runs(result.path)
    ]
    expected = (result.metrics["trial_id"], "p", "sweep", 2, [1, 2])
    assert stored == ([expected] if mode == "offline" else [])


@pytest.mark.heavy
def test_the_server_is_asked_if_the_sweep_is_online(run, server, tmp_path):
    source = """
        import os, threading, time, wandb
        threading.Thread(target=wandb.init, daemon=True).start()
        while not os.path.exists(os.environ["ASKED"]):
            time.sleep(0.05)
        os._exit(0)
    """
    asked = tmp_path / "asked"
    server.on_connection = asked.touch
    run(source, python=REAL, mode="online", env={"WANDB_API_KEY": API_KEY, "ASKED": asked})
    assert server.connections


@pytest.mark.heavy
def test_lightnings_logger_reports(run, project):
    source = """
        import lightning.pytorch as pl, torch, wandb
        from lightning.pytorch.loggers import WandbLogger

        class Model(pl.LightningModule):
            def __init__(self, lr=1.0):
                super().__init__()
                self.save_hyperparameters()
                self.layer = torch.nn.Linear(1, 1)
            def training_step(self, batch):
                self.log("train_loss", 7.0)
                return self.layer(batch).sum()
            def validation_step(self, batch):
                self.log("loss", wandb.config.lr * (1 + self.current_epoch))
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        data = torch.utils.data.DataLoader(torch.ones(4, 1))
        logger = WandbLogger(project="own", log_model=True)
        trainer = pl.Trainer(max_epochs=3, logger=logger, log_every_n_steps=1, accelerator="cpu")
        trainer.fit(Model(), data, data)
        nan = torch.tensor([float("nan")], requires_grad=True)
        wandb.log({"nan": nan, "half": torch.tensor(0.5).bfloat16(), "many": torch.ones(3)})
    """
    result = run(source, {"lr": 2}, REAL)
    assert history(result, "loss") == [2, 4, 6, 6]
    assert (result.metrics["train_loss"], result.metrics["half"]) == (7, 0.5)
    assert math.isnan(result.metrics["nan"])
    assert not (project / "wandb").exists()


@pytest.mark.heavy
def test_the_hugging_face_trainer_reports(run):
    source = """
        import torch, transformers

        class Model(torch.nn.Linear):
            def forward(self, x, labels):
                return {"loss": (super().forward(x) - labels).square().mean()}

        data = [{"x": torch.ones(1), "labels": torch.ones(1)}] * 4
        arguments = transformers.TrainingArguments(
            "out", num_train_epochs=2, per_device_train_batch_size=2, logging_steps=1,
            eval_strategy="epoch", save_strategy="no", report_to="wandb", use_cpu=True,
        )
        transformers.Trainer(Model(1, 1), arguments, train_dataset=data, eval_dataset=data).train()
    """
    result = run(source, python=REAL, objectives=["eval/loss"])
    assert history(result) == [1, 2, 2]
    assert history(result, "train/global_step") == [2, 4, 4]
    assert {"eval/loss", "train/loss", "train_runtime"} <= result.metrics.keys()
