"""Formulas, filling and pooling, against design matrices that formulaic and pandas build."""

import json

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm

import fastgd as fg
from tests.helpers import close


def policies(rows=1200, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "car value": random.lognormal(9, 0.5, rows),
            "x": random.standard_normal(rows),
            "region": random.choice(["north", "east", "south"], rows),
            "fuel": random.choice(["petrol", "diesel"], rows),
            "zone": random.integers(1, 5, rows),
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 20000, rows), "h"),
            "years": random.uniform(0.1, 1, rows),
        }
    )
    mean = np.exp((frame.age - 45) ** 2 / 900 + 0.2 * frame.x + 0.3 * (frame.region == "east"))
    return frame.assign(y=mean + random.random(rows), claims=random.poisson(mean * frame.years))


def least_squares(frame, right):
    X = formulaic.model_matrix(
        right,
        frame.assign(m=frame.sold.dt.month, h=frame.sold.dt.hour),
        context={"sqrt": np.sqrt, "log1p": np.log1p},
    )
    return X @ np.linalg.lstsq(X, frame.y)[0], np.linalg.matrix_rank(X)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *(
            (own, own)
            for own in [
                "bs(age, df=5) + region * log(`car value`)",
                "region * fuel * C(zone)",
                "region:fuel",
                "0 + region:fuel + x",
                "x + region + fuel - 1",
                "region + region:x + region:fuel",
                "0 + poly(x, 3) + poly(age, 2):fuel",
                "(x + age + fuel)**2 - x:age",
                "sqrt(age) + log1p(years):exp(x) + I(2 * x / age - -x)",
                "bs(x, df=4, degree=1):region",
            ]
        ),
        ("I((x + 1)^2) + C(month(sold)) + hour(sold)", "I((x + 1)**2) + C(m) + h"),
        (". - sold - claims", "age + `car value` + x + region + fuel + zone + years"),
    ],
)
def test_a_formula_spans_the_same_model(ours, theirs):
    frame = policies()
    model, (expected, rank) = fg.fit(frame, formula=f"y ~ {ours}"), least_squares(frame, theirs)
    close(model.predict(frame), expected, 1e-8, 1e-9)
    assert len(model.theta) == rank
    close(model.predict(frame.iloc[7].to_dict()), expected[7:8], 1e-8)


FORMULA = "claims ~ bs(age, df=6) + poly(x, 2) + region * fuel"
FORMULA += " + log(`car value`):fuel + weekday(sold) | zone"


@pytest.mark.parametrize("options", [{}, {"missing": "fill", "min_count": 30}, {"missing": "drop"}])
def test_every_kind_of_data_learns_the_same(options, tmp_path):
    frame, options = policies(), options | {"formula": FORMULA, "exposure": "years"}
    if "missing" in options:
        frame = frame.mask(np.random.default_rng(1).random(frame.shape) < [0.03] * 7 + [0] * 3)
    expected = fg.fit(frame, loss="poisson", **options)
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_csv(tmp_path / "rows.csv", index=False, date_format="%d/%m/%Y %H:%M")
    chunks = fg.Chunks([frame[at : at + 500] for at in range(0, len(frame), 500)])
    files = tmp_path / "rows.parquet", tmp_path / "rows.csv"
    for data in pl.from_pandas(frame), *files, chunks, dd.from_pandas(frame, 2):
        model = fg.fit(data, loss="poisson", **options)
        assert model.feature_names == expected.feature_names
        close(model.coef, expected.coef, 1e-6, 1e-8)
        model.save(tmp_path / "model.json")
        close(
            np.asarray(fg.load(tmp_path / "model.json").predict(data)),
            expected.predict(frame),
            1e-6,
        )
    assert np.isnan(expected.predict(frame)).any() == (options.get("missing") == "drop")
    for at, record in enumerate(frame[:40].to_dict("records")):
        close(expected.predict(record), expected.predict(frame[at : at + 1]))


def test_splines_go_on_as_straight_lines():
    model = fg.fit(policies(), formula="y ~ bs(age, df=5)")
    for edge, side in (18, -1), (79, 1):
        at = model.predict({"age": edge + side * np.array([-1e-5, 0, 10, 20])})
        close(np.diff(at)[1:] / 10, (at[1] - at[0]) / 1e-5, 1e-4)


