"""Tables and files that are easy to misread."""

import bz2
import datetime
import decimal
import errno
import gzip
import os
import tempfile
import threading

import dask
import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import fastgd as fg
from tests.helpers import ROOT, close, same_fit
from tests.test_streams import CLEAN, LINES, TABLE

EXPECTED = fg.fit(TABLE, "price")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="rows.csv"):
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


def plane(rows=3000):
    random = np.random.default_rng(0)
    left = pd.DataFrame({"key": random.integers(50, size=rows), "x": random.normal(size=rows)})
    lookup = pd.DataFrame({"key": range(50), "z": random.normal(size=50)})
    joined = dd.from_pandas(left, 6).merge(dd.from_pandas(lookup, 3), on="key", broadcast=False)
    return joined.assign(y=1 + 2 * joined.x + 3 * joined.z + joined.key, w=joined.key + 1.0)


@pytest.mark.parametrize(
    "reorder",
    [
        lambda j: j,
        lambda j: j.shuffle("z"),
        lambda j: j.sort_values("x"),
        lambda j: j.set_index("z", drop=False),
        lambda j: j.sample(frac=0.5),
    ],
    ids=["merge", "shuffle", "sort", "set_index", "sample"],
)
def test_dask_keeps_rows_together(reorder):
    with dask.config.set(scheduler="threads"):
        j = reorder(plane())
        close(fg.fit(j[["x", "z"]], j.y, weights=j.w, offset=j.key).theta, [1, 2, 3])


def test_dask_collections_that_are_shuffled_apart_are_refused():
    with dask.config.set(scheduler="threads"):
        j = plane()
        for X, y in (j[["x"]].values, j.z.values), (j[["x", "z"]].shuffle("z"), j.y):
            with pytest.raises(ValueError, match="shuffled apart"):
                fg.fit(X, y)
        j = j.persist()
        close(fg.fit(j[["x", "z", "key"]].values, j.y.values).theta, [1, 2, 3, 1])


def test_dask_may_fuse_the_partitions_of_parquet():
    wide = TABLE.assign(**{f"unused{at}": 1.0 for at in range(9)})
    dd.from_pandas(wide, 10).to_parquet("folder")
    with dask.config.set(scheduler="threads"):
        q = dd.read_parquet("folder")
        same_fit(fg.fit(q[["size", "town", "rooms"]], q.price), EXPECTED)
        same_fit(fg.fit(q[["size", "price"]].dropna(), "price"), fg.fit(TABLE["size"], TABLE.price))
        close(EXPECTED.predict(q[["size", "town", "rooms"]]).compute(), EXPECTED.predict(TABLE))


def test_indexes_in_another_order():
    X = TABLE[["size"]].sort_values("size")
    for given in ({"y": TABLE.price}, {"y": TABLE.price[X.index], "weights": TABLE.rooms}):
        with pytest.raises(ValueError, match="another order"):
            fg.fit(X, **given)
    other_labels = TABLE.price.set_axis(TABLE.index + 1000)
    same_fit(fg.fit(X, other_labels), fg.fit(X.to_numpy(), TABLE.price.to_numpy()))


def test_row_labels_are_no_features_unless_named():
    table = TABLE.sort_values("price", ignore_index=True)
    table.to_csv("rows.csv")
    (named := table.set_axis(pd.Index(table.index.to_numpy() ** 2, name="id"))).to_parquet(
        "rows.pq"
    )
    unnamed = pa.Table.from_pandas(table, preserve_index=True)
    read_back = pd.read_csv("rows.csv"), pl.from_arrow(unnamed)
    for held in ("rows.csv", "rows.pq", named, pa.table(named), unnamed, *read_back):
        same_fit(fg.fit(held, "price"), EXPECTED)
        same_fit(fg.fit(held, -1), EXPECTED)
    for held in ("rows.pq", named):
        same_fit(fg.fit(held, "price", features=["id"]), fg.fit(named.index, table.price))


def test_partition_columns_are_features():
    TABLE.to_parquet("run=3/rows", partition_cols=["town", "rooms"])
    saved("", "run=3/rows/_SUCCESS")
    for path in ("run=3/rows", "run=3/rows/*/*/*.parquet", "run=3/rows/**/*", "run=3/rows/*"):
        model = fg.fit(path, "price")
        assert model.feature_names == EXPECTED.feature_names
        same_fit(model, EXPECTED)
    one_town = TABLE[TABLE.town == "t001"]
    close(np.sort(EXPECTED.predict("run=3/rows/town=t001")), np.sort(EXPECTED.predict(one_town)))


