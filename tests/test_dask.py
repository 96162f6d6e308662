"""Dask, on a real cluster of processes on this machine."""

import os
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import fastgd as fg
from tests.helpers import KINDS, close, problem, same_fit
from tests.test_tables import shop

pytestmark = [
    pytest.mark.filterwarnings("ignore:Sending large graph"),
    pytest.mark.xdist_group("dask"),
]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with Client(n_workers=2, threads_per_worker=1, processes=True, **options) as client:
        yield client


@pytest.mark.parametrize(("loss", "outputs"), KINDS)
def test_every_loss_matches_the_array(client, loss, outputs):
    data = problem(loss, outputs, weighted=True, hazards=("sorted",))
    X, y = da.from_array(data.X, ((0, 150, 250), 3)), da.from_array(data.y, 70)
    model = fg.fit(X, y, data.loss, weights=data.weights)
    same_fit(model, data.fit())
    lazy = model.predict(X)
    assert isinstance(lazy, da.Array)
    close(lazy.compute(), model.predict(data.X))
    close(model.score(X, y), model.score(data.X, data.y))


def test_a_data_frame_with_text_and_gaps(client):
    table = pd.DataFrame(shop()[0]).sort_values("town", ignore_index=True)
    table.loc[250, "size"] = np.nan
    lazy = dd.from_pandas(table, 3)
    with pytest.raises(ValueError, match="row 50 of partition 2, column 'size'"):
        fg.fit(lazy, "price")
    model = fg.fit(lazy, "price", missing="drop")
    same_fit(model, fg.fit(table, "price", missing="drop"))
    close(model.predict(lazy).compute(), model.predict(table))
    close(fg.summary(model, lazy).standard_errors, fg.summary(model, table).standard_errors)
    close(fg.fit(lazy, "price", missing="drop", solver=fg.SGD()).cost, model.cost, 1e-6)


def test_predict_computes_nothing():
    def explode(block):
        raise AssertionError

    lazy = da.ones((6, 1), chunks=3).map_blocks(explode, meta=np.empty((0, 0)))
    assert fg.fit([1, 2], [3, 4]).predict(lazy).shape == (6,)


def test_few_rounds_and_a_worker_killed_in_mid_fit(client):
    data = problem("logistic", rows=200_000)
    X, y, killed = (
        da.from_array(data.X, (25_000, -1)).persist(),
        da.from_array(data.y, 25_000).persist(),
        [],
    )

    def kill(step):
        if not killed:
            killed.append(min(client.run(os.getpid).values()))
            os.kill(killed[0], signal.SIGKILL)

    model = fg.fit(X, y, "logistic", callback=kill)
    assert killed
    assert model.passes <= 8
    same_fit(model, data.fit(), 1e-3)
