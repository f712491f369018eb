"""A run's journal: the list of entries that only grows, and from which its state is folded.

Entries. An entry holds the records of one event, which count together or not at all. It is stored
as one line of JSON that starts with a checksum of the rest. It also names the checksum of the entry
before it, so no entry can go missing unnoticed, except at the very end.

Segments. The lines are kept in numbered files. Each driver begins a new segment, and never writes
to an earlier driver's. A segment's first line is a header that says how many bytes of the segment
before it count. Whatever lies beyond that is ignored, so nothing ever has to be cut off or changed.

Torn tails and damage. A crash can leave bad lines at the end of a folder's segment, among those
that were not synced yet. A reader takes the first of them as the journal's end. A bad line is
damage, and raises `DamagedError`, if it is known to have been whole once: a later entry says that
it was synced, the next header counts it, or it is in a bucket's segment, which is written at once.

Syncing. In a folder, `append` writes its lines to the file, where they outlive any process, and
`sync` makes them outlive the machine. In a bucket, `append` only queues the lines, and `sync`
stores the queue as a new segment. The driver syncs on a timer, and before it deletes anything.

Takeover and fencing. The journal has one writer: the driver that made its last segment. A segment
is made only if its number is free, so of two rivals just one succeeds. In a bucket that is enough,
because the old driver's next write is refused. In a folder the old driver could go on appending to
its own file, so the new one first puts a fence beside that file, and writers look for a fence after
each write. Readers take no lock.

The spool. With a bucket, a report returns before its entry is stored. So each entry is first
written to a spool on the driver's machine, and the next driver there sends what the bucket lacks.

    format.py     The bytes of a line and a header, and the names of segments.
    reader.py     `Reader`, which checks and yields the entries, from any store.
    follower.py   `Follower`, a reader that keeps up with a live run, and fetches only what is new.
    base.py       `Journal`, the interface of the writing end.
    folder.py     `FolderJournal`, and fences.
    bucket.py     `BucketJournal`.
    spool.py      `Spool`.
"""