def test_the_base_level():
    order = ["t002", "unused", "t000", "t001"]
    declared = TABLE.astype({"town": pd.CategoricalDtype(order)})
    declared.to_parquet("rows.parquet")
    enum = pl.DataFrame(TABLE.to_dict("list")).cast({"town": pl.Enum(order)})
    for held in (declared, enum, pa.table(declared), "rows.parquet", dd.from_pandas(declared, 2)):
        assert fg.fit(held, "price").feature_names[2:] == ["town=t000", "town=t001"]
    for l2 in (0, 0.1):
        model = fg.fit(declared, "price", l2=l2, base={"town": "t001"})
        assert model.feature_names[2:] == ["town=t002", "town=t000"]
    for base, message in ({"town": "unused"}, "not a level"), ({"size": 1}, "not a categorical"):
        with pytest.raises(ValueError, match=message):
            fg.fit(declared, "price", base=base)


def test_a_level_without_weight_is_not_the_base():
    table = pd.DataFrame({"g": list("aabbcc"), "y": [9, 9, 1, 3, 5, 7], "w": [0, 0, 1, 1, 1, 1]})
    model = fg.fit(table, "y", weights="w")
    close(model.theta, [2, 4])
    close(model.score(table), 0.8)


def test_two_factors_without_an_intercept():
    model = fg.fit(TABLE, "price", intercept=False, categorical=["rooms"])
    assert model.feature_names[1:6] == ["town=t000", "town=t001", "town=t002", "rooms=2", "rooms=3"]
    assert np.isfinite(fg.summary(model, TABLE).standard_errors).all()


@pytest.mark.parametrize(
    "values",
    [
        [datetime.date(2024, 1, day) for day in (1, 2, 3)],
        [datetime.datetime(2024, 1, 1, hour) for hour in (0, 1, 2)],
        list(np.array([0.1, 0.2, 3], np.float32)),
        [decimal.Decimal(text) for text in ("1.50", "2.00", "0.25")],
    ],
    ids=["dates", "moments", "float32", "decimals"],
)
def test_other_values_as_levels(values):
    columns = {"g": np.array(values * 4), "y": np.array([1.0, 2, 4] * 4)}
    pd.DataFrame(columns).to_csv("rows.csv", index=False)
    arrow = pa.table({"g": pa.array(values * 4), "y": columns["y"]})
    frames = pd.DataFrame(columns), arrow, pl.from_arrow(arrow), columns
    models = [fg.fit(held, "y", categorical=["g"]) for held in frames]
    for model in models:
        assert model.feature_names == models[0].feature_names
        for held in (*frames, "rows.csv"):
            close(model.predict(held), columns["y"])


def test_a_new_code_is_not_taken_for_its_neighbour():
    for known, new in (("250.1", "250.2"), "250.10"), ((2**60 + 1, 2**60 + 2), 2**60 + 3):
        model = fg.fit(saved(f"g,y\n{known[0]},1\n{known[1]},2\n"), "y", categorical=["g"])
        with pytest.raises(ValueError, match="new level"):
            model.predict(saved(f"g\n{new}\n"))


def test_models_of_version_1_match_levels_as_they_did():
    text = (ROOT / "tests" / "saved" / "version1.json").read_text()
    expected = fg.load(saved(text, "m.json")).predict_proba(
        {"town": ["north", "south"], "age": 30, "bias": 0}
    )
    for levels, cells in [
        ('"1234", "1234567890123456768"', ("01234", "1234567890123456789")),
        ('"2", "2.0"', ("2", "2.0")),
        ('"False", "True"', ("false", "true")),
    ]:
        model = fg.load(saved(text.replace('"north", "south"', levels), "m.json"))
        close(
            model.predict_proba(saved("town,age,bias\n{},30,0\n{},30,0\n".format(*cells))), expected
        )


def test_a_missing_cell_in_a_dictionary_of_labels():
    y = pa.chunked_array([pa.array(["a", "b", None, "a"]).dictionary_encode()])
    with pytest.raises(ValueError, match=r"missing label.*row 2"):
        fg.fit([1, 2, 3, 4], y, "logistic")


