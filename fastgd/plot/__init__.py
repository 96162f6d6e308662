"""Pictures of fits, on Matplotlib. Each function takes `ax=` and returns the axes.

X and y are arrays or in-memory data frames. Of many rows, only a sample is drawn.
"""

from fastgd.plot.costs import history, learning_rates
from fastgd.plot.data import fit
from fastgd.plot.landscape import contour, surface
from fastgd.plot.paths import cv, path

__all__ = ["contour", "cv", "fit", "history", "learning_rates", "path", "surface"]
