"""What a new user runs, in a fresh install. It fails if anything has to be compiled.

python first_calls.py [everyday | tutorial PAGE | every]
"""

import doctest
import itertools
import re
import sys
import time
import warnings
from pathlib import Path

began = time.perf_counter()

import numpy as np  # noqa: E402
from numba.core import event  # noqa: E402
from scipy import sparse  # noqa: E402

import fastgd as fg  # noqa: E402

random = np.random.default_rng(5)


def everyday():
    assert abs(fg.fit([1, 2, 3], [3, 5, 7]).theta - [1, 2]).max() < 1e-12
    X = random.standard_normal((5000, 10))
    y = X[:, 0] + random.standard_normal(5000)
    model = fg.fit(X, y)
    model.predict(X), fg.summary(model, X, y)
    fg.fit(X, y > 0, "logistic").predict_proba(X)
    fg.fit(X, y, l1=0.01)
    fg.fit(X.astype(np.float32), np.digitize(y, [-1, 1]), "logistic")
    fg.fit(sparse.random_array((5000, 200), density=0.05, rng=1), y > 0, "logistic", l2=1e-3)
    table = {"y": y, "x": X[:, 0].copy(), "town": random.choice(list("abcdef"), 5000)}
    fg.summary(model := fg.fit(table, "y"), table), model.predict(table)
    fg.fit(X[:, 0], y, solver=fg.GradientDescent(0.1, 100))


def tutorial(page):
    names = {}
    blocks = re.findall(
        r"^```(python|pycon)\n(.*?)^```", Path(page).read_text("utf-8"), re.M | re.S
    )
    for language, code in blocks:
        exec(doctest.script_from_examples(code) if language == "pycon" else code, names)


def every():
    """Each built-in loss, dtype, layout and solver, at sizes that the build did not use."""
    losses = [*fg.losses.loss.NAMED, fg.Tweedie(1.3), fg.Huber(0.5), fg.NegativeBinomial(0.2)]
    solvers = None, fg.GradientDescent(steps=2), fg.SGD(epochs=2)
    layouts = (
        np.ascontiguousarray,
        np.asfortranarray,
        sparse.csr_array,
        lambda X: dict(enumerate(X.T)),
    )
    shapes = (150, 2), (9000, 17), (70_000, 6), (2500, 90), (50, 400)
    warnings.simplefilter("ignore", fg.ConvergenceWarning)
    for shape, dtype, layout in itertools.product(shapes, ("float64", "float32"), layouts):
        cells = (random.random(shape) * (random.random(shape) < 0.6)).astype(dtype)
        X, y = layout(cells), random.uniform(0.1, 0.9, shape[0]).astype(dtype)
        for loss, solver in itertools.product(losses, solvers):
            target = y > 0.5 if fg.losses.loss.as_loss(loss).classifies else y
            penalty = {random.choice(["l1", "l2"]): 0.01}
            fg.fit(X, target, loss, solver=solver, **penalty).predict(X)
        fg.fit(X, y, fg.Quantile(0.3), l1=0.01).predict(X)


if __name__ == "__main__":
    with event.install_recorder("numba:compile") as recorder:
        globals()[sys.argv[1]](*sys.argv[2:])
    compiled = {
        f"{own.data['dispatcher'].__name__}{own.data['args']}"
        for _, own in recorder.buffer
        if type(own.data["dispatcher"]._cache).__name__ == "_KernelCache"
    }
    print(f"{sys.argv[1]}: {time.perf_counter() - began:.2f} s, from {Path(fg.__file__).parent}")
    sys.exit("\n".join(["Compiled:", *sorted(compiled)]) if recorder.buffer else 0)
