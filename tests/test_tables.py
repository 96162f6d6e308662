"""Data frames."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastgd as fg
from tests.helpers import KINDS, close, problem, same_fit


def in_pieces(make, join):
    return lambda columns: join(
        [make({n: v[part] for n, v in columns.items()}) for part in (slice(7), slice(7, None))]
    )


@pytest.fixture(
    params=[
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        in_pieces(pa.table, pa.concat_tables),
        in_pieces(pl.DataFrame, pl.concat),
    ],
    ids=["pandas", "polars", "arrow", "arrow in pieces", "polars in pieces"],
)
def frame(request):
    return request.param


def shop(rows=300, levels=3):
    random = np.random.default_rng(0)
    codes = np.arange(rows) % levels
    columns = {
        "size": random.normal(50, 9, rows),
        "town": [f"t{code:03}" for code in codes],
        "rooms": random.integers(1, 6, rows),
    }
    X = np.column_stack([columns["size"], columns["rooms"], np.eye(levels)[codes]])
    columns["price"] = X @ random.random(2 + levels) + random.standard_normal(rows)
    return columns, X


@pytest.mark.parametrize(("loss", "outputs"), KINDS)
def test_every_loss_matches_the_array(frame, loss, outputs):
    data = problem(loss, outputs, weighted=True, hazards=("exposure",))
    table = frame(
        dict(zip("abcd", data.X.T, strict=True))
        | {"y": data.y, "w": data.weights, "o": data.offset}
    )
    model, expected = fg.fit(table, "y", data.loss, weights="w", offset="o"), data.fit()
    same_fit(model, expected)
    assert model.feature_names == list("abcd")
    close(model.predict(table), expected.predict(data.X, data.offset), 1e-7)
    close(model.score(table), expected.score(data.X, data.y, data.weights, data.offset), 1e-7)
    close(model.score(table, weights=1), expected.score(data.X, data.y, offset=data.offset), 1e-7)


@pytest.mark.parametrize("levels", [3, 70])
@pytest.mark.parametrize("solver", [None, fg.SGD()])
def test_one_hot_columns(frame, levels, solver):
    columns, X = shop(700, levels)
    model = fg.fit(frame(columns), "price", solver=solver)
    assert model.feature_names[:3] == ["size", "rooms", "town=t001"]
    same_fit(fg.fit(frame(columns), "price"), fg.fit(np.delete(X, 2, axis=1), columns["price"]))
    same_fit(fg.fit(frame(columns), "price", l2=0.1), fg.fit(X, columns["price"], l2=0.1))
    reordered = frame({name: columns[name] for name in ("town", "rooms", "size")})
    close(model.predict(reordered), fg.predict(np.delete(X, 2, axis=1), model.theta))


def test_choosing_columns(frame):
    columns, _ = shop()
    table = frame(columns)
    assert fg.fit(table, "price", features=["rooms", "size"]).feature_names == ["rooms", "size"]
    assert fg.fit(table, columns["price"], exclude=["town", "price"]).feature_names == [
        "size",
        "rooms",
    ]
    assert fg.fit(table, "price", features=["rooms"], categorical=["rooms"]).feature_names == [
        f"rooms={n}" for n in range(2, 6)
    ]
    assert fg.fit(table, ["price", "size"]).coef.shape == (3, 2)
    assert fg.fit(table, "town", "logistic", l2=0.1).classes.tolist() == ["t000", "t001", "t002"]
    with pytest.raises(ValueError, match="Did you mean 'price'"):
        fg.fit(table, "prise")
    with pytest.raises(ValueError, match="'price' is the target"):
        fg.fit(table, "price", features=["price"])
    with pytest.raises(ValueError, match="'rooms' is not a column"):
        fg.fit(table, "price").predict(frame({name: columns[name] for name in ("town", "size")}))


@pytest.mark.parametrize("column", ["size", "town", "rooms", "price"])
def test_missing_cells(frame, column):
    columns, _ = shop()
    whole = fg.fit(
        frame({name: np.delete(values, 17) for name, values in columns.items()}), "price"
    )
    columns[column] = np.array(columns[column]).tolist()
    columns[column][17] = None
    with pytest.raises(ValueError, match=f"row 17, column '{column}'.*missing=\"drop\""):
        fg.fit(frame(columns), "price")
    model = fg.fit(frame(columns), "price", missing="drop")
    same_fit(model, whole)
    assert (model.rows, model.rows_dropped) == (299, 1)
    assert np.flatnonzero(np.isnan(model.predict(frame(columns)))).tolist() == [17] * (
        column != "price"
    )


def test_a_new_level(frame):
    columns, _ = shop()
    model = fg.fit(frame(columns), "price")
    expected = model.predict(frame(columns))
    columns["town"][9] = "elsewhere"  # it was the first level, which adds nothing either
    with pytest.raises(ValueError, match=r"row 9, column 'town'.*'elsewhere'.*unknown=\"zero\""):
        model.predict(frame(columns))
    close(model.predict(frame(columns), unknown="zero"), expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1.5", "?", "2"] * 100, r"'extra' should hold numbers.*'\?'"),
        (["1.5", "NA", "NA"] * 100, "'extra' should hold numbers"),
        (["1,5", "2,25", "3"] * 100, "decimal"),
        (["1,000", "2,500,000", "$3"] * 100, "'extra' should hold numbers"),
        (["2024-01-31", "2024-02-01"] * 150, "'extra' holds dates"),
        (["31/01/2024", "1 Feb 2024", "Feb 2, 2024"] * 100, "'extra' holds dates"),
        ([datetime.datetime(2024, 1, 1 + day % 9) for day in range(300)], "'extra' holds dates"),
        ([f"customer-{n}" for n in range(300)], r"identifier.*exclude=\['extra'\]"),
        (["yes", "Yes", "no"] * 100, "'Yes' and 'yes'"),
    ],
)
def test_text_that_is_not_categories(frame, values, message):
    table = frame(shop()[0] | {"extra": values})
    with pytest.raises(ValueError, match=message):
        fg.fit(table, "price")
    model = fg.fit(table, "price", categorical=["extra"], l2=0.1)
    assert len(model.coef) == 5 + len(set(values))
    assert np.isfinite(model.predict(table)).all()


def test_pandas_dtypes():
    columns, X = shop()
    table = pd.DataFrame(columns).astype({"rooms": "Int64", "town": "category", "size": object})
    table["big"] = table["size"].astype(float) > 50
    expected = fg.fit(np.column_stack([X[:, :2], X[:, 0] > 50, X[:, 3:]]), columns["price"])
    same_fit(fg.fit(table.set_index(table.index[::-1]), "price"), expected)
    with pytest.raises(ValueError, match="two columns are named 'size'"):
        fg.fit(table.rename(columns={"rooms": "size"}), "price")


def test_a_large_frame_is_sampled_and_split(frame):
    data = problem("logistic", rows=150_000)
    table = frame(dict(zip("abcd", data.X.T, strict=True)) | {"y": data.y})
    same_fit(fg.fit(table, "y", "logistic"), data.fit(), 1e-3)


def test_a_target_of_numbers_as_text(frame):
    table = frame(shop()[0] | {"sold": ["0", "1", "?"] * 100})
    for loss in ("squared", "logistic"):
        with pytest.raises(ValueError, match=r"'sold' should hold numbers.*'\?'"):
            fg.fit(table, "sold", loss)


def test_levels_that_differ_only_in_unicode_form():
    table = pd.DataFrame({"town": ["Orl\xe9ans", "Orle\u0301ans", "Nice"] * 5, "y": range(15)})
    with pytest.raises(ValueError, match=r"'Orle\\u0301ans' and 'Orl\\xe9ans'"):
        fg.fit(table, "y")
    assert len(fg.fit(table, "y", categorical=["town"]).coef) == 2
