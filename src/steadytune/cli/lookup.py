"""From what was typed to a store or a trial."""

import os

from steadytune.errors import did_you_mean
from steadytune.experiment.state import RunState, TrialState
from steadytune.storage.stores.base import Store
from steadytune.storage.stores.locations import open_store


def store_at(path: str, options: list[str] | None) -> Store:
    pairs = [option.partition("=") for option in options or ()]
    if not all(key and sign for key, sign, _ in pairs):
        # Without the option itself, which may be a secret.
        raise ValueError("--storage-option takes KEY=VALUE, as in region=us-east-1.")
    if pairs and "://" not in path:
        raise ValueError(f"--storage-option is for buckets, and {path!r} is a folder.")
    return open_store(path, {key: value for key, _, value in pairs} or None)


def find_trial(state: RunState, word: str) -> TrialState:
    """The trial with this id, name, folder or index, tried in that order."""
    if word in state.trials:
        return state.trials[word]
    trials = list(state.trials.values())
    folder = os.path.basename(word.rstrip("/"))
    found = (
        [trial for trial in trials if trial.created.name == word]
        or [trial for trial in trials if trial.created.folder == folder]
        or (trials[int(word) : int(word) + 1] if word.isdecimal() else [])
    )
    if len(found) == 1:
        return found[0]
    if found:
        raise ValueError(
            f"{len(found)} trials are named {word!r}. Give an id, such as {found[0].id}."
        )
    if not trials:
        raise ValueError(f"There is no trial {word!r}: the run has none yet.")
    near = "" if word.isdecimal() else did_you_mean(word, (t.created.name for t in trials))
    raise ValueError(
        f"There is no trial {word!r}.{near} Give an id, a name, a folder, or an index from 0 to "
        f"{len(trials) - 1}."
    )
