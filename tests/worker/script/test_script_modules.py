"""What the script has changed in its modules reaches its trials."""

import pytest
from worker.script.scripts import SETTINGS


@pytest.mark.real_preload
@pytest.mark.parametrize("place", [".", "site-packages"])
@pytest.mark.parametrize(("method", "reuse"), [("fork", True), ("spawn", False)])
def test_a_module_sees_the_scripts_and_the_trials_changes_to_its_objects(run, place, method, reuse):
    source = f"""
        import settings
        from settings import CONFIG, GUARDED, MISSING, UNSEEN, Defaults, OPTIONS as options

        CONFIG["epochs"] = 5
        del CONFIG["old"]
        GUARDED["count"] = 2
        UNSEEN.append(2)
        options.depth = 10
        settings.LEVEL = 3
        Defaults.width = 4

        def train(config, given):
            CONFIG["lr"] += config["step"]
            given.depth += 1
            with GUARDED["lock"]:
                return {{"got": [*settings.read(), MISSING is settings.MISSING]}}

        trainable = tune.with_parameters(train, given=options)
        show(search(trainable, {{"step": tune.grid_search([1, 2])}}, reuse_actors={reuse}))
    """
    assert run(source, {f"{place}/settings.py": SETTINGS}, method) == [
        [{"lr": lr, "epochs": 5}, 11, 2, [1, 2], 3, 4, True] for lr in (2, 3)
    ]


@pytest.mark.parametrize(
    ("change", "named"),
    [("settings.CONFIG['lock'] = lock", "'lock'"), ("settings.LEVEL = lock", "settings.LEVEL")],
)
def test_a_change_to_a_module_that_cannot_be_sent_is_named_once(run, change, named):
    source = f"""
        import threading, settings
        lock = threading.Lock()
        {change}
        show(search(lambda config: {{"got": settings.read()[1]}}, trials=2))
    """
    assert run(source, {"settings.py": SETTINGS}, warnings=1) == [1, 1]
    assert named in run.said


def test_settings_made_through_a_modules_functions_or_setattr_reach_trials(run):
    modules = {
        "flags.py": "batch = 1",
        "model.py": """
            import flags
            RATE = 1
            PATHS = {}
            def configure(rate, **paths):
                global RATE
                RATE = rate
                PATHS.update(paths)
            def train(config):
                return {"got": [RATE, PATHS, flags.batch]}
        """,
    }
    source = """
        import flags, model

        def main():
            model.configure(2, data="here")
            for name, value in {"batch": 8}.items():
                setattr(flags, name, value)
            show(search(model.train))

        main()
    """
    assert run(source, modules) == [[2, {"data": "here"}, 8]]


def test_a_module_that_holds_much_data_is_imported_only_by_trials_that_ask(run):
    source = """
        from data import NAMES, X
        X[0] = 7

        def train(config):
            was_imported = "data" in sys.modules
            import data
            return {"got": [was_imported, data.X is X, data.NAMES is NAMES, X[0]]}

        show(search(train))
    """
    data = "import numpy\nX = numpy.zeros(10**6)\nNAMES = ['a']"
    assert run(source, {"data.py": data}) == [[False, True, True, 7]]


@pytest.mark.parametrize("check", ["not self.is_open", "self.connection is None"])
def test_a_modules_object_that_connects_on_demand_connects_anew_in_a_trial(run, check):
    store = f"""
        import sqlite3

        class Database:
            def __init__(self):
                self.connection = None
                self.is_open = False
                self.factor = 1

            def ask(self, number):
                if {check}:
                    self.connection = sqlite3.connect(":memory:")
                    self.is_open = True
                return self.connection.execute("select ?", [number * self.factor]).fetchone()[0]

        database = Database()
    """
    source = """
        import store

        store.database.factor = 3
        store.database.ask(1)
        show(search(lambda config: {"got": store.database.ask(2)}))
    """
    assert run(source, {"store.py": store}) == [6]


def test_a_modules_note_of_what_it_has_loaded_does_not_come_without_the_data(run):
    tables = """
        _tables = {}
        _loaded_from = None

        def load(name):
            global _loaded_from
            if _loaded_from != name:
                _tables["rows"] = list(name)
                _loaded_from = name
            return _tables["rows"]
    """
    source = """
        import tables

        tables.load("ab")
        show(search(lambda config: {"got": tables.load("ab")}))
    """
    assert run(source, {"tables.py": tables}) == [["a", "b"]]


def test_a_modules_object_is_not_finalized_when_a_trial_begins(run):
    pools = """
        class Pool:
            def __init__(self):
                self.items = [1, 2]

            def __del__(self):
                self.items.clear()

        POOL = Pool()
    """
    source = """
        import gc
        from pools import POOL

        def train(config):
            gc.collect()
            return {"got": POOL.items}

        show(search(train, trials=2, reuse_actors=True))
    """
    assert run(source, {"pools.py": pools}) == [[1, 2], [1, 2]]


def test_libraries_objects_in_a_module_keep_working_in_a_trial(run):
    tools = """
        import concurrent.futures, functools, os
        import numpy as np

        SCORES = np.memmap("scores", mode="r+" if os.path.exists("scores") else "w+", shape=1)
        POOL = concurrent.futures.ProcessPoolExecutor(1)
        rounded = functools.partial(round, ndigits=1)
        rounded.__name__ = "rounded"
    """
    source = """
        import tools

        def train(config):
            tools.SCORES[0] = 7
            return {"got": tools.rounded(1.26)}

        tools.POOL.submit(abs, tools.rounded(1)).result()
        show([*search(train), int(tools.SCORES[0])])
    """
    assert run(source, {"tools.py": tools}) == [1.3, 7]


@pytest.mark.parametrize("model", ["model.MODEL", "MODEL"])
def test_a_modules_optimizer_still_acts_on_the_model_that_the_script_names(run, model):
    module = """
        import types
        import numpy as np
        MODEL = types.SimpleNamespace(layers={"weights": np.zeros(2)})
        OPTIMIZER = types.SimpleNamespace(groups=[(MODEL.layers["weights"],)])

        def step():
            OPTIMIZER.groups[0][0][:] += 1
    """
    source = f"""
        import model
        from model import MODEL
        MODEL.layers["weights"][0] = 5

        def train(config):
            model.step()
            return {{"got": {model}.layers["weights"].tolist()}}

        show(search(train, trials=2, reuse_actors=True))
    """
    assert run(source, {"model.py": module}) == [[6, 1]] * 2


def test_a_lambda_in_a_modules_table_reads_the_modules_own_globals(run):
    module = """
        SCALE = 1
        OFFSET = None
        LOSSES = {"scaled": lambda error: error * SCALE + OFFSET}

        def prepare():
            global OFFSET
            OFFSET = 1
    """
    source = """
        import losses
        assert "scaled" in losses.LOSSES
        losses.prepare()

        def train(config):
            losses.SCALE = 5
            return {"got": losses.LOSSES["scaled"](2)}

        show(search(train))
    """
    assert run(source, {"losses.py": module}) == [11]


def test_a_modules_parser_still_leaves_out_suppressed_defaults(run):
    source = """
        import argparse, options
        options.parser.add_argument("--rate", default=argparse.SUPPRESS)
        options.parser.add_argument("--depth", default=2)
        show(search(lambda config: {"got": list(vars(options.parser.parse_args([])))}))
    """
    module = "import argparse; parser = argparse.ArgumentParser()"
    assert run(source, {"options.py": module}) == [["depth"]]
