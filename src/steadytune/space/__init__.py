"""Search spaces: ranges, grids, and how they become configs."""
