import io
import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

import fastgd as fg
from fastgd.cli import main
from tests.helpers import ROOT, close
from tests.test_tables import shop

TABLE = pd.DataFrame(shop()[0])


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("rows.csv", index=False)


def test_fit_prints_a_table_or_json(capsys):
    expected = fg.fit(TABLE, "price")
    assert main(["fit", "rows.csv", "--target", "price"]) == 0
    shown = capsys.readouterr().out
    assert all(
        part in shown for part in ("town=t001", "converged", f"R²: {expected.score(TABLE):.6g}")
    )
    assert main(["fit", "rows.csv", "--target", "price", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    close([report["intercept"], *report["coef"].values()], expected.theta)
    assert report["converged"] is True


def test_predict_keeps_every_row_in_order(capsys):
    arguments = (
        "fit rows.csv --target price --loss huber --delta 2 --missing drop --output model.json"
    )
    assert main(arguments.split()) == 0
    many = pd.concat([TABLE] * 2000, ignore_index=True).sample(
        frac=1, random_state=0, ignore_index=True
    )
    many.loc[5, "size"] = None
    many.to_parquet("many.parquet", row_group_size=50_000)
    assert main(["predict", "model.json", "many.parquet", "--output", "out.csv"]) == 0
    close(pd.read_csv("out.csv").prediction, fg.load("model.json").predict(many))


def test_labels_that_look_like_formulas_stay_text(capsys):
    TABLE.assign(kind=['=SUM(A1,"x")' if size > 50 else "-1" for size in TABLE["size"]]).to_csv(
        "rows.csv", index=False
    )
    assert (
        main(
            [
                "fit",
                "rows.csv",
                "--target",
                "kind",
                "--loss",
                "logistic",
                "--l2",
                "0.1",
                "--output",
                "m.json",
            ]
        )
        == 0
    )
    capsys.readouterr()
    main(["predict", "m.json", "rows.csv"])
    assert set(pd.read_csv(io.StringIO(capsys.readouterr().out)).prediction) == {
        '\'=SUM(A1,"x")',
        "-1",
    }
    main(["predict", "m.json", "rows.csv", "--probabilities"])
    close(pd.read_csv(io.StringIO(capsys.readouterr().out)).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit rows.csv --target prize --output old.txt", "Did you mean 'price'"),
        ("fit absent.csv --target price", "no file matches"),
        ("fit rows.csv --target price --loss huber", "--delta"),
        ("fit rows.csv --target price --output rows.csv", "overwrite"),
        ("fit gap.csv --target price", '--missing "drop"'),
        ("predict model.json gap.csv --output old.txt", "column 'size'"),
        ("predict old.txt rows.csv", "damaged"),
    ],
)
def test_an_error_is_one_line_and_destroys_nothing(capsys, tmp_path, arguments, message):
    fg.fit(TABLE, "price").save("model.json")
    TABLE.assign(size=TABLE["size"].mask(TABLE.index == 299)).to_csv("gap.csv", index=False)
    (tmp_path / "old.txt").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(arguments.split()) == 1
    out, errors = capsys.readouterr()
    assert (out, errors.count("\n")) == ("", 1)
    assert message in errors
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_real_command():
    done = subprocess.run(
        [sys.executable, "-m", "fastgd", "fit", "rows.csv"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "--target" in done.stderr


def command(*arguments, **variables):
    return subprocess.Popen(
        [sys.executable, "-m", "fastgd", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
    )


@pytest.mark.slow
def test_a_terminal_that_lacks_some_letters():
    TABLE.replace({"t001": "Łódź"}).to_csv("rows.csv", index=False)
    shown = command(
        "fit", "rows.csv", "--target", "price", "--base", "town=t002", PYTHONIOENCODING="cp1251"
    )
    out, errors = shown.communicate()
    assert (shown.returncode, errors) == (0, b"")
    assert b"town=t000" in out
    fg.fit("rows.csv", "town", "logistic", l2=1e-3).save("m.json")
    assert (
        "Łódź".encode()
        in command("predict", "m.json", "rows.csv", PYTHONIOENCODING="cp1252").communicate()[0]
    )


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_file(tmp_path, ending):
    fg.fit(TABLE, "price").save("m.json")
    os.mkfifo("pipe")
    before = set(tmp_path.iterdir())
    usual = signal.signal(number := getattr(signal, ending), signal.default_int_handler)
    process = command("predict", "m.json", "pipe", "--output", "out.csv", TMPDIR=str(tmp_path))
    signal.signal(number, usual)  # the child does not inherit one that this process ignores
    with open("pipe", "w") as pipe:
        print(TABLE.to_csv(index=False), file=pipe, flush=True)
        process.send_signal(number)
    process.communicate()
    assert process.returncode == 130
    assert set(tmp_path.iterdir()) == before


def test_a_formula_with_clustered_errors_equals_the_library_s(capsys):
    formula = "price ~ log(size) | town"
    assert main(["fit", "rows.csv", "--formula", formula, "--cluster", "town", "--json"]) == 0
    report, model = json.loads(capsys.readouterr().out), fg.fit(TABLE, formula=formula)
    close(report["coef"]["log(size)"], model.coef[0])
    expected = fg.summary(model, TABLE, cluster="town").standard_errors[-1]
    close(report["standard_errors"]["log(size)"], expected)


def test_cross_validation_of_standard_input(capsys, monkeypatch):
    text = TABLE.to_csv(index=False).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert main(["fit", "-", "--target", "price", "--cv", "4", "--json"]) == 0
    expected = fg.fit_cv(TABLE, "price", folds=4).strength
    close(json.loads(capsys.readouterr().out)["strength"], expected)


def test_a_model_remembers_its_csv_options_and_kept_ids_stay_text(capsys):
    ids = ["=1+1", "007", "1234567890123456789", "a,b"] * (len(TABLE) // 4)
    frame = TABLE[: len(ids)].assign(id=ids)
    frame.to_csv("german.csv", sep=";", decimal=",", index=False)
    commands = [
        "fit german.csv --target price --exclude id --decimal , --output model.json",
        "predict model.json german.csv --keep id --output out.csv",
        "predict model.json german.csv --keep id --output out.parquet",
        "score model.json german.csv --metric loss",
    ]
    assert [main(own.split()) for own in commands] == [0] * 4
    model, written = fg.load("model.json"), pd.read_parquet("out.parquet")
    assert capsys.readouterr().out.endswith(f"loss: {model.cost:.6g}\n")
    close(written.prediction, model.predict(frame))
    assert written.id.tolist() == ids
    assert pd.read_csv("out.csv", dtype=str).id.tolist()[:4] == ["'=1+1", *ids[1:4]]
