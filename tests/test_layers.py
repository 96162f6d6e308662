"""Imports run only from the top of docs/architecture.md's table to its bottom."""

import re
from pathlib import Path

import pytest

import fastgd

FRONT_ENDS = ["cli", "sklearn", "plot", "linalg"]
BELOW = ["api", "solvers", "metrics", "objective", "data", "kernels", "losses", "runtime"]
UNKNOWN_TO = {
    **{name: {"solvers", "metrics", "objective", "kernels"} for name in FRONT_ENDS},
    **{name: {*FRONT_ENDS, *BELOW[:at]} for at, name in enumerate(BELOW)},
}
UNKNOWN_TO["solvers"].add("data")


def imported_by(layer):
    root = Path(fastgd.__file__).parent
    files = [*root.glob(f"{layer}.py"), *root.glob(f"{layer}/**/*.py")]
    pattern = re.compile(r"^\s*(?:from|import) fastgd\.(\w+)", re.MULTILINE)
    return {name for file in files for name in pattern.findall(file.read_text("utf-8"))}


@pytest.mark.parametrize("layer", UNKNOWN_TO)
def test_a_layer_imports_only_what_it_may_know(layer):
    imported = imported_by(layer)
    assert imported and not imported & UNKNOWN_TO[layer]
