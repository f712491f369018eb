"""How time, memory and open files grow with a search, and how fast a large one resumes.

Run it with `make bench-scale`, on an otherwise idle machine. It fails only if a search ends with
the wrong number of trials or reports.
"""

import argparse

import growth
import resume
import simulated

PARTS = {"simulated": simulated.measure, "growth": growth.measure, "resume": resume.measure}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--share", type=float, default=1, help="of the work; it may be above 1")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}")
    for part in options.parts or PARTS:
        PARTS[part](options.share, options.repeats)


if __name__ == "__main__":
    main()
