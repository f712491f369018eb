"""The search that `AutoScheduler` brings along: random draws, guided by a Gaussian process.

A suggestion depends only on the seed and on the journal, so a resumed run suggests what an
uninterrupted one would have. The package needs NumPy, so it is imported only when it is used.

- `source`: the `ConfigSource`, which learns from the records.
- `cube`: a search space as the unit cube that the model sees.
- `proposal`: chooses the next point.
- `gaussian_process`: the model.
- `algebra`: its linear algebra, without threads.
"""
