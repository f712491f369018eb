"""The controller decides what happens next in a run: events go in, and commands come out."""
