"""A run that is open for writing: its lock, its takeover, and the storing of its checkpoints.

The driver gets a `RunWriter` from `open_writer`, and need not know where the run is. In a folder,
trials write straight into the experiment. With a bucket they write to a workspace on this machine,
and their files are uploaded from there.

    base.py        `RunWriter`, the interface.
    opening.py     `open_writer`, which takes the lock or the workspace and picks the writer.
    folder.py      `FolderWriter`.
    bucket.py      `BucketWriter`.
    leftovers.py   Finds the files that the journal does not account for.
    sweep.py       Deletes those, or sets them aside.

These serve only runs in a bucket:

    workspace.py   The local folder in which the trials run.
    staging.py     Uploads and downloads checkpoints.
    file_sync.py   Uploads and restores a trial's other files.
"""