def test_bool_labels_in_a_frame_and_its_csv():
    table = TABLE.assign(price=TABLE.price > TABLE.price.median())
    table.to_csv("rows.csv", index=False)
    for fitted in (table, "rows.csv", table.astype({"price": str})):
        model = fg.fit(fitted, "price", "logistic", l2=0.1)
        assert model.score(table) == model.score("rows.csv") > 0.6
    assert fg.fit("rows.csv", "price", "logistic", l2=0.1).classes.dtype == bool


@pytest.mark.parametrize("mark", ["NA", "\\N"])
def test_marks_for_missing_cells_among_text(mark):
    saved("x,g,y\n" + "".join(f"{x},{g},{x % 4}\n" for x, g in enumerate(["yes", "no", mark] * 9)))
    for target, options in ("y", {}), ("g", {"loss": "logistic", "l2": 1}):
        with pytest.raises(ValueError, match=r"na_values=.*categorical=\['g'\]"):
            fg.fit("rows.csv", target, **options)
        assert fg.fit("rows.csv", target, **options, categorical=["g"]).rows == 27
        assert fg.fit("rows.csv", target, **options, na_values=[mark], missing="drop").rows == 18


def with_line(at, line):
    return "".join([*LINES[:at], line, *LINES[at:]])


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("".join(own.replace("\n", "\r\n"[at % 3 % 2 :]) for at, own in enumerate(LINES)), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (with_line(200, "   \n"), {}),
        ("sep=;\n" + CLEAN.replace(",", ";"), {}),
        ("Prices, by town\n# made by hand\n" + CLEAN, {}),
        (LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"), {}),
        ("a,1\nb,2\n" + CLEAN, {"skip_rows": 2}),
        (CLEAN.replace("size", "€ ’").encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-8-sig"), {"encoding": "utf-8-sig"}),
        (CLEAN, {"encoding": "utf8"}),
        (CLEAN + "-999.0,t000,1,2\n1,-999.00,1,2\n", {"na_values": [-999], "missing": "drop"}),
        (CLEAN + '"1,000.5",t000,1,\n', {"thousands": ",", "missing": "drop"}),
        (TABLE.to_csv(index=False, decimal=","), {"decimal": ","}),
        (TABLE.set_axis(range(4), axis=1).to_csv(index=False), {"header": True}),
    ],
    ids=range(14),
)
def test_files_that_read_as_the_clean_one(content, options):
    same_fit(fg.fit(saved(content), -1, **options), EXPECTED)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n" + "1,2\n" * 50 + CLEAN, {}, "line 52 "),
        ("a,b\n" + "1,2\n" * 5 + CLEAN, {}, "line 7 .*skip_rows=6"),
        ("0,1,2\n1,2,4\n2,1,5\n3,3,3\n", {}, "header=True"),
        ("x,y\n" + '"100,9",1\n"2,000",2\n', {"thousands": ","}, "'100,9'"),
        ("x;y\n1,5;1\n2.5;2\n", {"decimal": ","}, "should hold numbers"),
        (with_line(200, "1,t000\n"), {}, "line 201 .*2 cells"),
        (with_line(200, '1,"t000,1,2\n'), {}, "line 201 "),
        (
            "x,y,note\n" + "1,2,a\n" * 99 + '1,2,"5 inch\n' + "1,3,a\n" * 99,
            {"exclude": ["note"]},
            "line 101 .*quote",
        ),
        ("x,note,y\n" + '1,a,2\n2,",3\n' * 99, {"exclude": ["note"]}, "line 3 .*quote"),
        (CLEAN.replace("\n", ",\n") + "1,t000,1,2,3\n", {}, "line 302 .*no name"),
        ((CLEAN + "1,Orléans,1,2\n").encode("latin-1"), {}, "encoding="),
        (CLEAN, {"encoding": "klingon"}, "codecs"),
    ],
    ids=range(12),
)
def test_files_that_are_refused_by_name(content, options, message):
    with pytest.raises(ValueError, match=message):
        fg.fit(saved(content), "y" if "exclude" in options else -1, **options)


