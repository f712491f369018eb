"""The `steadytune` command (docs/cli.md). Nothing else in this package is public."""

from collections.abc import Sequence

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command, by default with the process's arguments. It ends with `SystemExit`."""
    from steadytune.cli.app import app

    app(arguments, prog_name="steadytune")
