"""Search spaces: ranges, grids, and how they become configs.

A user's `param_space` is compiled into a tree of nodes. Its grid points are numbered, and a search
makes a config from the number of a point and a `Chooser`, which gives each range its value. The
tree also works backwards, from a stored config to its grid point, so that a resume knows which
points are left even if the space was edited.

From a space to configs:

- `domains`: the ranges. `quantiles`, `weighted`: those with other shapes, for sweep files.
- `mappings`, `foreign_ranges`: take in other libraries' dicts and ranges.
- `interpolations`: takes in an OmegaConf config.
- `compiler`, `nodes`: check a space, and make its tree.
- `compiled`: `Space`, which makes configs from the tree. Start here.
- `config_view`: the config as a `sample_from` function sees it.
- `grid_order`: which grid point comes next.
- `listing`: counts the configs of a finite space, and goes through them.
- `seeds`: randomness that does not depend on earlier draws.
- `dimensions`, `merging`: the space as a searcher sees it, and laying its values over the space.

Comparing and warning:

- `matching`: whether a stored value is the same as one in today's space.
- `constants`: warns of constants that have changed at a resume.
- `unreached_ranges`: warns of ranges in places where nothing searches them.
"""
