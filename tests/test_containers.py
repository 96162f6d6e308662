"""One table gives one model and one set of predictions, whatever holds it."""

import csv
import itertools

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import fastgd as fg
from tests.helpers import close, with_ones

LEVELS = {
    "whole": [2, 10, -3],
    "float": [0.1, 2.0, 1e-7],
    "bool": [True, False],
    "text": ["'90s", "kids'", 'say "hi"', "a,b", "x;y|z", "two\nlines", "Łódź"],
    "code": ["250.1", "250.10", "250", "250.0", "007"],
    "id": [1234567890123456789, 1234567890123456790, 1234567890123456791],
}
PANDAS_TYPES = {"whole": "Int64", "id": "Int64", "bool": "boolean"}


def draw(seed):
    """Columns as lists with None for what is missing, and the names of the categorical ones."""
    random = np.random.default_rng(seed)
    rows = int(random.integers(150, 400))
    columns = {"x": random.normal(size=rows).tolist(), "n": random.integers(9, size=rows).tolist()}
    coded = [str(name) for name in random.choice(list(LEVELS), 3, replace=False)]
    for name in coded:
        # The last level is odd: it occurs only in the first or the last few rows.
        codes = random.integers(len(LEVELS[name]) - 1, size=rows)
        codes[random.choice([slice(6), slice(-6, None)])][random.permutation(6)[:3]] = -1
        columns[name] = [LEVELS[name][code] for code in codes]
    columns["part"] = random.choice(["north", "south/east", "it's"], rows).tolist()
    columns["y"] = random.normal(size=rows).tolist()
    for name in random.choice(["x", "n", *coded], 2, replace=False):
        gap = random.choice([slice(8, 9), slice(8, 70), slice(-60, -8)])
        columns[name][gap] = [None] * len(columns[name][gap])
    columns["row"] = list(range(rows))
    return columns, coded


def as_pandas(columns):
    typed = {name: pd.Series(own, dtype=PANDAS_TYPES.get(name)) for name, own in columns.items()}
    return pd.DataFrame(typed)


def halves(columns):
    return [{name: own[rows] for name, own in columns.items()} for rows in np.s_[:60, 60:]]


def categoricals(columns, coded):
    """Missing cells make pandas hold whole numbers as floats, in some chunks and not in others."""
    table = as_pandas(columns)
    for name in coded:
        loose = pd.Series(columns[name]) if name == "whole" else table[name]
        table[name] = loose.astype("category")
    return table


def write_csv(path, columns, separator=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = zip(*columns.values(), strict=True)
        csv.writer(file, delimiter=separator).writerows([list(columns), *rows])
    return path


def containers(columns, coded, folder):
    (folder / "shards").mkdir(parents=True)
    first, second = halves(columns)
    write_csv(folder / "shards" / "0.csv", first, ";")
    # With its index, and with 2.0 for a whole number beside a missing cell.
    as_pandas(second).astype({"whole": float} if "whole" in coded else {}).to_csv(
        folder / "shards" / "1.csv"
    )
    frame, arrow = as_pandas(columns), pa.table(columns)
    frame.set_axis(pd.Index(frame.row * 2, name="key")).to_parquet(folder / "rows.parquet")
    parquet.write_to_dataset(arrow, folder / "partitioned", ["part"])
    feather.write_feather(arrow, folder / "rows.feather", chunksize=50)
    encoded = {name: arrow[name].dictionary_encode() for name in coded}
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(frame, 3)
    return {
        "pandas": frame,
        "objects": pd.DataFrame(
            {name: pd.Series(own, dtype=object) for name, own in columns.items()}
        ),
        "polars": pl.DataFrame(columns),
        "polars categoricals": pl.DataFrame(columns).with_columns(
            pl.col(pl.String).cast(pl.Categorical)
        ),
        "arrow": arrow,
        "dictionaries": pa.table(columns | encoded),
        "dict": columns,
        "csv": write_csv(folder / "rows.csv", columns),
        "shards": folder / "shards",
        "parquet": folder / "rows.parquet",
        "feather": folder / "rows.feather",
        "partitioned": folder / "partitioned",
        "chunks": fg.Chunks([pl.DataFrame(first), as_pandas(second)]),
        "dask": lazy,
        "chunks of categoricals": fg.Chunks([categoricals(own, coded) for own in (first, second)]),
    }


def expected_fit(columns, coded):
    """The predictions of least squares on one-hot columns, with nothing of fastgd's."""
    complete = np.array([None not in row for row in zip(*columns.values(), strict=True)])
    cells = [np.array(columns[name], float) for name in ("x", "n")]
    for name in [*coded, "part"]:
        levels = set(itertools.compress(columns[name], complete))
        cells += [[cell == level for cell in columns[name]] for level in levels]
    X, y = with_ones(np.column_stack(cells)), np.array(columns["y"])
    theta = np.linalg.lstsq(X[complete], y[complete], rcond=1e-10)[0]
    return np.where(complete, X @ theta, np.nan)


@pytest.mark.parametrize("seed", range(12))
def test_fit_through_any_and_predict_through_any_other(seed, tmp_path, monkeypatch):
    if seed % 2:
        monkeypatch.setattr("fastgd.data.files.table._KEPT_BYTES", 0)
    columns, coded = draw(seed)
    expected, order = expected_fit(columns, coded), np.random.default_rng(seed).permutation
    rows, names = order(len(expected)), order(list(columns)).tolist()
    reordered = {name: [columns[name][row] for row in rows] for name in names}
    held = containers(columns, coded, tmp_path / "plain")
    held |= {
        f"reordered {k}": v for k, v in containers(reordered, coded, tmp_path / "other").items()
    }
    options = {"categorical": coded, "exclude": ["row"], "missing": "drop"}
    # A Categorical declares an order of its own, so the base is stated.
    base = {name: LEVELS[name][0] for name in coded}
    models = {name: fg.fit(table, "y", base=base, **options) for name, table in held.items()}
    for name, model in models.items():
        assert sorted(model.feature_names) == sorted(models["pandas"].feature_names), name
        assert model.rows_dropped == np.isnan(expected).sum(), name
    # Each container meets three models here, and others under other seeds.
    others = itertools.cycle(order(list(models)).tolist())
    for (name, table), _ in itertools.product(held.items(), range(3)):
        found = np.asarray(models[fitted := next(others)].predict(table))
        wanted = expected[rows] if "reordered" in name else expected
        if "partitioned" in name:  # its rows come folder by folder
            found, wanted = np.sort(found), np.sort(wanted)
        np.testing.assert_allclose(found, wanted, atol=1e-8, err_msg=f"{fitted}, then {name}")


def test_the_reference_would_notice_two_levels_merged():
    columns, coded = next(own for own in map(draw, range(12)) if "id" in own[1])
    merged = columns | {"id": [own and float(own) for own in columns["id"]]}
    with pytest.raises(AssertionError):
        close(expected_fit(merged, coded), expected_fit(columns, coded), atol=1e-8)
