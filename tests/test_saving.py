"""Saved, pickled and printed models."""

import dataclasses
import json
import os
import pickle

import numpy as np
import pandas as pd
import pytest

import fastgd as fg
from fastgd.api import saving
from tests.helpers import KINDS, ROOT, close, problem
from tests.test_tables import shop


@pytest.mark.parametrize(("loss", "outputs"), [*KINDS, ("squared", 2)])
def test_a_model_comes_back_exactly(tmp_path, loss, outputs):
    data = problem(loss, outputs, hazards=("offsets",))
    model = data.fit(record_path=True)
    model.save(tmp_path / "model.json")
    for copy in fg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        for field in dataclasses.fields(model):
            np.testing.assert_equal(getattr(copy, field.name), getattr(model, field.name))
        assert copy.predict(data.X).tobytes() == model.predict(data.X).tobytes()


@pytest.mark.parametrize("version", range(1, saving.VERSION + 1))
def test_every_released_format_still_opens(version):
    model = fg.load(ROOT / "tests" / "saved" / f"version{version}.json")
    rows = pd.DataFrame({"town": ["north", "south"], "age": [30, 60], "bias": [0.0, 0.5]})
    intercept, age, south = json.loads(
        (ROOT / "tests" / "saved" / f"version{version}.json").read_text()
    )["theta"]
    scores = np.array([intercept + 30 * age, intercept + 60 * age + south + 0.5])
    assert (model.feature_names, model.classes.tolist()) == (["age", "town=south"], ["no", "yes"])
    close(model.predict_proba(rows)[:, 1], 1 / (1 + np.exp(-scores)), 1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "[]", "not a saved fastgd model"),
        (lambda text: text.replace(f'"version": {saving.VERSION}', '"version": 99'), "newer"),
        (lambda text: text.replace('"theta": [', '"theta": [1, '), "damaged"),
        (lambda text: text.replace('"shift"', '"shaft"'), "lacks 'shift'"),
        (lambda text: text.replace('"history": [', '"history": ["1", '), "history"),
        (lambda text: text.replace('"squared"', '"cubed"'), "damaged"),
    ],
)
def test_a_damaged_or_newer_file(tmp_path, change, message):
    fg.fit(pd.DataFrame(shop()[0]), "price").save(path := tmp_path / "model.json")
    path.write_text(change(path.read_text()))
    with pytest.raises(ValueError, match=message):
        fg.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("disk full")

    (path := tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="disk full"):
        problem().fit().save(path)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_a_model_prints_as_a_short_table_in_which_names_stay_text():
    table = pd.DataFrame(shop(700, 70)[0]).rename(columns={"size": "<script>\x1b[2J"})
    model = fg.fit(table, "price")
    assert len(repr(model).splitlines()) < 30
    assert "converged" in repr(model)
    assert f"{model.intercept:.6g}" in repr(model)
    assert "\x1b" not in repr(model)
    for page in model._repr_html_(), fg.summary(model, table)._repr_html_():
        assert "&lt;script&gt;" in page
        assert "<script>" not in page
