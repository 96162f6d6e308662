"""Check fits of hostile problems against their judges: python -m bench.hostile FIRST COUNT"""

import argparse
import collections
import functools
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

from threadpoolctl import threadpool_limits

import fastgd as fg
from bench import problems, reference, wide
from fastgd.solvers import default


class Small:
    def __init__(self, seed):
        data = problems.make(problems.draw_hostile(seed))
        self.name, self.fit = str(data.spec), data.fit
        self.fault = functools.partial(reference.fault, data)


def stages_of(fit, **options):
    """A fit's model, and the kinds of stage that it took."""
    with mock.patch.object(default, "run_stage", wraps=default.run_stage) as spy:
        return fit(**options), [call.args[0].kind.value for call in spy.call_args_list]


def check(seed, draw=Small):
    """The status of one draw's fit, what is wrong with it or None, its stages, and its seconds."""
    problem = draw(seed)
    with warnings.catch_warnings(), fg.threads(1):
        warnings.simplefilter("ignore", fg.ConvergenceWarning)
        began = time.perf_counter()
        try:
            model, taken = stages_of(problem.fit)
        except Exception as error:
            return "error", f"seed {seed}: {problem.name}: {error!r}", (), 0.0
        seconds = time.perf_counter() - began
    found = problem.fault(model)
    return model.status, found and f"seed {seed}: {problem.name}: {found}", tuple(taken), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("count", type=int, nargs="?", default=5000)
    parser.add_argument("--wide", action="store_true", help="up to 20,000 parameters")
    arguments = parser.parse_args()
    statuses, plans, faults, slowest = collections.Counter(), collections.Counter(), 0, []
    task = functools.partial(check, draw=wide.draw if arguments.wide else Small)
    seeds = range(arguments.first, arguments.first + arguments.count)
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        results = pool.map(task, seeds, chunksize=1 if arguments.wide else 10)
        for seed, (status, found, stages, seconds) in zip(seeds, results, strict=True):
            statuses[status] += 1
            plans[" > ".join(stages)] += 1
            faults += bool(found)
            slowest = sorted([*slowest, (round(seconds, 1), seed)])[-5:]
            if found:
                print(found, stages, flush=True)
    print("\n".join(f"{count:7}  {plan}" for plan, count in plans.most_common()))
    print(f"{arguments.count} draws, {faults} faults; statuses: {dict(statuses)}")
    print(f"slowest (seconds, seed): {slowest}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
