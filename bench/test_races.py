"""Every race, under pytest-benchmark. It fails on a wrong answer, and never on a time."""

import contextlib

from bench.harness import Heat


def test_race(benchmark, race):
    with contextlib.ExitStack() as stack:
        heat = Heat(race.build(stack), stack)
        benchmark.group = race.goal.name
        benchmark.pedantic(heat.turn, setup=heat.before_turn, rounds=heat.rounds(9))
        result = heat.result(benchmark.stats.stats.median)
    benchmark.extra_info.update(result, race=race.name, goal=race.goal._asdict(), calls=heat.calls)
