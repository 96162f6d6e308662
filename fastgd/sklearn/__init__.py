"""scikit-learn's linear estimators, fitted by fastgd: change the import and nothing else.

Each is a subclass of its namesake, so its parameters and defaults are those of the installed
scikit-learn. Parameters that only tune a solver are checked and then have no effect.
"""

from typing import TYPE_CHECKING

from fastgd.errors import import_extra

if not TYPE_CHECKING:
    import_extra("sklearn", "sklearn")

from fastgd.sklearn.cluster import KMeans
from fastgd.sklearn.cross_validated import ElasticNetCV, LassoCV, LogisticRegressionCV, RidgeCV
from fastgd.sklearn.deviance import GammaRegressor, PoissonRegressor, TweedieRegressor
from fastgd.sklearn.logistic import LogisticRegression
from fastgd.sklearn.quantile import QuantileRegressor
from fastgd.sklearn.squares import ElasticNet, Lasso, LinearRegression, Ridge

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "KMeans",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "PoissonRegressor",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "TweedieRegressor",
]
