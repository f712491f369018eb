"""The facts of a run: its records, the state that they fold into, and retention. No I/O.

`Trial` is the only public name here. To begin, read `records`, `state` and `fold`.

    records           Every fact and decision that a journal can hold: the stored format.
    state             `RunState`, and how it ranks trials and checkpoints.
    trial_state       What it holds of each trial and each checkpoint.
    fold              What each record does to it.
    transitions       Which status may follow which.
    requests          What a user may ask of a run, as plain data.
    steps             One result as the state keeps it, and the dict that users see of it.
    retention         Which checkpoints are needed. `ladder` keeps them sorted for it.
    checkpoint_names  The names of checkpoints' folders.
    values            Configs and metrics as JSON that keeps their types.
    objects           Config values that must be pickled. `outline` notices changes to them, and
                      `references` deals with those in Ray's object store.
    trial             The public `Trial`. `trial_copy` is what a pickled one takes along.
    keys              The names of a result's keys and of a trial's files.
    history           Observers that gather what the state does not keep.
    metric_stats      Running statistics of a trial's metrics.
    lineage           Where a cloned trial came from.
    goal              Constraints, and the Pareto front of several objectives.
    repeats           The trials of one config: their seeds, and the spread of their results.
    winner            Which trial is the best.
"""

from typing import TYPE_CHECKING

from steadytune import _imports

if TYPE_CHECKING:
    from steadytune.experiment.trial import Trial

__all__ = ["Trial"]

_imports.load_when_used(__name__, {"Trial": "trial"})
