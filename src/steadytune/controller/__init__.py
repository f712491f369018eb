"""The controller, which decides; the driver, which carries that out; and adapters for plug-ins."""
