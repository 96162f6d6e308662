"""Threads, processes, signals and the compile cache."""

import hashlib
import os
import platform
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest

import fastgd as fg
from fastgd.runtime.threads import _container_quota, fold, thread_count
from tests.helpers import ROOT, output_of, problem, run_python, start_python

PREDICT = "import fastgd as fg; print(fg.predict([1.0, 2.0], [1, 2]).sum())"


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"loss": "logistic"},
        {"loss": "logistic", "outputs": 5, "rows": 60_000},
        {"layout": "sparse", "l1": 0.01},
    ],
)
def test_the_same_bits_for_any_number_of_threads(spec):
    data, results = problem(**{"rows": 150_000, "features": 12} | spec), set()
    for count in (1, 2, 5):
        with fg.threads(count):
            model = data.fit()
            results.add((model.theta.tobytes(), model.cost, fg.gram(data.X).tobytes()))
    assert len(results) == 1


def test_fits_from_four_threads_at_once():
    data = problem("logistic", rows=150_000, features=12)
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda _: data.fit(), range(8)))
    assert {model.theta.tobytes() for model in models} == {data.fit().theta.tobytes()}


def test_the_default_count_respects_the_host(monkeypatch):
    assert joblib.Parallel(2)([joblib.delayed(thread_count)()]) == [max(1, joblib.cpu_count() // 2)]
    count = "from fastgd.runtime.threads import thread_count; print(thread_count())"
    assert run_python(count, OMP_NUM_THREADS="1") == "1"
    usual = thread_count()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as starting a local Dask cluster does
    assert thread_count() == usual
    monkeypatch.setenv("FASTGD_NUM_THREADS", "3")
    with fg.threads(5), ThreadPoolExecutor(1) as other:
        assert (thread_count(), other.submit(thread_count).result()) == (5, 3)
    monkeypatch.setenv("FASTGD_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="FASTGD_NUM_THREADS"):
        thread_count()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Linux only")
def test_affinity_and_forked_workers():
    code = """
        import multiprocessing, os, numpy as np, fastgd as fg
        from fastgd.runtime.threads import fold, thread_count
        X = np.random.default_rng(0).random((400_000, 4))
        def cost(_): return fg.fit(X, X[::-1, 0]).cost
        first = cost(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(set(pool.map(cost, range(4))) == {first})
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(thread_count())
    """
    assert run_python(code).split() == ["True", "1"]


def test_ctrl_c_stops_a_long_fit():
    process = start_python("""
        import signal, fastgd as fg
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
        def started(step):
            if step.index == 1: print("started", flush=True)
        try:
            fg.fit([1, 2, 3], [1, 2, 4], solver=fg.GradientDescent(1e-9, 10**9), callback=started)
        except KeyboardInterrupt:
            print(fg.fit([1, 2, 3], [3, 5, 7]).coef)
    """)
    assert process.stdout.readline() == "started\n"
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "[2.]"


@pytest.mark.slow
def test_the_cache_survives_rivals_and_truncation(tmp_path):
    rivals = [start_python(PREDICT, FASTGD_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    assert list(map(output_of, rivals)) == ["8.0"] * 3
    entries = list(tmp_path.glob("*/*"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:1000])
    assert run_python(PREDICT, FASTGD_CACHE_DIR=str(tmp_path)) == "8.0"


@pytest.mark.slow
def test_a_kernel_that_calls_others_loads_them_or_compiles_them_again(tmp_path):
    code = "import fastgd as fg; print(fg.fit([1, 2, 3, 4], [1, 0, 4, 6], 'poisson').cost)"
    expected = run_python(code, FASTGD_CACHE_DIR=str(tmp_path))
    next(tmp_path.glob("*/*.cost_sums-*")).unlink()
    assert run_python(code, FASTGD_CACHE_DIR=str(tmp_path)) == expected
    assert run_python(code, FASTGD_CACHE_DIR=str(tmp_path)) == expected


@pytest.mark.slow
def test_an_install_with_nowhere_to_write_and_an_edit_elsewhere(tmp_path):
    package = shutil.copytree(
        ROOT / "fastgd", tmp_path / "fastgd", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "__pycache__").touch()  # a file where the folder would be stops even root
    blocked = str(package / "__pycache__")
    places = {
        "HOME": blocked,
        "XDG_CACHE_HOME": blocked,
        "FASTGD_CACHE_DIR": "",
        "NUMBA_CACHE_DIR": "",
    }
    assert run_python(PREDICT, cwd=tmp_path, **places) == "8.0"
    where = "from fastgd.runtime.cache import folders; print(folders()[0])"
    before = run_python(where, cwd=tmp_path, **places)
    with (package / "losses" / "elementary.py").open("a") as source:
        source.write("# edited\n")
    assert before.startswith(blocked)
    assert run_python(where, cwd=tmp_path, **places) != before


@pytest.mark.slow
def test_after_compiling_ahead_nothing_compiles_prints_or_changes():
    fg.precompile(["logistic", "squared"], ["float64"], ["rows"])
    code = """
        import os, sys, numba, numpy as np
        from numba.core import event
        def settings():
            threads = numba.config.NUMBA_NUM_THREADS
            return np.geterr(), np.get_printoptions(), dict(os.environ), threads
        before = settings()
        import fastgd as fg
        with event.install_recorder("numba:run_pass") as compiled:
            for shape in (50_000, 30), (300, 5), (100, 900), (3000, 400):
                X = np.random.default_rng(0).random(shape)
                fg.fit(X, X[::-1, 0]).predict(X)
                fg.fit(X, X[::-1, 0], l1=0.01)
                fg.fit(X, X[::-1, 0] > 0.5, "logistic", l2=0.1).predict_proba(X)
        assert not compiled.buffer, {e.data["qualname"] for _, e in compiled.buffer}
        assert settings() == before
        assert not {"pandas", "narwhals", "sklearn", "matplotlib", "dask"} & set(sys.modules)
    """
    assert start_python(code).communicate() == ("", "")


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [
        ({"NUMBA_BOUNDSCHECK": "1"}, "not hypotheses or C"),
        (
            {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
            "not sparse and not hypotheses and (float64 and C or float32 and F)",
        ),
        ({"FASTGD_STOCK_NUMBA": "1"}, "not sparse and not hypotheses and float64 and C"),
    ],
    ids=["bounds checked", "without AVX", "stock Numba"],
)
@pytest.mark.slow
def test_the_kernels_when_compiled_otherwise(variables, chosen):
    arguments = ["-qx", "-p", "no:cacheprovider", "tests/test_kernels.py", "-k", chosen]
    code = f"import pytest; raise SystemExit(pytest.main({arguments}))"
    assert "passed" in run_python(code, **variables)


@pytest.mark.slow
def test_an_untested_numba_gets_stock_njit(tmp_path):
    code = """
        import sys, numba
        numba.__version__ = "0.99.0"
        import fastgd as fg, numpy as np
        X, y = np.array([[1.0], [2], [3], [4]]), np.array([1.0, 0, 4, 6])
        model = fg.fit(X, y, "poisson", l1=0.1)
        assert "fastgd.runtime.internals" not in sys.modules
        print(round(fg.kernels.for_loss("poisson")(X, y, model.theta)[1][1], 8))
    """
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "-0.1"


ONE_KERNEL = """
    import sys, numpy as np
    from fastgd.kernels.algebra.cholesky import inner
    class Terminal:
        isatty, write, flush = lambda _: True, sys.stdout.write, int
    sys.stderr = Terminal()
    print(inner(np.ones(3), np.ones(3)))
"""


@pytest.mark.slow
def test_an_entry_that_cannot_be_loaded_is_compiled_again_with_one_line(tmp_path):
    announced = ["fastgd: compiling code for this kind of work ...", "3.0"]
    assert run_python(ONE_KERNEL, FASTGD_CACHE_DIR=str(tmp_path)).splitlines() == announced
    assert run_python(ONE_KERNEL, FASTGD_CACHE_DIR=str(tmp_path)) == "3.0"
    (entry,) = tmp_path.glob("*/*")
    entry.write_bytes(hashlib.sha256(b"no pickle").digest() + b"no pickle")
    assert run_python(ONE_KERNEL, FASTGD_CACHE_DIR=str(tmp_path)).splitlines() == announced


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="levels are those of x86")
def test_code_is_keyed_on_the_level_and_never_on_the_model():
    where = "from fastgd.runtime.cache import folders; print(folders()[0].name)"
    assert run_python(where, NUMBA_CPU_NAME="skylake") == run_python(where)
    assert run_python(where, NUMBA_CPU_FEATURES="+sse2,+avx").endswith("x86-64")
    process = start_python(where, NUMBA_ENABLE_AVX="0", FASTGD_CPU_LEVEL="x86-64-v3")
    assert "but this CPU runs x86-64" in process.communicate()[1]


def test_bounds_checking_reaches_the_vector_loads():
    code = """
        import numpy as np
        from fastgd.kernels.algebra.cholesky import inner
        try: inner(np.ones(9), np.ones(8))
        except IndexError: print("caught")
    """
    assert run_python(code, NUMBA_BOUNDSCHECK="1") == "caught"


def test_a_missing_extra_is_named():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["pyarrow", "sklearn", "matplotlib"]))
        import fastgd as fg
        for use in (lambda: fg.fit("a.csv", "y")), (lambda: fg.sklearn), (lambda: fg.plot):
            try: use()
            except ImportError as error: print(error)
    """
    lines = run_python(code).splitlines()
    assert [line.split("'")[2] for line in lines] == ["files", "sklearn", "plot"]


def test_the_progress_bar(capsys, monkeypatch):
    data = problem("logistic")
    data.fit(progress=True)
    assert "rows read" in capsys.readouterr().err
    monkeypatch.setattr("fastgd.api.progress._PATIENCE_SECONDS", 0)
    data.fit()
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    data.fit(progress=False)
    assert capsys.readouterr() == ("", "")
    model = data.fit()
    shown = capsys.readouterr().err
    assert f"pass {model.passes}" in shown
    assert f"rows read, cost {model.cost:.9g}" in shown


@pytest.mark.skipif(sys.platform != "linux", reason="it caps the address space")
def test_under_a_memory_cap_what_cannot_fit_is_refused_by_name():
    code = """
        import re, resource, numpy as np, fastgd as fg
        from scipy import sparse
        wide, labels = sparse.eye_array(40, 10**6, format="csr"), np.arange(10**6)
        objective = fg.Objective(wide, np.ones(40))
        fg.fit(labels, labels % 2, "logistic")
        used = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        resource.setrlimit(resource.RLIMIT_AS, (used + (600 << 20),) * 2)
        for request in (
            lambda: objective.hessian(np.zeros(objective.size)),
            lambda: fg.gram(wide),
            lambda: fg.fit(labels, labels, "logistic"),
            lambda: fg.fit(labels, labels, "logistic", classes=labels),
            lambda: fg.fit(wide, labels[:40], "logistic", classes=range(100)),
        ):
            try: request()
            except ValueError as error: print(error)
        print(fg.fit(labels, labels % 2, "logistic").status)
    """
    expected = ["20,000", "32,768", "10,000", "10,000", "50,000,000", "converged"]
    lines = run_python(code).splitlines()
    assert all(limit in line for limit, line in zip(expected, lines, strict=True))


def test_an_error_in_any_thread_reaches_the_caller_and_the_next_job_runs():
    def task(item):
        time.sleep(0.001)
        return 1 / (item - 7)

    with fg.threads(4):
        with pytest.raises(ZeroDivisionError):
            fold(task, range(40), max)
        assert fold(lambda item: [item], range(99), list.__add__) == list(range(99))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_exits_cleanly_and_a_thread_outlives_the_main_one(tmp_path):
    code = f"""
        import os, sys, threading, numpy as np, fastgd as fg
        path = {str(tmp_path / "rows.csv")!r}
        open(path, "w").write("x,y\\n1,3\\n2,5\\n3,7\\n")
        fg.fit(path, "y")
        if not os.fork():
            sys.exit(0)
        print(os.wait()[1])
        def late():
            threading.main_thread().join()
            X = np.random.default_rng(0).random((400_000, 4))
            print(fg.fit(X, X[::-1, 0] > 0.5, "logistic").status, fg.fit(path, "y").coef)
        threading.Thread(target=late).start()
    """
    assert run_python(code).splitlines() == ["0", "converged [2.]"]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.slow
def test_ctrl_c_at_any_moment_arrives_as_itself(tmp_path):
    code = f"""
        import signal, time, numpy as np, pandas as pd, fastgd as fg
        X, path = np.random.default_rng(0).random((60_000, 12)), {str(tmp_path / "rows.csv")!r}
        pd.DataFrame(X).add_prefix("x").to_csv(path, index=False)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for fit in (lambda: fg.fit(X, X[::-1, 0] > 0.5, "logistic")), (lambda: fg.fit(path, "x0")):
            expected = fit().cost
            for delay in np.linspace(1e-4, 0.02, 100):
                try:
                    signal.setitimer(signal.ITIMER_REAL, delay)
                    for _ in range(200):
                        fit()
                except KeyboardInterrupt:
                    pass
            assert fit().cost == expected
        print("done")
    """
    assert run_python(code) == "done"


def test_quotas_of_both_versions_of_control_groups(tmp_path):
    for version, files in enumerate(
        [
            {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"},
            {"cpu.max": "150000 100000"},
        ]
    ):
        for name, content in files.items():
            (path := tmp_path / str(version) / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content + "\n")
        assert _container_quota(tmp_path / str(version)) == 2
    assert _container_quota(tmp_path) > 100
