"""Tells why an attempt went wrong: by its own error, a fault of the machine, or a signal."""
