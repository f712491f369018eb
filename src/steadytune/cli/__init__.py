"""The `steadytune` command (docs/cli.md). Only `main` is public.

- `app`: the verbs, their options and their help. It also says how to add a verb.
- `ls`, `status`, `best`, `logs`, `show`, `export`, `verify`, `clean` and `report`: one module for
  each verb, with a function of the same name that does the work.
- `send`: reports for a trial. `main` calls it before `app` is imported, so that it starts quickly.
- `run`: the verb that runs a sweep file, which `compat/sweep` reads.
- `options`: what the verbs' declarations share.
- `steering_verbs`, `steer`: the six verbs that send a request to the run's driver.
- `lookup`: finds the store or the trial that was typed.
- `output`: prints lines, tables and JSON.
- `run_summary`: the facts about a run that `ls` and `status` both print.

`run` and `clean` are the only verbs that write to a run's journal.
"""

import sys
from collections.abc import Sequence

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command, by default with the process's arguments. It ends with `SystemExit`."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["send"] and not {"-h", "--help"}.intersection(words):
        from steadytune.cli.send import send

        sys.exit(send(words[1:]))
    from steadytune.cli.app import app

    app(arguments, prog_name="steadytune")
