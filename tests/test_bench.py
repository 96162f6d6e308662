"""The benchmark gate, on made-up results, and the measure of serial work."""

import functools
import time

import numpy as np
import pytest

import fastgd as fg
from bench import gate, scaling


def results(*ratios, cpu="a CPU"):
    races = [
        {"goal": {"name": "pass"}, "race": str(index), "ratio": ratio}
        for index, ratio in enumerate(ratios)
    ]
    machine = {"size": "quick", "cpu": cpu, "threads": 2, "blas": ""}
    return {"fastgd": machine, "benchmarks": [{"extra_info": race} for race in races]}


BASELINE = gate.baseline_of(results(2, 4, 6, 8, 3))


@pytest.mark.parametrize(
    ("ratios", "regressed"),
    [
        ((1.4, 5, 5, 9, 2.2), False),
        ((9, 9, 9, 9, 9), False),
        ((1.33, 2.7, 4, 5.3, 2), True),
        ((2, 4, 6, 3, 3), True),
    ],
    ids=["noise", "faster", "all half as long again", "one much slower"],
)
def test_the_gate(ratios, regressed):
    assert bool(gate.regressions(results(*ratios), BASELINE)) == regressed


def test_a_baseline_from_another_machine_is_refused():
    with pytest.raises(SystemExit, match="not comparable"):
        gate.regressions(results(2, cpu="another"), BASELINE)


def test_the_serial_share_sees_a_planted_wait():
    X = np.ones((400_000, 20))
    product = functools.partial(fg.matvec, X, X[0])
    product()
    least, most = scaling.serial_share(lambda: (product(), time.sleep(0.5)))
    assert 0.5 < least <= most < 1
