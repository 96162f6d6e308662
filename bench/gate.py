"""Comparing a run's ratios with a baseline's.

Times move by tens of percent on a shared machine, but a ratio to a peer in the same run moves less,
and a mean of ratios less again. So the gate is on groups, and is wider for a single race.
"""

import math
import statistics

from bench import report

#: A group of races regresses when it keeps less than this share of its baseline ratio...
_GROUP_SHARE = 0.8
#: ...less this much, over the root of its size, for noise.
_NOISE = 0.2
#: One race regresses alone below this share.
_SINGLE_SHARE = 0.5


def baseline_of(*runs):
    """The median ratio of each race in some runs."""
    found = {}
    for results in runs:
        for goal, races in report.by_goal(results).items():
            for race in (race for race in races if race["ratio"]):
                found.setdefault(goal, {}).setdefault(race["race"], []).append(race["ratio"])
    ratios = {
        g: {n: round(statistics.median(r), 3) for n, r in own.items()} for g, own in found.items()
    }
    return {name: runs[0]["fastgd"][name] for name in ("size", "cpu", "threads", "blas")} | {
        "ratios": ratios
    }


def regressions(results, baseline):
    """A message for each goal that has regressed."""
    now, found = baseline_of(results), {}
    if differing := [
        name for name in ("size", "cpu", "threads", "blas") if now[name] != baseline[name]
    ]:
        was = ", ".join(f"{name} was {baseline[name]} and is {now[name]}" for name in differing)
        raise SystemExit(f"The baseline is not comparable: {was}. Store one here with --store.")
    for goal, ratios in now["ratios"].items():
        stored = baseline["ratios"].get(goal, {})
        shares = {name: ratio / stored[name] for name, ratio in ratios.items() if name in stored}
        if not shares:
            continue
        mean, worst = statistics.geometric_mean(shares.values()), min(shares, key=shares.get)
        if mean < _GROUP_SHARE - _NOISE / math.sqrt(len(shares)) or shares[worst] < _SINGLE_SHARE:
            found[goal] = (
                f"{goal}: {mean:.0%} of the baseline; the worst, {worst}, {shares[worst]:.0%}"
            )
    return found
