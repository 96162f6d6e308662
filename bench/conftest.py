"""Options of the benchmark suite, and what it adds to pytest-benchmark's JSON."""

import re
import time
import types

import pytest

from bench import machine
from bench.races import all_races
from fastgd.kernels.passes import fused
from fastgd.objective import passes


def pytest_addoption(parser):
    parser.addoption("--only", default="", help="a regular expression for the races to run")
    parser.addoption("--size", choices=("quick", "full"), default="quick")
    parser.addoption(
        "--slow-kernel", type=float, help="make the fused kernel take this many times as long"
    )


def pytest_generate_tests(metafunc):
    full, only = metafunc.config.getoption("size") == "full", metafunc.config.getoption("only")
    races = {f"{race.goal.name}: {race.name}": race for race in all_races(full)}
    chosen = [pytest.param(race, id=name) for name, race in races.items() if re.search(only, name)]
    metafunc.parametrize("race", chosen)


@pytest.fixture(autouse=True)
def _slow_kernel(request, monkeypatch):
    """A planted regression, to show that the gate catches one."""
    if factor := request.config.getoption("slow_kernel"):
        kernel = fused.cost_sums

        def slowed(*arguments):
            began, sums = time.perf_counter(), kernel(*arguments)
            time.sleep((factor - 1) * (time.perf_counter() - began))
            return sums

        monkeypatch.setattr(
            passes, "fused", types.SimpleNamespace(**vars(fused) | {"cost_sums": slowed})
        )


def pytest_benchmark_update_json(config, benchmarks, output_json):
    output_json["fastgd"] = {
        "size": config.getoption("size"),
        **machine.describe(),
        **machine.limits(),
    }
