"""W&B's sweep files, for `steadytune run` (docs/sweeps.md). Nothing here is public.

A file becomes a tree of entries that know their lines, and then the settings of a `Tuner`.

- `plan`: puts the parts together. Start here.
- `document`: reads YAML into entries, within limits.
- `entries`: one value with its line, the checks on it, and the errors and notes that name the line.
- `scalars`: what an unquoted word means.
- `parameters`, `goals`, `command_line`, `section`: read the keys of those names, and `steadytune:`.
- `trainable`: the command as a trial runs it.

Stored experiments hold objects of these, so their classes and attributes keep their names:

- `distributions`: those that `steadytune.search.sample` lacks.
- `searches`: the three methods, and what ends them.
- `early_terminate`: W&B's Hyperband, as a scheduler.
"""
