import json
import textwrap

import pytest
from support import run_script

# Put before each script. `search` returns each trial's "got", and `show` hands a value to the test.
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
    """Runs a script beside `modules`, and returns what it shows.

    The script must first print exactly `warnings` other lines, which are kept in `run.said`.
    """

    def run(source, modules=None, method="fork", warnings=0):
        for name, text in (modules or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        *said, shown = run_script(tmp_path, PRELUDE + textwrap.dedent(source), method).splitlines()
        assert len(said) == warnings, said
        run.said = "\n".join(said)
        return json.loads(shown)

    return run
