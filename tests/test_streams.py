"""Chunks and files."""

import tempfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastgd as fg
from fastgd.data.files import table as files
from tests.helpers import KINDS, close, problem, same_fit
from tests.test_tables import shop


def chunks_of(data, cuts, storage=np.asarray):
    rest = [v for v in (data.y, data.weights, data.offset) if v is not None]
    bounds = list(zip([0, *cuts], [*cuts, None], strict=True))
    return fg.Chunks(lambda: ((storage(data.X[a:b]), *(v[a:b] for v in rest)) for a, b in bounds))


@pytest.mark.parametrize(("loss", "outputs"), KINDS)
@pytest.mark.parametrize("rows", [400, 80_000])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_uneven_empty_and_sorted_chunks(loss, outputs, rows, storage):
    data = problem(loss, outputs, rows, weighted=True, hazards=("sorted", "exposure"))
    data.weights[:3] = 0
    chunks, expected = chunks_of(data, [0, 1, 3, 3, 50, rows // 2, rows - 5], storage), data.fit()
    model = fg.fit(chunks, loss=data.loss)
    same_fit(model, expected, 1e-3)
    close(model.predict_scores(chunks), model.predict_scores(data.X, data.offset), atol=1e-10)
    close(model.score(chunks), model.score(data.X, data.y, data.weights, data.offset))


@pytest.mark.parametrize("solver", [fg.SGD(), fg.GradientDescent()])
def test_other_solvers_on_chunks_sorted_by_label(solver):
    data = problem("logistic", rows=3000, columns="independent", hazards=("sorted",))
    close(
        fg.fit(chunks_of(data, [1000, 2000]), loss="logistic", solver=solver).cost,
        data.fit().cost,
        1e-6,
    )


def test_streams_that_cannot_be_read_twice_alike():
    data, random = problem("logistic"), np.random.default_rng(0)
    spent = iter([(data.X, data.y)])
    with pytest.raises(TypeError, match="generator"):
        fg.Chunks(spent)
    with pytest.raises(ValueError, match="exhausted"):
        fg.fit(fg.Chunks(lambda: spent), loss="logistic")
    with pytest.raises(ValueError, match="changed between passes"):
        fg.fit(fg.Chunks(lambda: [(data.X + 1e-9 * random.random(), data.y)]), loss="logistic")
    with pytest.raises(ValueError, match="3 features"):
        fg.fit(fg.Chunks([(data.X, data.y), (data.X[:, :3], data.y)]))
    with pytest.raises(ValueError, match="no rows"):
        fg.fit(fg.Chunks([]))


def test_chunks_may_come_in_any_order_and_reuse_their_buffer():
    data, random, buffer = problem("poisson"), np.random.default_rng(0), np.empty((100, 4))

    def shuffled():
        for rows in np.split(random.permutation(400), 4):
            buffer[...] = data.X[rows]
            yield buffer, data.y[rows]

    same_fit(fg.fit(fg.Chunks(shuffled), loss="poisson"), data.fit())


def test_a_bad_cell_has_its_place_in_the_whole_stream():
    data = problem()
    data.X[333, 1] = np.nan
    with pytest.raises(ValueError, match="row 333, column 1"):
        fg.fit(chunks_of(data, [100, 300]))


def test_chunks_of_frames():
    table = pd.DataFrame(shop()[0]).sort_values("town")
    same_fit(fg.fit(fg.Chunks([table[:90], table[90:]]), "price"), fg.fit(table, "price"))


@pytest.fixture(params=["in memory", "streamed"])
def temporary(request, tmp_path, monkeypatch):
    """The folder for temporary files, which has to end up empty."""
    if request.param == "streamed":
        monkeypatch.setattr("fastgd.data.files.table._KEPT_BYTES", 0)
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.iterdir())


@pytest.mark.parametrize(("loss", "outputs"), KINDS)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_glob_of_files_matches_the_array(tmp_path, temporary, loss, outputs, suffix):
    data = problem(loss, outputs, weighted=True, hazards=("sorted",))
    table = pd.DataFrame(data.X, columns=list("abcd")).assign(y=data.y, w=data.weights)
    for index, part in enumerate([table[:150], table[150:].iloc[:, ::-1]]):
        getattr(part, f"to_{suffix}")(tmp_path / f"part{index}.{suffix}", index=False)
    pattern = str(tmp_path / f"*.{suffix}")
    model = fg.fit(pattern, "y", data.loss, weights="w")
    same_fit(model, data.fit())
    close(model.predict(pattern), model.predict(data.X), atol=1e-10)


TABLE = pd.DataFrame(shop()[0]).round(3)
CLEAN = TABLE.to_csv(index=False)
LINES = CLEAN.splitlines(keepends=True)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", ", "), {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", ",\n"), {}),
        ("House prices\n\n" + CLEAN, {}),
        ("House prices,,,\n,,,\n" + CLEAN, {}),
        ("".join([*LINES[:9], "\n", ",,,\n", *LINES[9:], "\n\n"]), {}),
        (LINES[0].upper() + "".join(LINES[1:]), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ",", "separator": ";"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace("size", 'größe "m²"').encode("latin-1"), {"encoding": "latin-1"}),
        (CLEAN + "?,t000,1,2\n", {"na_values": ["?"], "missing": "drop"}),
    ],
    ids=range(14),
)
def test_a_csv_as_people_save_it(tmp_path, temporary, content, options):
    path = tmp_path / 'it\'s a "file" [1]*.csv'
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    same_fit(fg.fit(path, "price", **options), fg.fit(TABLE, "price"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "?,t000,1,2\n", r"'size'.*na_values=\['\?'\]"),
        (CLEAN + "".join(LINES[1:]) * 200 + "NA,t000,1,2\n", r"'size'.*na_values=\['NA'\]"),
        (CLEAN.replace(",", ";").replace(".", ","), "decimal="),
        (CLEAN.replace("rooms", "size"), "two columns are named 'size'"),
        (CLEAN + "1,t000,1,2,9\n", "line 302 .* has 5 cells"),
        ("".join(LINES[1:]), "'price' is not a column"),
        (CLEAN.replace("size", "größe").encode("latin-1"), "encoding"),
        (LINES[0], "no rows"),
        ("", "empty"),
    ],
    ids=range(9),
)
def test_a_csv_that_is_ambiguous_or_broken(tmp_path, temporary, content, message):
    (path := tmp_path / "rows.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    with pytest.raises(ValueError, match=message):
        fg.fit(path, "price")


def test_no_header(tmp_path):
    (path := tmp_path / "rows.csv").write_text("".join(LINES[1:]))
    same_fit(fg.fit(path, -1), fg.fit(TABLE, "price"))


def test_decimals_after_many_whole_numbers_and_one_read(tmp_path):
    x = np.append(np.arange(100_000) % 7, np.arange(5000) / 64)
    y = 2 * x + np.sin(np.arange(len(x)))
    (path := tmp_path / "rows.csv").write_text(
        "x,y\n" + "".join(f"{a:.12g},{b}\n" for a, b in zip(x, y, strict=True))
    )
    model = fg.fit(path, "y")
    assert model.passes == 1
    same_fit(model, fg.fit(x, y), 1e-12)


def test_levels_that_look_like_numbers_in_another_file(tmp_path):
    table = TABLE.assign(town=["007", "1.50", "x"] * 100)
    model = fg.fit(table, "price", categorical=["town"])
    table[1:2].to_csv(tmp_path / "new.csv", index=False)
    close(model.predict(tmp_path / "new.csv"), model.predict(table[1:2]))


def test_temporary_files_have_no_name(tmp_path, temporary):
    def interrupt(_):
        assert not list(temporary.iterdir())  # so not even SIGKILL could leave one
        raise KeyboardInterrupt

    (tmp_path / "rows.csv").write_text(CLEAN)
    with pytest.raises(KeyboardInterrupt):
        fg.fit(tmp_path / "rows.csv", "price", callback=interrupt)


def test_files_that_are_not_there_or_not_parquet(tmp_path):
    with pytest.raises(FileNotFoundError, match="no file matches"):
        fg.fit(tmp_path / "*.parquet", "y")
    (tmp_path / "rows.parquet").write_text(CLEAN)
    with pytest.raises(ValueError, match=r"rows\.parquet"):
        fg.fit(tmp_path / "rows.parquet", "y")


@pytest.mark.parametrize("streamed", [False, True])
def test_parquet_files_whose_columns_differ(tmp_path, monkeypatch, streamed):
    monkeypatch.setattr(files, "_KEPT_BYTES", 0 if streamed else 1 << 20)
    table = TABLE.assign(age=np.arange(len(TABLE)) % 7.0).sample(frac=1, random_state=0)
    table[:100].astype({"age": int}).to_parquet(tmp_path / "a.parquet")  # with its row labels
    table[100:].rename(columns=str.upper).to_parquet(tmp_path / "b.parquet", row_group_size=30)
    table[:9].drop(columns="age").to_parquet(tmp_path / "c.parquet")
    model = fg.fit(tmp_path / "*.parquet", "price", missing="drop")
    same_fit(model, fg.fit(table, "price"))
    assert model.rows_dropped == 9
    table.astype({"age": str}).to_parquet(tmp_path / "d.parquet")
    with pytest.raises(ValueError, match=r"do not agree.*age"):
        fg.fit(tmp_path / "*.parquet", "price")
