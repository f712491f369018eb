"""`Stopped`, which `report` raises in a worker and in its descendants alike."""


class Stopped(SystemExit):
    """Unwinds the trainable when the driver ends its attempt."""
