"""Check fits of hostile problems against the reference: python -m bench.hostile FIRST COUNT"""

import argparse
import collections
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import fastgd as fg
from bench import problems, reference


def check(seed):
    """The status of one draw's fit, and what is wrong with it or None."""
    data = problems.make(problems.draw_hostile(seed))
    with warnings.catch_warnings(), fg.threads(1):
        warnings.simplefilter("ignore", fg.ConvergenceWarning)
        try:
            model = data.fit()
        except Exception as error:
            return "error", f"seed {seed}: {data.spec}: {error!r}"
    found = reference.fault(data, model)
    return model.status, found and f"seed {seed}: {data.spec}: {found}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("count", type=int, nargs="?", default=5000)
    arguments = parser.parse_args()
    statuses, faults = collections.Counter(), 0
    with ProcessPoolExecutor() as pool:
        seeds = range(arguments.first, arguments.first + arguments.count)
        for status, found in pool.map(check, seeds, chunksize=10):
            statuses[status] += 1
            faults += bool(found)
            if found:
                print(found, flush=True)
    print(f"{arguments.count} draws, {faults} faults; statuses: {dict(statuses)}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
