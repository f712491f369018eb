"""What scripts take from Ray beside `ray.tune`. `steadytune.worker.ray_patch` leads them here.

- `core` is `ray` itself: `init`, `put`, `get` and the like, with no cluster.
- `init_options` sorts the arguments of `ray.init`.
- `train` is both `ray.train` and `ray.air`.
- `session` is `ray.air.session`.
- `exceptions` is `ray.exceptions`.
"""
