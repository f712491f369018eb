"""Calls users' callbacks, schedulers and searchers, and saves their state.

These plug-ins are written for Ray Tune's interfaces: they expect `Trial` objects, and keep state
that the journal cannot rebuild. This package translates between them and the records.

- `allocation` calls the function of a `ResourceChangingScheduler`.
- `callbacks` calls the hook that belongs to each record, and stores changes to a result.
- `kinds` checks what the user gave, and tells which of it has hooks.
- `loggers` turns the errors of a `LoggerCallback` into warnings.
- `scheduler` makes a `Policy` of a scheduler that overrides Ray Tune's hooks.
- `searcher` keeps a searcher up to date between its suggestions.
- `snapshots` saves the state of callbacks and schedulers for a resume.
- `trials` makes the `Trial` objects that the hooks get.
"""
