"""A trial behaves as a plain call in a fresh run of the script."""

import json
import random
import textwrap
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from support import run_script

from steadytune.worker.script.state import twister

pytestmark = pytest.mark.real_preload

# `search` returns what each trial returned, and `show` hands a value to the test.
PRELUDE = """
import json, os, sys
sys.path.append(os.path.abspath("site-packages"))
import steadytune as tune

def search(train, space=None, trials=1, **settings):
    results = tune.Tuner(
        train,
        param_space=space,
        tune_config=tune.TuneConfig(num_samples=trials, max_concurrent_trials=1, **settings),
        run_config=tune.RunConfig(name="run", storage_path="results", verbose=0),
        backend=tune.LocalBackend(start_method=sys.argv[1]),
    ).fit()
    assert not results.errors, results.errors[0].traceback
    return [result.metrics.get("got") for result in results]

def show(value):
    print(json.dumps(value))
"""


@pytest.fixture
def run(tmp_path):
    """Runs a script beside `modules`. Returns what it shows, after `warnings` other lines."""

    def run(source, modules=None, method="fork", warnings=0):
        for name, text in (modules or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        *said, shown = run_script(tmp_path, PRELUDE + textwrap.dedent(source), method).splitlines()
        assert len(said) == warnings, said
        run.said = "\n".join(said)
        return json.loads(shown)

    return run


both_methods = pytest.mark.parametrize("method", ["fork", "spawn"])
both_places = pytest.mark.parametrize("place", [".", "site-packages"])


def output_of(tmp_path):
    return [path.read_text() for path in sorted(tmp_path.glob("results/run/*/output.log"))]


@pytest.mark.parametrize("draws", [0, 1, 700, 20_000])
@pytest.mark.parametrize("seed", [0, 42, 2**70, 1.5, "a sentence for a seed", None])
def test_a_seed_is_recognised_in_the_state_that_it_led_to(seed, draws):
    generator = random.Random(seed)
    generator.getrandbits(32 * draws)
    assert twister.was_seeded(generator.getstate()[1], max_blocks=40) is (seed is not None)


@pytest.mark.parametrize("seed", [0, 2**32 - 1, [1, 2], None])
def test_numpys_legacy_seed_is_recognised_too(seed):
    generator = np.random.RandomState()
    generator.seed(seed)
    generator.rand(5000)
    assert twister.was_seeded(generator.get_state()[1].tolist(), 40) is (seed is not None)


GENERATORS = """
import random, types
import numpy as np

def make(seed):
    return [random.Random(seed), np.random.default_rng(seed), np.random.RandomState(seed)]

held = types.SimpleNamespace(loose=make(None), fixed=make(5) + [np.random.default_rng(2**127 + 3)])
[each.random() for each in held.loose + held.fixed]

def draw():
    loose = [*held.loose, held.loose[1].spawn(1)[0]]
    return [[each.random() for each in group] for group in (loose, held.fixed)]
"""


def test_an_installed_librarys_generators_repeat_only_if_it_seeded_them(run):
    source = """
        import noise
        show([*search(lambda config: {"got": noise.draw()}, trials=2), noise.draw()])
    """
    first, second, plain = run(source, {"site-packages/noise.py": GENERATORS})
    assert set(first[0]).isdisjoint(second[0])
    assert first[1] == second[1] == plain[1]


def test_generators_that_the_script_makes_or_imports_repeat_only_if_seeded(run):
    source = """
        import random
        import numpy as np
        from random import uniform
        from numpy.random import rand
        from shared import loose, fixed

        own = [random.Random(), np.random.default_rng(), np.random.RandomState(), loose]
        seeded = [random.Random(1), np.random.default_rng(0xDEADBEEF0123456789ABCDEF0123), fixed]
        fixed.random()

        def train(config):
            fresh = [uniform(0, 1), rand(), *(each.random() for each in own)]
            return {"got": [fresh, [each.random() for each in seeded]]}

        show([*search(train, trials=2), train({})["got"]])
    """
    shared = "from numpy.random import default_rng\nloose = default_rng()\nfixed = default_rng(3)"
    first, second, plain = run(source, {"shared.py": shared})
    assert set(first[0]).isdisjoint(second[0])
    assert first[1] == second[1] == plain[1]


@pytest.mark.parametrize(
    ("top", "method", "reuse"),
    [
        ("import seeding", "fork", False),
        ("import beside", "fork", False),
        ("random.seed(3); np.random.seed(3); np.random.rand(9000)", "fork", True),
        ("random.seed(3); np.random.seed(3); np.random.rand(2_000_000)", "spawn", False),
    ],
)
def test_trials_draw_what_a_plain_call_would_after_a_seed(run, top, method, reuse):
    seeding = "import random, numpy\nrandom.seed(7)\nnumpy.random.seed(7)"
    source = f"""
        import random
        import numpy as np
        {top}

        def train(config):
            return {{"got": [random.random(), np.random.rand()]}}

        states = random.getstate(), np.random.get_state()
        plain = train({{}})["got"]
        random.setstate(states[0]), np.random.set_state(states[1])
        show([plain, *search(train, {{"x": tune.uniform(0, 1)}}, trials=2, reuse_actors={reuse})])
    """
    modules = {"site-packages/seeding.py": seeding, "beside.py": seeding}
    plain, *drawn = run(source, modules, method)
    assert drawn == [plain, plain]


def test_neither_a_seed_of_none_nor_the_last_trials_seed_makes_trials_alike(run):
    source = """
        import random
        import numpy as np
        random.seed(None), np.random.seed(None), random.random(), np.random.rand(1000)

        def train(config):
            drawn = [random.random(), np.random.rand()]
            random.seed(0), np.random.seed(0)
            return {"got": drawn}

        show(search(train, trials=3, reuse_actors=True))
    """
    assert len({number for drawn in run(source) for number in drawn}) == 6


@pytest.mark.heavy
def test_pytorchs_seed_generators_and_settings_are_as_in_a_fresh_run(run):
    library = """
        import torch
        held = {"loose": torch.Generator(), "fixed": torch.Generator().manual_seed(2)}
        held["loose"].seed()
        def draw(name):
            return torch.rand(1, generator=held[name]).item()
    """
    source = """
        import torch, noise
        torch.manual_seed(4)
        torch.set_default_dtype(torch.float64)
        torch.use_deterministic_algorithms(True)

        def train(config):
            settings = [str(torch.ones(1).dtype), torch.are_deterministic_algorithms_enabled()]
            return {"got": [*map(noise.draw, ["loose", "fixed"]), torch.rand(1).item(), settings]}

        show([*search(train, trials=2), train({})["got"]])
    """
    first, second, plain = run(source, {"site-packages/noise.py": library})
    assert first[0] != second[0]
    assert first[1:] == second[1:] == plain[1:]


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


SETTINGS = """
import dataclasses, threading

@dataclasses.dataclass
class Options:
    depth: int = 1

class Defaults:
    width = 1

CONFIG = {"lr": 1, "old": 1}
OPTIONS = Options()
GUARDED = {"lock": threading.Lock(), "count": 1}
UNSEEN = [1]
MISSING = object()
LEVEL = 1

def read(config=CONFIG):
    return [config, OPTIONS.depth, GUARDED["count"], UNSEEN, LEVEL, Defaults.width]
"""


@both_places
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


def test_a_class_from_the_config_shares_the_scripts_globals(run):
    source = """
        import pickle
        from settings import CONFIG, read
        CONFIG["old"] = 2
        calls = []

        class Model:
            def fit(self):
                calls.append("fit")
                CONFIG["lr"] = 9

        def double(x):
            return 2 * x

        def train(config):
            pickle.loads(pickle.dumps(config["model"]())).fit()
            return {"got": [calls, read()[0], pickle.loads(pickle.dumps(config["act"]))(2)]}

        show(search(train, {"model": Model, "act": double}))
    """
    assert run(source, {"settings.py": SETTINGS}) == [[["fit"], {"lr": 9, "old": 2}, 4]]


@both_methods
def test_the_scripts_definitions_are_pickled_in_a_trial_and_read_back(run, method):
    source = """
        import collections, dataclasses, enum, inspect, pickle
        HERE = os.getcwd()

        class Colour(enum.Enum):
            RED = 1

        @dataclasses.dataclass
        class Outer:
            class Inner:
                pass
            size: int

        class Unmentioned:
            pass

        Pair = collections.namedtuple("Pair", "left right")

        def helper():
            pass

        def train(config):
            with open(f"{HERE}/in.pkl", "rb") as file:
                found = pickle.load(file)
            with open(f"{HERE}/out.pkl", "wb") as file:
                pickle.dump([Outer.Inner(), found, Outer(3), Colour.RED, Pair(1, 2), helper], file)
            return {"got": inspect.getsource(Colour).split()[1]}

        with open("in.pkl", "wb") as file:
            pickle.dump(Unmentioned(), file)
        got = search(train, trials=2, reuse_actors=True)
        with open("out.pkl", "rb") as file:
            inner, found, *rest = pickle.load(file)
        assert (type(inner), type(found)) == (Outer.Inner, Unmentioned)
        assert rest == [Outer(3), Colour.RED, Pair(1, 2), helper]
        show(got)
    """
    assert run(source, method=method) == ["Colour(enum.Enum):"] * 2


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_trials_pool_runs_the_scripts_functions_and_returns_its_classes(run, context):
    source = f"""
        import multiprocessing
        offset = 0

        class Box:
            def __init__(self, value):
                self.value = value

        def begin(value):
            global offset
            offset = value

        def boxed(number):
            return Box(number + offset)

        def train(config):
            with multiprocessing.get_context("{context}").Pool(1, begin, (10,)) as pool:
                return {{"got": [box.value for box in pool.map(boxed, [1, 2]) if type(box) is Box]}}

        show(search(train))
    """
    assert run(source) == [[11, 12]]


def test_a_reused_process_gives_each_trial_fresh_data(run):
    source = """
        import logging
        import numpy as np
        seen = []

        class Tally:
            counts = []

        def make():
            captured = {"calls": 0}

            def train(config, weights):
                got = [len(seen), captured["calls"], weights[0], len(config["box"].counts)]
                got += [hasattr(Tally, "extra"), len(logging.getLogger("own").handlers)]
                seen.append(1), config["box"].counts.append(1)
                captured["calls"] += 1
                weights += 1
                Tally.extra = 1
                logging.getLogger("own").addHandler(logging.FileHandler("own.log"))
                return {"got": [os.getpid(), *got]}

            return tune.with_parameters(train, weights=np.zeros(10**5))

        show(search(make(), {"box": Tally()}, trials=3, reuse_actors=True))
    """
    trials = run(source)
    assert trials == [[trials[0][0], 0, 0, 0, 0, False, 0]] * 3


@pytest.mark.parametrize(("resets", "expected"), [(None, [1, 1]), (False, [1, 1]), (True, [1, 2])])
def test_a_class_keeps_its_data_only_if_it_keeps_its_instance(run, resets, expected):
    source = f"""
        class Steps(tune.Trainable):
            def setup(self, config, data):
                self.data = data

            def step(self):
                self.data.append(1)
                return {{"got": len(self.data), "done": True}}

        if {resets} is not None:
            Steps.reset_config = lambda self, config: {resets}
        show(search(tune.with_parameters(Steps, data=[]), trials=2, reuse_actors=True))
    """
    assert run(source) == expected


@pytest.mark.parametrize(
    ("thread", "processes"),
    [
        ("threading.Thread(target=watch, daemon=True)", 2),
        ("threading.Timer(1000, watch)", 2),
        ("threading.Thread(target=threading.Event().wait)", 1),
    ],
)
def test_a_process_is_not_reused_while_a_thread_could_run_the_last_trials_code(
    run, thread, processes
):
    source = f"""
        import threading

        def watch():
            threading.Event().wait()

        def train(config):
            thread = {thread}
            thread.daemon = True
            thread.start()
            return {{"got": os.getpid()}}

        show(search(train, trials=2, reuse_actors=True))
    """
    assert len(set(run(source))) == processes


@pytest.mark.parametrize("reuse", [False, True])
def test_a_trial_ends_as_a_script_does(run, tmp_path, reuse):
    source = f"""
        import atexit, concurrent.futures, threading, time

        def late():
            time.sleep(0.2)
            print("thread")
            tune.report({{"got": "late"}})

        def train(config):
            global pool
            atexit.register(print, "exit handler")
            atexit.unregister(atexit.register(lambda: print("withdrawn")))
            pool = concurrent.futures.ThreadPoolExecutor()
            pool.submit(int)
            threading.Thread(target=late).start()

        show(search(train, trials=2, reuse_actors={reuse}))
    """
    assert run(source) == ["late", "late"]
    assert output_of(tmp_path) == ["thread\nexit handler\n"] * 2


def test_each_trial_of_a_reused_process_runs_its_own_exit_handlers(run, tmp_path):
    source = """
        import atexit

        def train(config):
            atexit.register(print, "bye")
            return {"got": os.getpid()}

        show(search(train, trials=2, reuse_actors=True))
    """
    assert len(set(run(source))) == 1
    assert output_of(tmp_path) == ["bye\n"] * 2


def test_a_trials_open_files_processes_and_finalizers_are_seen_to_at_its_end(run, tmp_path):
    library = "import tempfile, multiprocessing.util\nscratch = tempfile.TemporaryDirectory()"
    source = """
        import gzip, multiprocessing, tempfile, time, library
        HERE = os.getcwd()

        def slow():
            time.sleep(0.2)
            open(f"{HERE}/child", "w").close()

        def train(config):
            global kept
            multiprocessing.Process(target=slow).start()
            kept = gzip.open(f"{HERE}/notes.gz", "wt"), tempfile.TemporaryDirectory()
            kept[0].write("whole")
            return {"got": [kept[1].name, os.path.isdir(library.scratch.name)]}

        trials = search(train, trials=2)
        show([gzip.open("notes.gz", "rt").read(), trials])
    """
    text, trials = run(source, {"site-packages/library.py": library})
    assert text == "whole"
    assert [(Path(own).exists(), librarys) for own, librarys in trials] == [(False, True)] * 2
    assert (tmp_path / "child").exists()


def test_a_thread_that_never_ends_is_cut_off_and_named_once(run):
    source = """
        import threading
        from steadytune.worker import leftovers

        def train(config):
            leftovers.PATIENCE_S = 0.1
            threading.Thread(target=threading.Event().wait).start()
            return {"got": 1}

        show(search(train, trials=2))
    """
    assert run(source, warnings=1) == [1, 1]
    assert "left a thread" in run.said


@pytest.mark.heavy
def test_a_trial_that_used_joblib_exits_by_itself(run, tmp_path):
    source = """
        import atexit

        def square(number):
            return number**2

        def train(config):
            import joblib
            atexit.register(print, "reached its end")
            return {"got": joblib.Parallel(n_jobs=2)(joblib.delayed(square)(n) for n in range(3))}

        show(search(train))
    """
    assert run(source) == [[0, 1, 4]]
    assert output_of(tmp_path) == ["reached its end\n"]


@pytest.mark.heavy
def test_rays_own_calls_report_save_and_describe_the_trial(run):
    pytest.importorskip("ray.tune")
    source = """
        import tempfile
        from ray.tune import report

        def train(config):
            import ray.train, ray.tune
            with tempfile.TemporaryDirectory() as folder:
                open(f"{folder}/state", "w").close()
                report({"got": 1}, checkpoint=ray.tune.Checkpoint.from_directory(folder))
            got = []
            for package in (ray.tune, ray.train):
                with package.get_checkpoint().as_directory() as folder:
                    got.append(os.listdir(folder))
                trial = package.get_context().get_trial_id()
                got.append(trial == tune.get_context().get_trial_id())
            ray.train.report({"got": got})

        show([search(train), tune.load("results/run")[0].metrics["training_iteration"]])
    """
    assert run(source) == [[[["state"], True] * 2], 2]


def test_an_earlier_search_with_sample_from_does_not_make_later_trials_alike(run):
    source = """
        import shutil
        import numpy as np

        SPLIT_SEED = 3
        def train(config):
            return {"got": np.random.rand()}

        search(train, {"x": tune.sample_from(lambda _: np.random.rand())}, seed=SPLIT_SEED)
        shutil.rmtree("results")
        show(search(train, trials=2))
    """
    first, second = run(source)
    assert first != second


@pytest.mark.parametrize("given", ["arguments.seed", ""])
def test_an_optional_seed_that_is_none_does_not_make_trials_alike(run, given):
    source = f"""
        import argparse
        import numpy as np

        arguments = argparse.Namespace(seed=None, split_seed=3)
        np.random.seed({given})
        show(search(lambda config: {{"got": np.random.rand()}}, trials=2))
    """
    first, second = run(source)
    assert first != second


def test_a_seeded_generator_goes_on_after_it_has_drawn_a_data_set(run):
    source = """
        import random

        generator = random.Random(0)
        rows = [generator.random() for _ in range(100_000)]
        got = search(lambda config: {"got": generator.random()})
        show([*got, generator.random()])
    """
    in_trial, in_script = run(source)
    assert in_trial == in_script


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


def test_a_modules_open_file_serves_each_trial_of_a_reused_process(run, tmp_path):
    source = """
        from notes import NOTES

        def train(config):
            return {"got": NOTES.write("x")}

        show(search(train, trials=2, reuse_actors=True))
    """
    assert run(source, {"notes.py": "NOTES = open('notes.txt', 'a')"}) == [1, 1]
    assert (tmp_path / "notes.txt").read_text() == "xx"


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


def test_a_stopped_trial_waits_for_a_working_thread_but_not_for_one_it_would_have_ended(
    run, tmp_path
):
    source = """
        import threading, time
        from steadytune.schedulers import ASHAScheduler
        from steadytune.worker import leftovers

        def save():
            time.sleep(0.5)
            print("saved")

        def train(config):
            leftovers.GRACE_S = 0.1
            leftovers.PATIENCE_S = 3600
            is_done = threading.Event()
            threading.Thread(target=is_done.wait).start()
            threading.Thread(target=save).start()
            tune.report({"got": 1})
            tune.report({"got": 2})
            tune.report({"got": 3})
            is_done.set()

        show(search(train, scheduler=ASHAScheduler(max_t=2), metric="got", mode="max"))
    """
    assert run(source, warnings=1) == [2]
    assert "only waiting" in run.said
    assert output_of(tmp_path) == ["saved\n"]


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


def test_what_a_trials_import_registers_is_there_for_later_trials_too(run):
    modules = {
        "registry.py": "MODELS = {'small': 1}",
        "plugin.py": "import registry; registry.MODELS['large'] = 2",
    }
    source = """
        from registry import MODELS
        assert "small" in MODELS

        def train(config):
            import plugin
            return {"got": list(MODELS)}

        show(search(train, trials=2, reuse_actors=True))
    """
    assert run(source, modules) == [["small", "large"]] * 2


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


def test_a_modules_parser_still_leaves_out_suppressed_defaults(run):
    source = """
        import argparse, options
        options.parser.add_argument("--rate", default=argparse.SUPPRESS)
        options.parser.add_argument("--depth", default=2)
        show(search(lambda config: {"got": list(vars(options.parser.parse_args([])))}))
    """
    module = "import argparse; parser = argparse.ArgumentParser()"
    assert run(source, {"options.py": module}) == [["depth"]]
