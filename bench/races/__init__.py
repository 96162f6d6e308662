"""The races, by subject. Each module's `races(full)` yields those of the quick or the full size."""

from bench.races import backends, categories, fits, panels, passes, products, sources


def all_races(full):
    for module in (passes, products, fits, panels, sources, backends, categories):
        yield from module.races(full)
