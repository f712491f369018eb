"""The server behind `steadytune dashboard`. `display.report` makes its page and its JSON.

- `server`: listens, and turns requests into calls of `api`.
- `guard`: refuses a request without the token, or from another origin or host.
- `api`: the questions that the page may ask, and their answers.
- `catalogue`: the runs under a path, each followed from when it is first asked for.
- `logs`: the end of a trial's log.
"""
