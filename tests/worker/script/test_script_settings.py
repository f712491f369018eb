"""The script's logging and other process-wide settings reach its trials."""

import nbclient
import nbformat
import pytest
from worker.script.scripts import SETTINGS, both_methods, output_of


@both_methods
def test_the_scripts_logging_reaches_the_trials_output_and_its_files(run, tmp_path, method):
    source = """
        import logging

        class Loud(logging.Formatter):
            def format(self, record):
                return record.getMessage().upper()

        logging.basicConfig(level=logging.INFO, format="%(name)s says %(message)s")
        logging.getLogger("chatty").setLevel(logging.ERROR)
        log = logging.getLogger("mine")
        log.propagate = False
        log.addHandler(logging.FileHandler("all.log", mode="w"))
        log.handlers[0].setFormatter(Loud())

        def train(config):
            logging.getLogger("any").info("hello")
            logging.getLogger("chatty").warning("noise")
            log.info("trial")
            return 0

        log.info("before")
        search(train, trials=2, reuse_actors=True)
        log.info("after")
        show(open("all.log").read().split())
    """
    assert run(source, method=method) == ["BEFORE", "TRIAL", "TRIAL", "AFTER"]
    assert output_of(tmp_path) == ["any says hello\n"] * 2


@pytest.mark.parametrize("logs", [False, True])
def test_a_handler_that_trials_cannot_use_is_named_once_if_they_log(run, tmp_path, logs):
    source = f"""
        import io, logging
        log = logging.getLogger("mine")
        log.addHandler(logging.StreamHandler(io.StringIO()))
        show(search(lambda config: {logs} and log.error("kept") or 0, trials=2))
    """
    run(source, warnings=int(logs))
    assert ("logging handler" in run.said) is logs
    assert output_of(tmp_path) == ["kept\n" * logs] * 2


MEDDLING_LIBRARIES = {
    "site-packages/client.py": """
        import logging
        log = logging.getLogger("client")
    """,
    "site-packages/tracker.py": """
        import io, logging

        class Loud(logging.Formatter):
            def format(self, record):
                return record.getMessage().upper()

        def hide_secrets(record):
            return "secret" not in record.getMessage()

        def set_up():
            handler = logging.StreamHandler(io.StringIO())
            handler.setFormatter(Loud())
            logging.getLogger("database").addHandler(handler)
            logging.getLogger("client").addFilter(hide_secrets)
    """,
}


@pytest.mark.parametrize(
    ("logger", "output"), [(None, ""), ("database", "PLAIN\nSECRET\n"), ("client", "plain\n")]
)
def test_a_library_that_set_up_others_loggers_is_imported_only_to_log(
    run, tmp_path, logger, output
):
    source = f"""
        import logging, client, tracker
        tracker.set_up()

        def train(config):
            import client
            before = "tracker" in sys.modules
            if {logger!r}:
                logging.getLogger({logger!r}).error("plain")
                logging.getLogger({logger!r}).error("secret")
            return {{"got": [before, "tracker" in sys.modules]}}

        show(search(train))
    """
    got = run(source, MEDDLING_LIBRARIES, "spawn", warnings=int(logger == "database"))
    assert got == [[False, logger is not None]]
    assert output_of(tmp_path) == [output]


@pytest.mark.heavy
def test_a_trial_does_not_import_mlflow_because_its_driver_has(run):
    source = """
        import mlflow

        def train(config):
            import urllib3
            return {"got": "mlflow" in sys.modules}

        show(search(train))
    """
    assert run(source, method="spawn") == [False]


@both_methods
def test_warnings_filters_and_numpys_error_handling_reach_trials(run, method):
    source = """
        import warnings
        import numpy, kinds
        numpy.seterr(divide="raise")
        warnings.filterwarnings("error", category=kinds.Odd)
        sys.setrecursionlimit(4321)

        def train(config):
            import numpy, kinds
            got = [sys.getrecursionlimit(), numpy.geterr()["divide"]]
            warnings.warn("this one is only shown")
            try:
                warnings.warn("odd", kinds.Odd)
            except kinds.Odd:
                return {"got": got}

        show(search(train))
    """
    assert run(source, {"kinds.py": "class Odd(Warning): pass"}, method) == [[4321, "raise"]]


@pytest.mark.heavy
def test_a_notebooks_earlier_cells_set_trials_up(tmp_path):
    (tmp_path / "settings.py").write_text(SETTINGS)
    cells = [
        "import logging, pickle, random, settings, steadytune as tune",
        "logging.basicConfig(level='INFO'); random.seed(1); settings.LEVEL = 3",
        "class Net: pass",
        "def train(config):\n"
        "    logging.info('hello')\n"
        "    return {'got': [random.random(), settings.LEVEL, pickle.dumps(Net()).hex()]}",
        "run = tune.RunConfig(name='run', storage_path='results', verbose=0)\n"
        "drawn, level, net = tune.Tuner(train, run_config=run).fit()[0].metrics['got']",
        "assert (drawn, level) == (random.Random(1).random(), 3)\n"
        "assert type(pickle.loads(bytes.fromhex(net))) is Net",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=tmp_path, startup_timeout=120)
    assert output_of(tmp_path) == ["INFO:root:hello\n"]


@pytest.mark.real_preload
@pytest.mark.parametrize("place", ["", "site-packages/"], ids=["own module", "library"])
def test_a_trial_keeps_its_own_environment_though_modules_import_it(run, place):
    script = """
        import tools
        from os import environ
        environ["FROM_THE_SCRIPT"] = "yes"

        def train(config):
            names = "OMP_NUM_THREADS", "FROM_THE_SCRIPT"
            return {"got": [[each.get(name) for name in names] for each in (os.environ, environ)]}

        show(search(train))
    """
    assert run(script, {f"{place}tools.py": "from os import environ"}) == [[["1", "yes"]] * 2]


@pytest.mark.heavy
def test_a_trainable_may_read_the_flags_of_pytorchs_backends(run):
    source = """
        import torch
        torch.backends.cudnn.enabled = False
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.mkldnn.enabled = False

        def train(config):
            cudnn = torch.backends.cudnn
            return {"got": [cudnn.enabled, cudnn.allow_tf32, torch.backends.mkldnn.enabled]}

        show(search(train))
    """
    assert run(source) == [[False, False, False]]


def test_absls_logging_reaches_the_trials_output_without_a_warning(run, tmp_path):
    pytest.importorskip("absl")
    source = """
        from absl import app, logging
        app.run(lambda _: show(search(lambda config: logging.info("begun") or {"got": 1})))
    """
    assert run(source) == [1]
    assert "begun" in output_of(tmp_path)[0]
