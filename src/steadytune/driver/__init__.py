"""The driver: the process that calls `fit`. It does the I/O that the controller decides on.

One `Tuner.fit` goes through these files, in this order:

1. `streams` makes sure that the three standard descriptors are open.
2. `settings` checks the user's settings against each other. Nothing is written yet.
   `questions` refuses those that the scheduler or the searcher would not honour.
3. `fit` opens the experiment for writing and chooses the run: a new one, or one to resume.
4. `setup` has `methods` make the scheduler, the search and the stop rules, and replays the journal
   into them. It builds the controller and the loop, and records that this driver has the run. With
   that record it stores the `definition`, from which `Tuner.restore` gets the settings.
   `resume_checks` refuses a resume with another seed, metric or number of repeats.
5. `loop` hands events to the controller and carries out its commands, until the run is closed.
6. `fit` shows the summary, and then makes the `ResultGrid` or raises what stopped the run.

While the loop runs, it has these helpers:

- `group_commit`: writes the entries that are ready in one go, before anyone hears of them.
- `launcher`: gets an attempt's folder and checkpoint ready, and starts it.
- `lanes`: threads for slow work, such as storing a checkpoint.
- `trial_factory`: turns the search's next config into a trial.
- `requests`: reads users' requests from the mailbox. `changes` works out an `add` or a `set`.
- `hooks/`: calls users' callbacks, schedulers and searchers, and saves their state.
- `exporting`: writes each trial's `result.json` and similar files, and uploads them to a bucket.
- `signals`: turns Ctrl-C and SIGTERM into an orderly stop.
- `idle_scheduler`: warns at the end if the scheduler never had a chance to act.
"""
