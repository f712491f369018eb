"""Finds the trial that a user names."""

import os

from steadytune.errors import did_you_mean
from steadytune.experiment.state import RunState, TrialState


def find_trial(state: RunState, word: str) -> TrialState:
    """The trial with this id, name, folder or index, tried in that order."""
    if word in state.trials:
        return state.trials[word]
    trials = list(state.trials.values())
    found = [trial for trial in trials if trial.created.name == word]
    if not found:
        folder = os.path.basename(word.rstrip("/"))
        found = [trial for trial in trials if trial.created.folder == folder]
    if not found and word.isdecimal() and int(word) < len(trials):
        return trials[int(word)]
    if len(found) == 1:
        return found[0]
    if found:
        raise ValueError(
            f"{len(found)} trials are named {word!r}. Give an id, such as {found[0].id}."
        )
    if not trials:
        raise ValueError(f"There is no trial {word!r}: the run has none yet.")
    names = (trial.created.name for trial in trials)
    advice = "" if word.isdecimal() else did_you_mean(word, names)
    raise ValueError(
        f"There is no trial {word!r}.{advice} Give an id, a name, a folder, or an index from 0 to "
        f"{len(trials) - 1}."
    )
