"""A reused process gives each trial a fresh start, or is not reused."""

import pytest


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


def test_a_modules_open_file_serves_each_trial_of_a_reused_process(run, tmp_path):
    source = """
        from notes import NOTES

        def train(config):
            return {"got": NOTES.write("x")}

        show(search(train, trials=2, reuse_actors=True))
    """
    assert run(source, {"notes.py": "NOTES = open('notes.txt', 'a')"}) == [1, 1]
    assert (tmp_path / "notes.txt").read_text() == "xx"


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
