"""Reads a run, finished or live, and answers questions about its trials.

- `grid`: `ResultGrid` and `load`, which users get a whole run from.
- `result`: `Result`, for one trial, and `RunView`, which all results of a run share.
- `ranking`: which trial is the best, for the grid, the closing summary and the command.
- `answers`: the Pareto front, who meets the constraints, and the means of repeats.
- `comparison`: what several runs have spent, and the best of each by the same goals.
- `lookup`: finds a trial by its id, name, folder or index.
- `notebook`: the table that a notebook shows for a `ResultGrid`.
- `live`: `LiveRun`, which keeps up with a run that may still go on, for the command.

Nothing here writes to a run or takes its lock.
"""
