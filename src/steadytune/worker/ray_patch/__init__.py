"""`patch_ray`, which makes Ray's import paths lead to steadytune, in a driver and in its trials.

A finder at the front of `sys.meta_path` answers for `ray` and every path below it, with modules
that look each name up in steadytune. What Ray has beside Tune, such as `ray.init`, is in
`steadytune.compat.as_ray`, which is imported only when the user's code asks for such a name.

- `switch`: turns the patch on, passes it to other processes, and loads Ray Core for a cluster.
- `paths`: which of steadytune's modules stands for which of Ray's, and advice for the rest.
- `modules`: the finder, and the modules that it makes.
- `placeholders`: classes that are not offered, which fail only when they are used.
- `startup/`: goes on a trial's `PYTHONPATH`, to patch each Python that the trial starts.
"""
