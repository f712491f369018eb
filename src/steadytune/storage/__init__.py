"""Where a run's bytes live, and how they are read and written.

The packages build on each other, from the first to the last:

    stores/             Bytes under keys, in a folder or a bucket.
    journal/            The entries from which a run's state is folded.
    exports/            Per-trial files for people and other programs, such as `result.json`.
    writer/             A run that is open for writing.

    run.py              `Run`: finding a run in an experiment, its keys, and reading it.
    mailbox.py          Users' requests, which wait there for the driver.
    layout.py           Names in a trial's folder.
    scratch.py          Where a machine keeps the files of runs that are stored elsewhere.
    manifest.py         Copying, hashing and verifying a checkpoint's files.
    download.py         Fetching a checkpoint's files from any store.
    plugin_state.py     Snapshots of a user's own searcher or scheduler.
    plugin_handles.py   The parts of such a plug-in that cannot be pickled.

docs/format.md describes what is stored.
"""
