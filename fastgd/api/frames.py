"""Results as data frames."""

from typing import Any

import numpy as np

from fastgd.errors import import_extra


def to_frame(columns: dict[str, Any], backend: Any) -> Any:
    """`backend` is "pandas", or any other that Narwhals knows."""
    return import_extra("narwhals", "tables").from_dict(columns, backend=backend).to_native()


def tidy(model: Any, figures: dict[str, np.ndarray], ratios: list[str], backend: Any) -> Any:
    """A row for each entry of a model's theta. The figures in `ratios` are also exponentiated."""
    names, outputs = model.parameter_names(), model.output_names()
    columns: dict[str, Any] = {"term": [name for name in names for _ in outputs or [""]]}
    columns |= {"output": outputs * len(names)} if outputs else {}
    columns |= {name: np.array(own).ravel() for name, own in figures.items()}
    if model.loss.link in ("log", "logit"):
        with np.errstate(over="ignore"):
            columns |= {f"exp_{name}": np.exp(columns[name]) for name in ratios}
    return to_frame(columns, backend)
