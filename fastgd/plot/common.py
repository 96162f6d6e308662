"""What the pictures share."""

from typing import Any

import numpy as np

from fastgd.errors import import_extra

pyplot = import_extra("matplotlib.pyplot", "plot")

MOST_POINTS = 3000


def axes_or_new(ax: Any, **options: Any) -> Any:
    return pyplot.figure(layout="constrained").add_subplot(**options) if ax is None else ax


def literal(text: Any) -> str:
    """A name as Matplotlib will show it, and not read it as a formula or hide it from a legend."""
    return ("\u200b" * str(text).startswith("_")) + str(text).replace("$", r"\$")


def steps_to_draw(count: int) -> np.ndarray:
    """The steps worth drawing: the early ones, where most happens, and some of the rest."""
    spread = np.geomspace(1, count, MOST_POINTS) - 1, np.linspace(0, count - 1, MOST_POINTS)
    return np.unique(np.round(spread).astype(int))
