"""Run the benchmarks, write the report, and optionally gate on a baseline."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from bench import gate, report

_HERE = Path(__file__).parent
#: Some hosts set these to hold OpenBLAS to older kernels, which would flatter fastgd.
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def _run(arguments, path, only):
    command = [
        sys.executable,
        "-m",
        "pytest",
        str(_HERE / "test_races.py"),
        "-q",
        "--benchmark-quiet",
    ]
    command += [f"--size={arguments.size}", f"--benchmark-json={path}", f"--only={only}"]
    command += [f"--slow-kernel={arguments.slow_kernel}"] * bool(arguments.slow_kernel)
    variables = {name: value for name, value in os.environ.items() if name not in _HANDICAPS}
    if status := subprocess.run(command, cwd=_HERE.parent, env=variables, check=False).returncode:
        sys.exit(status)
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("size", choices=("quick", "full"), nargs="?", default="quick")
    parser.add_argument("--only", default="", help="a regular expression for the races to run")
    parser.add_argument(
        "--output", type=Path, default=_HERE / "results", help="the report's folder"
    )
    parser.add_argument("--gate", type=Path, help="fail on a regression against this baseline")
    parser.add_argument("--store", type=Path, help="store this run as a baseline")
    parser.add_argument(
        "--slow-kernel", type=float, help="plant a regression: the kernel's time factor"
    )
    arguments = parser.parse_args()
    baseline = arguments.gate and json.loads(arguments.gate.read_text())
    folder = arguments.output.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    results = _run(arguments, folder / "benchmarks.json", arguments.only)
    (folder / "report.md").write_text(report.markdown(results), encoding="utf-8")
    report.chart(results, folder / "chart.png")
    print(f"Wrote benchmarks.json, report.md and chart.png in {folder}")
    if arguments.store:
        arguments.store.write_text(json.dumps(gate.baseline_of(results), indent=1) + "\n")
    if not baseline:
        return 0
    suspects = gate.regressions(results, baseline)
    if suspects:  # a real regression is still there when it is measured again
        again = _run(
            arguments, folder / "recheck.json", "^(" + "|".join(map(re.escape, suspects)) + "):"
        )
        suspects = gate.regressions(again, baseline)
    print("\n".join(f"REGRESSION {message}" for message in suspects.values()) or "The gate passes.")
    return bool(suspects)


if __name__ == "__main__":
    sys.exit(main())
