"""Tells libraries' code from the user's own, by the path of its file."""

import os

from steadytune import errors

PACKAGE = os.path.dirname(errors.__file__) + os.sep  # the folder of steadytune itself
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def is_installed_file(file: str) -> bool:
    """Whether the file belongs to an installed package, of this environment or any other."""
    return "site-packages" + os.sep in file or "dist-packages" + os.sep in file


def is_library_file(file: str) -> bool:
    """Whether code from this file is Python's, an installed package's or steadytune's."""
    return is_installed_file(file) or file.startswith((_STANDARD_LIBRARY, PACKAGE, "<frozen "))
