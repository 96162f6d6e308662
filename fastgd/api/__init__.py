"""The public functions and classes: they check options and hold results."""