def test_odd_values_late_count_as_if_they_came_first(monkeypatch):
    monkeypatch.setattr("fastgd.data.files.csv._BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr("fastgd.data.files.csv._PIECE_BYTES", 1 << 18)
    rows = np.arange(60_000)
    table = pd.DataFrame({"code": (rows % 3).astype(str), "note": "a", "y": np.sin(rows)})
    table["x"] = np.where(rows < 30_000, np.nan, np.cos(rows))
    table["kind"] = np.where(rows < 9000, "7", np.array(["p", "q"])[rows % 2])
    table.loc[50_000, ["code", "note"]] = "V45", 'it\'s "a, b"'
    table.to_csv("rows.csv", index=False)
    with pytest.raises(ValueError, match=r"'V45'.*categorical=\['code'\]"):
        fg.fit("rows.csv", "y", missing="drop")
    for options in {"missing": "drop"}, {"exclude": ["x"]}:
        model, expected = (
            fg.fit(own, "y", categorical=["code"], **options) for own in ("rows.csv", table)
        )
        assert model.feature_names == expected.feature_names
        same_fit(model, expected)


def test_a_line_of_only_separators_keeps_its_prediction():
    path = saved(with_line(6, ",,,\n"))
    close(EXPECTED.predict(path, missing="drop"), np.insert(EXPECTED.predict(TABLE), 5, np.nan))
    with pytest.raises(ValueError, match=r'line 7 .*missing="drop"'):
        EXPECTED.predict(path)
    close(EXPECTED.predict(saved(CLEAN + ",,,\n" * 3)), EXPECTED.predict(TABLE))


def test_one_text_column():
    model = fg.fit(TABLE, "price", features=["town"])
    found = model.predict(saved("town\nt001\n\nt002\n"), missing="drop")
    close(found, np.insert(model.predict(TABLE[1:3]), 1, np.nan))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_shards_that_differ(suffix):
    parts = [
        TABLE[:0].assign(note=1),
        TABLE[:100].assign(note="text").astype({"town": "category"}),
        TABLE[100:].assign(note=2.5),
        TABLE[:5].assign(town=np.nan),
        TABLE[:5].assign(size=pd.Series([None] * 5, dtype="string")),
    ]
    for at, part in enumerate(parts):
        getattr(part, f"to_{suffix}")(f"{at}.{suffix}", index=False)
    paths = [f"{at}.{suffix}" for at in range(len(parts))]
    same_fit(fg.fit(paths, "price", exclude=["note"], missing="drop"), EXPECTED)


def test_a_column_that_is_empty_in_the_first_chunk():
    chunks = fg.Chunks([TABLE[:5].assign(town=np.nan), TABLE])
    same_fit(fg.fit(chunks, "price", missing="drop"), EXPECTED)


def test_names_and_compression():
    for name in ("x.parquet.gzip", "000000_0"):
        TABLE.to_parquet(name)
    TABLE.to_feather("rows.arrow")
    packed = (
        saved(bz2.compress(CLEAN.encode()), "a.csv.bz2"),
        saved(gzip.compress(CLEAN.encode()), "a.csv.gz"),
    )
    for name in ("x.parquet.gzip", "000000_0", "rows.arrow", *packed):
        same_fit(fg.fit(name, "price"), EXPECTED)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe():
    os.mkfifo("pipe")
    threading.Thread(target=saved, args=(CLEAN, "pipe"), daemon=True).start()
    same_fit(fg.fit("pipe", "price"), EXPECTED)


def test_a_truncated_file():
    rows = pd.DataFrame(np.random.default_rng(0).random((90_000, 2)), columns=["x", "y"])
    packed = pa.compress(rows.to_csv(index=False).encode(), "zstd", asbytes=True)
    assert fg.fit(saved(packed, "rows.csv.zst"), "y").rows == len(rows)
    with pytest.raises(ValueError, match="Truncated"):
        fg.fit(saved(packed[: len(packed) // 2], "rows.csv.zst"), "y")


def test_a_streamed_file_that_is_replaced(monkeypatch):
    monkeypatch.setattr("fastgd.data.files.table._KEPT_BYTES", 0)
    TABLE.to_parquet("rows.parquet")
    TABLE.assign(price=TABLE.price + 1).to_parquet("new.parquet")

    def replace(step):
        if step.index == 1:
            os.replace("new.parquet", "rows.parquet")

    with pytest.raises(ValueError, match="changed while"):
        fg.fit("rows.parquet", "price", solver=fg.SGD(epochs=3), callback=replace)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_no_room_and_no_memory_are_named(monkeypatch):
    monkeypatch.setattr("fastgd.data.files.table._KEPT_BYTES", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "wb", 0))  # noqa: SIM115
    with pytest.raises(OSError, match=r"temporary file.*TMPDIR") as caught:
        fg.fit(saved(CLEAN), "price")
    assert caught.value.errno == errno.ENOSPC

    def exhausted(*_):
        raise pa.ArrowMemoryError

    monkeypatch.setattr("pyarrow.csv.open_csv", exhausted)
    with pytest.raises(MemoryError, match="not enough memory"):
        fg.fit("rows.csv", "price")


def test_other_types_of_columns():
    arrow, sizes = pa.table(TABLE), [decimal.Decimal(f"{own:.3f}") for own in TABLE["size"]]
    widths = [
        name for name in ("decimal32", "decimal64", "decimal128", "decimal256") if hasattr(pa, name)
    ]
    held = [
        arrow.set_column(0, "size", pa.array(sizes, getattr(pa, name)(8, 3))) for name in widths
    ]
    held += [
        arrow.set_column(1, "town", pa.array(TABLE.town.tolist(), pa.string_view())),
        TABLE.assign(size=sizes),
        pl.from_arrow(held[-2]),
        TABLE.astype({"size": pd.SparseDtype(float, 0.0)}),
        TABLE.convert_dtypes(dtype_backend="pyarrow"),
    ]
    for table in held:
        same_fit(fg.fit(table, "price"), EXPECTED)


def test_intervals_from_a_cut():
    table = TABLE.assign(size=pd.cut(TABLE["size"], [5, 45, 55, 100]))
    model = fg.fit(table, "price")
    table.astype({"size": pd.IntervalDtype("int64", "right")}).to_parquet("rows.parquet")
    for held in ("rows.parquet", pa.table(table)):
        assert fg.fit(held, "price").feature_names == model.feature_names
        close(model.predict(held), model.predict(table))


def test_one_error_lists_every_unusable_column():
    extra = {
        "when": pd.Timestamp(2024, 1, 1),
        "tags": [[1, 2]] * 300,
        "id": [f"c{at}" for at in range(300)],
    }
    for table in (own := TABLE.assign(**extra)), pa.table(own), pl.from_arrow(pa.table(own)):
        with pytest.raises(
            ValueError, match=r"3 columns.*'when' holds dates.*'tags' holds.*'id' looks"
        ):
            fg.fit(table, "price")
    parquet.write_table(
        pa.table(TABLE.assign(month=pd.Period("2024-01"), blob=b"x")), "rows.parquet"
    )
    with pytest.raises(TypeError, match=r"'month' holds pandas.period.*'blob' holds binary"):
        fg.fit("rows.parquet", "price")


def test_records():
    expected = EXPECTED.predict(TABLE[:3])
    for held in TABLE[:3].to_dict("list"), TABLE[:3].to_dict("records"):
        close(EXPECTED.predict(held), expected)
    for held in TABLE.iloc[1], TABLE.iloc[1].to_dict():
        close(EXPECTED.predict(held), expected[1:2])


def test_a_design_matrix_keeps_its_names():
    X = formulaic.model_matrix("0 + size + rooms", TABLE)
    model = fg.fit(X, TABLE.price)
    assert model.feature_names == ["size", "rooms"]
    close(model.predict(X[["rooms", "size"]]), model.predict(X))


def test_dropping_most_rows_warns_and_blames():
    table = TABLE.assign(rooms=TABLE.rooms.where(TABLE.index < 40))
    for held in table, fg.Chunks([table[:100], table[100:]]):
        with pytest.warns(UserWarning, match=r"only 40 of 300.*'rooms' \(260\)"):
            fg.fit(held, "price", missing="drop")


def test_rows_without_weight_may_be_out_of_range():
    model = fg.fit([0, 0, 1, 1], [2, 0, 6, -1], "gamma", weights=[1, 0, 1, 0])
    close(model.theta, np.log([2, 3]), 1e-7)


def test_an_exposure_in_place_of_its_logarithm():
    with pytest.raises(ValueError, match=r"offset is 3000 at row 1.*logarithm"):
        fg.fit([1, 2, 3], [1, 2, 4], "poisson", offset=[1, 3000, 2000])
