"""Results as data frames."""

from typing import Any

from fastgd.errors import import_extra


def to_frame(columns: dict[str, Any], backend: Any) -> Any:
    """`backend` is "pandas", or any other that Narwhals knows."""
    return import_extra("narwhals", "tables").from_dict(columns, backend=backend).to_native()
