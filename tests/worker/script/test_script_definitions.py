"""The script's own classes and functions work in a trial, and in the processes that it starts."""

import pytest
from worker.script.scripts import SETTINGS, both_methods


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
