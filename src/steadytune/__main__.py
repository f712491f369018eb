"""`python -m steadytune` is the `steadytune` command."""

from steadytune.cli import main

if __name__ == "__main__":
    main()
