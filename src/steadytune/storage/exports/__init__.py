"""Ray Tune's per-trial files, written from the records for people and other tools to read.

Nothing here is the truth about a run. The files are buffered, never synced, and rebuilt from the
journal when a crash may have left them behind. A fault in one stops nothing, unless the disk is
full.

    batches.py       `Exports`, which the driver uses. It has batches of changes written in order.
    changes.py       What the records change in each trial's files.
    rebuild.py       Finds the files that an earlier driver left incomplete, and makes them anew.
    trial_files.py   `ExportFiles`, which applies changes to the files.
    process.py       `ExportProcess`, which does that for a busy driver.
    rows.py          A result as a line of `result.json` and as a row of `progress.csv`.
    cells.py         Keeps a spreadsheet from taking a CSV cell for a formula.
    tensorboard.py   The bytes of a TensorBoard events file.
"""
