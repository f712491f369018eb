"""The driver's standard streams, which a launcher may have closed."""

import os


def fill_standard_descriptors() -> None:
    """Open the null device on each of descriptors 0 to 2 that is closed.

    Otherwise the next socket or file would get that number. A child's own streams would then
    replace it, and whatever a library prints would be written into it.
    """
    while True:
        descriptor = os.open(os.devnull, os.O_RDWR)  # This takes the lowest free number.
        if descriptor > 2:
            os.close(descriptor)
            return
        os.set_inheritable(descriptor, True)
