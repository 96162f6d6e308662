"""Linear models by gradient descent on large data: `import fastgd as fg`, then `fg.fit(X, y)`."""

import importlib
from typing import Any

from fastgd import kernels, linalg
from fastgd.api.blocks import Objective, cost, cost_and_gradient, predict
from fastgd.api.cross_validation import CrossValidation, fit_cv
from fastgd.api.fit import fit
from fastgd.api.groups import Groups, fit_groups
from fastgd.api.ica import Sources, ica
from fastgd.api.incremental import Incremental
from fastgd.api.kmeans import Clusters, kmeans
from fastgd.api.loading import load
from fastgd.api.minimize import Minimum, minimize
from fastgd.api.model import Model
from fastgd.api.paths import Path, fit_path
from fastgd.api.precompile import precompile
from fastgd.api.products import gram, matmul, matvec, rmatvec
from fastgd.api.summary import Summary, summary
from fastgd.data.sources.chunks import Chunks
from fastgd.errors import ConvergenceWarning, DivergenceError
from fastgd.losses.loss import Huber, Loss, NegativeBinomial, Quantile, Tweedie
from fastgd.runtime.threads import threads
from fastgd.solvers.driver import Step
from fastgd.solvers.sgd import SGD
from fastgd.solvers.textbook import GradientDescent

__version__ = "0.2.0"
__all__ = [
    "SGD",
    "Chunks",
    "Clusters",
    "ConvergenceWarning",
    "CrossValidation",
    "DivergenceError",
    "GradientDescent",
    "Groups",
    "Huber",
    "Incremental",
    "Loss",
    "Minimum",
    "Model",
    "NegativeBinomial",
    "Objective",
    "Path",
    "Quantile",
    "Sources",
    "Step",
    "Summary",
    "Tweedie",
    "cost",
    "cost_and_gradient",
    "fit",
    "fit_cv",
    "fit_groups",
    "fit_path",
    "gram",
    "ica",
    "kernels",
    "kmeans",
    "linalg",
    "load",
    "matmul",
    "matvec",
    "minimize",
    "precompile",
    "predict",
    "rmatvec",
    "summary",
    "threads",
]


def __getattr__(name: str) -> Any:
    if name in ("plot", "sklearn"):  # these need extras, so they load on first use
        return importlib.import_module(f"fastgd.{name}")
    raise AttributeError(f"module 'fastgd' has no attribute {name!r}")
