"""The controller decides what happens next in a run: events go in, and commands come out.

The driver gives `Controller.handle` one event at a time, with the time, and carries out the
commands that come back, in order. The controller's own code uses no clock, file, socket or thread.
It does call users' stoppers and schedulers, and decoding a config for them may read the store.

The life of an attempt, in records (see `steadytune.experiment.records`):

    Started -> Reported ... -> Decided -> Exited -> Settled

`Decided` names the trial's next status. `Exited` says that the worker is gone. The status changes
at `Settled`, which waits for the exit and for the trial's checkpoints to be stored.

The life of a checkpoint:

    Staged -> Stored -> Released

The worker reserves room, writes the files and sends their manifest, which is `Staged`. The driver
makes them durable, which is `Stored`. When retention no longer needs the checkpoint, stored or
not, it is `Released` and then deleted. One that turns out to be damaged is `Lost`.

What always holds:

- An event makes at most one journal entry, and its `Append` is the first command. So every reply,
  launch and deletion follows from something that is already recorded.
- The run's state changes only through records, so folding the journal rebuilds it.
- A message from an attempt that is over records nothing.
- A checkpoint is not released while it is being stored, or while a trial may start from it.

The files:

    controller       `Controller.handle`, which hands each event to the parts below. Start here.
    events           The events and the commands.
    recorder         Applies records, and collects one event's entry and commands.
    message_handler  Answers workers: results, checkpoints and the end of the trainable.
    live_attempts    The attempts that are running, and their deadlines.
    endings          Decisions, failures, retries and exits.
    setbacks         Limits the restarts that use no retry.
    admission        When to ask for a new trial, and which trial gets a free slot.
    pool             What admission needs to know of a backend's resources.
    checkpoints      Which checkpoints to store next, and which to release.
    staging_quota    Bounds the bytes of checkpoints that wait for upload.
    recovery         What to do with the trials that an earlier driver left.
    steering         Applies or refuses users' requests.
    stop_rules       `RunConfig.stop`, with `stopper_memory` for rewinds and resumes.
    metric_watch     Notices that no trial reports the run's metric.
    review           Warns of settings that have no effect.
    guard            Turns an exception in users' code into an orderly stop.
    settings         The settings that the parts share.
"""