def test_filling_and_pooling_equal_those_by_hand():
    frame = policies()[["y", "x", "age", "region"]]
    frame.loc[:49, "x"], frame.loc[30:79, "region"], frame.loc[100:104, "y"] = np.nan, None, np.nan
    frame.loc[200:211, "region"] = ["isle"] * 5 + ["moor"] * 7
    model, own = fg.fit(frame, "y", missing="fill", min_count=20), frame.dropna(subset="y")
    region = own.region.fillna("(missing)").replace(["isle", "moor"], "(other)")
    by_hand = own.assign(x=own.x.fillna(own.x.mean()), gap=own.x.isna(), region=region)
    close(model.predict(own), fg.fit(by_hand, "y").predict(by_hand))
    assert model.rows_dropped == 5 and "x=(missing)" in model.feature_names
    assert model.feature_names[-2:] == ["region=(missing)", "region=(other)"]
    new, usual = (
        {"x": 0.0, "age": None, "region": "atoll"},
        {"x": 0, "age": own.age.mean(), "region": "isle"},
    )
    close(model.predict([new]), model.predict(usual))


def test_exposure_bases_and_penalties_by_name():
    frame, formula = policies(), "claims ~ bs(age, df=4) + region * x"
    model = fg.fit(
        frame, loss="poisson", formula=formula, exposure="years", base={"region": "south"}
    )
    X = formulaic.model_matrix(formula, frame).rhs
    expected = sm.GLM(frame.claims, X, sm.families.Poisson(), exposure=frame.years).fit()
    close(model.predict(frame), expected.fittedvalues, 1e-6)
    close(model.predict(frame, exposure=1), expected.fittedvalues / frame.years, 1e-6)
    assert not any("south" in name for name in model.feature_names)
    arrays = fg.fit(X.to_numpy()[:, 1:], frame.claims, "poisson", exposure=frame.years)
    close(arrays.theta, expected.params, 1e-6)
    held = fg.fit(frame, loss="poisson", formula=formula, l1={"bs(age, df=4)": 9, "region": 9})
    zeros = {name for name, own in zip(held.feature_names, held.coef, strict=True) if not own}
    assert zeros == {name for name in held.feature_names if "x" not in name}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ lgo(x)", "unknown function 'lgo'. Did you mean 'log'"),
        ("y ~ regoin", "Did you mean 'region'"),
        ("y ~ I(__import__('os').mkdir('ran'))", "unknown function"),
        ("y ~ {open('ran', 'w')}", "unknown function"),
        ("y ~ I([open('ran', 'w')])", "needs a column"),
        ("y ~ bs(x, df=age)", "df from 1"),
        ("y ~ log(region)", "holds categories"),
        ("y ~ log(x)", r"'log\(x\)' has an infinity"),
        ("y ~ month(region)", "should hold dates"),
        ("y ~ sold", "holds dates"),
        ("y ~ x + y", "is the target"),
        ("y ~ (x", "cannot read"),
        ("x + age", "y ~ terms"),
    ],
)
def test_refusals(formula, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        fg.fit(policies(), formula=formula, missing="drop")
    assert not (tmp_path / "ran").exists()


def test_dates_that_could_be_either_way_and_exposures_of_zero_are_refused():
    table = {"y": [1, 2, 4], "day": ["01/02/2020", "03/02/2020", "05/04/2020"], "e": [1, 0, 2]}
    with pytest.raises(ValueError, match="cannot be told"):
        fg.fit(table, formula="y ~ month(day)")
    with pytest.raises(ValueError, match="at row 1 the exposure is 0"):
        fg.fit(table, loss="poisson", formula="y ~ 1", exposure="e")


def test_a_saved_term_is_only_data(tmp_path):
    fg.fit(policies(), formula="y ~ log(age)").save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    content["schema"]["terms"]["log(age)"][0] = "eval"
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match="damaged"):
        fg.load(path)


def test_formulas_in_paths_groups_and_updates():
    frame, formula = policies(), "log(y) ~ x + I(age^2) + region"
    expected = fg.fit(frame, formula=formula)
    close(
        fg.fit_cv(frame, formula=formula, strengths=[1e-9]).model.predict(frame),
        expected.predict(frame),
        1e-5,
    )
    learner = fg.Incremental(formula=formula)
    close(
        [learner.update(part) for part in (frame[:500], frame[500:])][1].theta, expected.theta, 1e-7
    )
    own = fg.fit(frame[frame.fuel == "diesel"], formula=formula)
    close(fg.fit_groups(frame, formula=formula, by="fuel").thetas[0], own.theta, 1e-7)
    close(expected.score(frame), 1 - 2 * expected.cost / np.log(frame.y).var(ddof=0))
