"""From a frame and a formula to a fitted model, and from one record to its prediction."""

import functools

import fastgd as fg
from bench import peers, tables
from bench.harness import Contest
from bench.races.common import Goal, Race, close_to, cost_check
from bench.reference import terms

FORMULAS = Goal("Formula with splines and factors", least=10)
RECORD = Goal("predict on one record", most_seconds=200e-6)
FORMULA = "Y ~ bs(x0, df=5) + bs(x1, df=5) + f0 * x2 + x3 + f1 + f2 + f3 + f4"


def _frame(rows, loss, seed=0):
    return tables.synthetic(rows, loss, (4, 8, 12, 40, 100), seed=seed)


def formula_contest(rows, loss, seed=0):
    frame, glum = _frame(rows, loss, seed), peers.installed("glum")
    family = {"squared": "normal", "logistic": "binomial"}.get(loss, loss)

    def ours():
        model = fg.fit(frame, loss=loss, formula=FORMULA)
        return lambda: model.predict_scores(frame)

    def peer(tol):
        options = {"family": family, "alpha": 0, "drop_first": True, "gradient_tol": tol}
        model = glum.GeneralizedLinearRegressor(formula=FORMULA, **options).fit(frame)
        return lambda: model.linear_predictor(frame)

    def cost(scores):
        return terms(loss, frame["Y"].to_numpy(), scores())[0].mean()

    ladder = [functools.partial(peer, tol) for tol in peers.TOLERANCES]
    return Contest(ours, {"glum": ladder}, cost_check(cost, cost(ours())), forked=False)


def _record(_):
    frame = _frame(20_000, "poisson")
    model, record = fg.fit(frame, loss="poisson", formula=FORMULA), frame.iloc[7].to_dict()
    return Contest(lambda: model.predict(record), {}, close_to(model.predict(frame)[7], 1e-12))


def races(full):
    if full and peers.installed("glum"):
        yield Race(RECORD, "two splines, an interaction and five factors", _record)
        for loss in "poisson", "squared":
            build = functools.partial(formula_contest, 2_000_000, loss)
            yield Race(FORMULAS, f"{loss}, 2,000,000 rows", lambda _, build=build: build())
