import os
from pathlib import Path

import hypothesis
import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("FASTGD_REFERENCE_DATA")
    if not folder:
        pytest.skip("FASTGD_REFERENCE_DATA does not name the folder of public reference data")
    return Path(folder)
