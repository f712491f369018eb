"""A trainable that cannot be pickled is refused with the name of the variable to blame."""

import functools
import re
import threading
import types

import pytest

from steadytune.worker.pickling import pickle_setup
from steadytune.worker.setup import WorkerSetup


def with_a_closure(lock):
    held = {"items": [1, lock]}
    return lambda config: held


def with_a_default(lock):
    return lambda config, guard=lock: guard


def with_a_partial(lock):
    return functools.partial(print, model=types.SimpleNamespace(guard=lock))


def with_a_method(lock):
    class Model:
        def train(self, config):
            return 0

    model = Model()
    model.guard = lock
    return model.train


@pytest.mark.parametrize(
    ("make_trainable", "culprit"),
    [
        (with_a_closure, "held['items'][1]"),
        (with_a_default, "guard"),
        (with_a_partial, "model.guard"),
        (with_a_method, "self.guard"),
    ],
)
def test_the_error_names_the_innermost_value_that_cannot_be_pickled(make_trainable, culprit):
    setup = WorkerSetup(make_trainable(threading.Lock()), experiment="exp", launch_dir=".")
    with pytest.raises(TypeError, match=re.escape(f"`{culprit}`, a lock, cannot be pickled")):
        pickle_setup(setup)
