import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import fastgd as fg
from tests.helpers import close, problem

X = np.linspace(0, 2, 50)
Y = 1 + 2 * X + np.sin(40 * X) / 4


@pytest.fixture(autouse=True)
def _draw_and_close():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


def descended(**options):
    return fg.fit(X, Y, solver=fg.GradientDescent(0.2, 30), record_path=True, **options)


def test_history_uses_the_given_axes():
    model, (_, ax) = descended(), pyplot.subplots()
    assert fg.plot.history(model, ax=ax) is ax
    close(ax.lines[0].get_ydata(), model.history)


def test_a_line_and_a_curve():
    def powers(x):
        return x[:, None] ** [1, 2]

    model = fg.fit(X, Y)
    across, up = fg.plot.fit(model, X, Y).lines[0].get_data()
    close(up, model.predict(across))
    model = fg.fit(powers(X), Y)
    for ax in fg.plot.fit(model, powers(X), Y), fg.plot.fit(model, X, Y, expand=powers):
        across, up = ax.lines[0].get_data()
        close(up, model.predict(powers(across)))


def test_many_features_show_y_against_the_prediction_for_a_sample():
    data = problem(rows=100_000)
    ax = fg.plot.fit(data.fit(), data.X, data.y)
    assert ax.get_xlabel() == "prediction"
    assert len(ax.collections[0].get_offsets()) == 3000


def test_the_boundary_is_where_the_score_is_zero_and_names_stay_text():
    data = problem("logistic", features=2)
    table = pd.DataFrame(data.X, columns=[r"$\nonsense{$", "b"]).assign(
        y=np.where(data.y, "_yes", "$no$")
    )
    model = fg.fit(table, "y", "logistic")
    ax = fg.plot.fit(model, table)
    boundary = next(c for c in ax.collections if getattr(c, "filled", True) is False)
    close(model.predict_scores(boundary.get_paths()[0].vertices), 0, atol=1e-9)
    assert len(ax.get_legend().get_texts()) == 2


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_contours_are_level_sets_of_the_cost(loss):
    model = descended(loss=loss)
    ax = fg.plot.contour(model, X, Y)
    close(ax.lines[0].get_xydata(), model.path)
    contours = ax.collections[0]
    close(fg.cost(X, Y, contours.get_paths()[8].vertices.T, loss), contours.levels[8], 0.02)
    assert fg.plot.surface(model, X, Y).name == "3d"


def test_one_parameter_gives_a_parabola():
    slopes, costs = fg.plot.contour(descended(intercept=False), X, Y).lines[0].get_data()
    close(costs, fg.cost(X, Y, slopes[None], intercept=False))
    with pytest.raises(ValueError, match="one or two parameters"):
        fg.plot.contour(problem().fit(), X, Y)


def test_learning_rates():
    slow, right, diverging = lines = fg.plot.learning_rates(X, Y).lines
    assert [line.get_label().split(": ")[1] for line in lines] == ["too small", "right", "diverges"]
    assert (
        right.get_ydata()[-1]
        < slow.get_ydata()[-1]
        < slow.get_ydata()[0]
        < diverging.get_ydata()[-1]
    )
