"""The per-trial files that other programs read, which are derived from the journal.

trial_files.py   `Exports`, which gathers the records and writes each trial's files.
rows.py          A result as a line of `result.json` and as a row of `progress.csv`.
cells.py         Keeps a spreadsheet from taking a CSV cell for a formula.
tensorboard.py   The bytes of a TensorBoard events file.
"""
