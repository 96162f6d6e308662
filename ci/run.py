"""Set up a virtual environment in `.venv` and run one job in it. It needs only Python and pip.

    python ci/run.py demo | test | slow | oldest | prerelease | lint | wheel [--full] | all
    python ci/run.py bench [quick|full] | sweep SEED | hostile [--wide]

Further arguments go to the job.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = (ROOT / "pyproject.toml").read_bytes()
_PYTEST_OPTIONS = "-q", "-n", "auto", "--maxprocesses=4", "--dist=loadgroup"


def run(*command, cwd=ROOT, **variables):
    options = {"cwd": cwd, "env": os.environ | variables, "check": False}
    if status := subprocess.run(list(map(str, command)), **options).returncode:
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
    """BLAS gets one thread, since its spinning ones would hold up the other test processes."""
    command = "-m", "pytest", *_PYTEST_OPTIONS, "-m", "not slow", *arguments
    run(environment("[all]", "test"), *command, OPENBLAS_NUM_THREADS="1")


def slow(*arguments):
    test("-m", "slow", *arguments)


def prerelease(*arguments):
    """The tests on Numba's pre-release, which is compiled for through its public interface."""
    python = python_in(ROOT / ".venv-prerelease")
    install(
        python,
        "--editable",
        ".[all]",
        *tomllib.loads(PROJECT.decode())["dependency-groups"]["test"],
    )
    install(python, "--pre", "--upgrade", "numba")
    run(python, "-m", "pytest", *_PYTEST_OPTIONS, "-m", "not slow", *arguments)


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
    run(python, "-m", "pytest", *_PYTEST_OPTIONS, "-m", "not slow", *arguments)


def lint():
    python = environment("[all]", "lint")
    for tool in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]):
        run(python, "-m", *tool)


def wheel(*arguments):
    """Build a wheel into `dist`, install it outside the checkout, and see that nothing compiles.

    It has the everyday kernels, or with --full every kernel. Those then also fill the checkout's
    cache, which spares the tests from compiling them again.
    """
    full = "--full" in arguments
    with tempfile.TemporaryDirectory() as name:
        python, began = python_in((folder := Path(name)) / "venv"), time.monotonic()
        options = "--quiet", "--disable-pip-version-check", "--no-deps", "--wheel-dir", folder
        run(
            python, "-m", "pip", "wheel", *options, ".", FASTGD_BUILD="full" if full else "everyday"
        )
        (built,) = folder.glob("*.whl")
        print(f"Built {built.name} in {time.monotonic() - began:.0f} s", flush=True)
        (ROOT / "dist").mkdir(exist_ok=True)
        install(python, f"{shutil.copy(built, ROOT / 'dist')}[plot]")
        (package,) = folder.glob("venv/**/site-packages/fastgd")
        assert (package / "py.typed").is_file()
        empty = {"FASTGD_CACHE_DIR": str(folder / "cache"), "MPLBACKEND": "Agg", "PYTHONPATH": ""}
        for calls in [["everyday"], ["tutorial", ROOT / "docs/tutorial.md"], *[["every"]] * full]:
            run(python, ROOT / "ci/first_calls.py", *calls, cwd=folder, **empty)
        run(python.with_name("fastgd"), "--version", cwd=folder)
        cache = os.environ.get("FASTGD_CACHE_DIR") or ROOT / "fastgd/__pycache__"
        shutil.copytree(package / "machine_code", cache, dirs_exist_ok=True)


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
    test("-m", "")


_JOBS = demo, test, slow, oldest, prerelease, lint, wheel, bench, sweep, hostile
JOBS = {job.__name__: job for job in _JOBS} | {"all": everything}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    JOBS[sys.argv[1]](*sys.argv[2:])
