"""theta as users write it, and as solvers hold it: (outputs, 1 + features)."""

from typing import Any

import numpy as np

from fastgd.data.arrays import as_numbers, first_true


def _length_error(name: str, shape: tuple[int, ...], features: int, intercept: bool) -> ValueError:
    needs = f"the intercept and {features} coefficients" if intercept else "one for each feature"
    hint = ""
    if shape[:1] == (features,) and intercept:
        hint = (
            " If X has a column of ones, remove it, since fastgd adds the intercept itself; or "
            "keep it and pass intercept=False."
        )
    return ValueError(
        f"{name} has shape {shape}, but needs {features + intercept} rows: {needs}.{hint}"
    )


def refuse_non_finite_theta(theta: Any, name: str = "theta") -> None:
    values = as_numbers(theta, name)
    if not (finite := np.isfinite(values)).all():
        place = first_true(~finite)
        raise ValueError(f"{name}{list(place)} is {values[place]}, but must be finite")


def held(
    theta: Any, features: int, intercept: bool, outputs: int | None = None, name: str = "theta"
) -> np.ndarray:
    """A new array in the solvers' form. If `outputs` is known, theta may come flattened."""
    values, rows = np.atleast_1d(as_numbers(theta, name)), features + intercept
    if outputs and values.shape == (rows * outputs,):
        values = values.reshape(rows, outputs)
    if len(values) != rows or values.ndim > 2 or not values.size:
        raise _length_error(name, values.shape, features, intercept)
    values = values.reshape(rows, -1)
    if outputs and values.shape[1] != outputs:
        raise ValueError(
            f"{name} has shape {np.shape(theta)}, but needs {outputs} columns: one for each "
            "class or target"
        )
    out = np.zeros((values.shape[1], 1 + features))
    out[:, 1 - intercept :] = values.T
    return out


def public(theta: np.ndarray, intercept: bool) -> np.ndarray:
    """A new array: (parameters,) for one output, and otherwise (parameters, outputs)."""
    values = theta[:, 1 - intercept :]
    return np.array(values[0] if len(theta) == 1 else values.T, order="C")
