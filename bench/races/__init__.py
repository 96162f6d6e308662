"""The races, by subject. Each module's `races(full)` yields those of the quick or the full size."""

import importlib

#: Those that fork their peers come first. The later ones start thread pools that hang in a fork.
_MODULES = """passes products fits paths unlabelled panels more_losses sources files backends
    groups formulas categories"""


def all_races(full):
    for name in _MODULES.split():
        yield from importlib.import_module(f"bench.races.{name}").races(full)
