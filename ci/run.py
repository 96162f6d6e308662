"""Set up a virtual environment in `.venv` and run one job in it. It needs only Python and pip.

    python ci/run.py demo | test | oldest | lint | wheel | all
    python ci/run.py bench [quick|full] | sweep SEED | hostile [--wide]

Further arguments go to the job.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = (ROOT / "pyproject.toml").read_bytes()
_PYTEST_OPTIONS = "-q", "-n", "auto", "--maxprocesses=4", "--dist=loadgroup"
_FROM_A_WHEEL = """
import importlib.resources, fastgd
assert "site-packages" in fastgd.__file__
assert (importlib.resources.files("fastgd") / "py.typed").is_file()
model = fastgd.fit([1, 2, 3], [3, 5, 7])
assert abs(model.theta - [1, 2]).max() < 1e-12
print(model)
"""


def run(*command, cwd=ROOT):
    if status := subprocess.run(list(map(str, command)), cwd=cwd, check=False).returncode:
        sys.exit(status)


def python_in(folder):
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    return python


def install(python, *requirements):
    run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements)


def environment(extras="", *groups):
    """The environment's Python, with fastgd, its `extras` and these dependency groups."""
    python = python_in(ROOT / ".venv")
    stamp = ROOT / ".venv" / hashlib.sha256(PROJECT + repr((extras, groups)).encode()).hexdigest()
    if not stamp.exists():
        print("Installing into .venv ...", file=sys.stderr, flush=True)
        listed = tomllib.loads(PROJECT.decode())["dependency-groups"]
        install(
            python,
            "--editable",
            f".{extras}",
            *(name for group in groups for name in listed[group]),
        )
        stamp.touch()
    return python


def demo(*arguments):
    run(environment(), "-m", "bench.demo", *arguments)


def test(*arguments):
    run(environment("[all]", "test"), "-m", "pytest", *_PYTEST_OPTIONS, *arguments)


def oldest(*arguments):
    """The tests, on the oldest version of each dependency that `pyproject.toml` allows."""
    declared = tomllib.loads(PROJECT.decode())
    extras = [
        own for name, own in declared["project"]["optional-dependencies"].items() if name != "all"
    ]
    groups = [declared["project"]["dependencies"], declared["dependency-groups"]["test"], *extras]
    pins = [name.replace(">=", "==") for group in groups for name in group if "pytest>" not in name]
    python = python_in(ROOT / ".venv-oldest")
    install(python, *pins)
    run(python, "-m", "pytest", *_PYTEST_OPTIONS, *arguments)


def lint():
    python = environment("[all]", "lint")
    for tool in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]):
        run(python, "-m", *tool)


def wheel():
    """Build a wheel, install it alone outside the checkout, and fit with it."""
    with tempfile.TemporaryDirectory() as folder:
        python = python_in(Path(folder) / "venv")
        run(
            python,
            "-m",
            "pip",
            "wheel",
            "--quiet",
            "--disable-pip-version-check",
            "--no-deps",
            "--wheel-dir",
            folder,
            ".",
        )
        install(python, *Path(folder).glob("*.whl"))
        run(python, "-c", _FROM_A_WHEEL, cwd=folder)
        run(python.with_name("fastgd"), "--version", cwd=folder)


def bench(*arguments):
    python = (
        environment("[all]", "bench", "peers") if "full" in arguments else environment("", "bench")
    )
    run(python, "-m", "bench", *arguments)


def sweep(*arguments):
    run(environment("[all]", "bench", "peers"), "-m", "bench.sweep", *arguments)


def hostile(*arguments):
    run(environment("", "bench"), "-m", "bench.hostile", *arguments)


def everything():
    """What CI runs. The quick benchmarks are there for their checks of answers, not their times."""
    lint()
    wheel()
    bench("quick")
    test()


JOBS = {job.__name__: job for job in (demo, test, oldest, lint, wheel, bench, sweep, hostile)} | {
    "all": everything
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    JOBS[sys.argv[1]](*sys.argv[2:])
