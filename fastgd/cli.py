"""The `fastgd` command: a translation of arguments onto `fit` and `Model`."""

import argparse
import contextlib
import functools
import io
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

import fastgd
from fastgd.api import scoring
from fastgd.api.atomic import replacing
from fastgd.api.display import printable
from fastgd.api.fit import Run, fit_without_warning
from fastgd.api.problems import Definition
from fastgd.data.files.options import CSV_OPTIONS
from fastgd.data.files.paths import matching_files
from fastgd.data.open import TABLE_OPTIONS
from fastgd.data.sources.source import Chunk
from fastgd.losses.loss import NAMED, WITH_PARAMETER

_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastgd: error: {message}. See {self.prog} --help.\n")


def _add_file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="+", help="Parquet, Feather or CSV files, a folder or a glob")
    parser.add_argument("--offset", help="the column that is added to each score, or a number")
    parser.add_argument(
        "--missing", choices=("error", "drop"), help="what to do with incomplete rows"
    )
    parser.add_argument(
        "--unknown", choices=("error", "zero"), help="what predict does with a new level"
    )
    csv = parser.add_argument_group("CSV files")
    csv.add_argument("--separator", help="between cells; found by itself if it is , ; | or tab")
    csv.add_argument("--decimal", help="the decimal mark, if it is not a point")
    csv.add_argument("--thousands", help="the mark between groups of digits")
    csv.add_argument("--encoding", help="any of Python's codecs; utf-8 by default")
    csv.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether names come first"
    )
    csv.add_argument("--skip-rows", type=int, metavar="N", help="lines above the table")
    csv.add_argument(
        "--na-values", nargs="+", action="extend", metavar="TEXT", help="marks of missing cells"
    )


def _base(text: str) -> tuple[str, str]:
    column, equals, level = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not COLUMN=LEVEL")
    return column, level


@functools.cache
def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastgd", description="Fit linear models to files of any size.")
    parser.add_argument("--version", action="version", version=f"fastgd {fastgd.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    fit = commands.add_parser("fit", help="fit a model and print it")
    fit.set_defaults(run=_fit)
    fit.add_argument(
        "--target", required=True, help="the column to predict: its name, or its place from 0"
    )
    fit.add_argument("--loss", choices=[*NAMED, *WITH_PARAMETER], default="squared")
    fit.add_argument("--power", type=float, help="of the tweedie loss")
    fit.add_argument("--delta", type=float, help="of the huber loss, in the target's units")
    fit.add_argument("--l1", type=float, default=0.0)
    fit.add_argument("--l2", type=float, default=0.0)
    fit.add_argument("--no-intercept", dest="intercept", action="store_false")
    fit.add_argument("--positive", action="store_true", help="keep coefficients at or above zero")
    fit.add_argument("--weights", help="the column of row weights")
    for name, purpose in (
        ("features", "use only"),
        ("exclude", "leave out"),
        ("categorical", "one-hot encode"),
        ("absorb", "fit unpenalised effects, which are not printed, for the levels of"),
    ):
        fit.add_argument(
            f"--{name}", nargs="+", action="extend", metavar="COLUMN", help=f"{purpose} these"
        )
    fit.add_argument(
        "--base",
        nargs="+",
        action="extend",
        type=_base,
        metavar="COLUMN=LEVEL",
        help="the level without a coefficient",
    )
    fit.add_argument("--output", help="save the model to this JSON file")
    fit.add_argument("--json", action="store_true", help="print JSON instead of a table")
    _add_file_options(fit)

    predict = commands.add_parser("predict", help="write a prediction for each row, as CSV")
    predict.set_defaults(run=_predict)
    predict.add_argument("model", help="a file from fit --output")
    predict.add_argument(
        "--probabilities", action="store_true", help="of each class, instead of labels"
    )
    predict.add_argument("--output", help="write to this file instead of the terminal")
    _add_file_options(predict)

    precompile = commands.add_parser("precompile", help="compile the kernels now, as for an image")
    precompile.set_defaults(run=lambda _: fastgd.precompile())
    return parser


def _loss(arguments: argparse.Namespace) -> Any:
    for name, option in ("tweedie", "power"), ("huber", "delta"):
        if (arguments.loss == name) != (getattr(arguments, option) is not None):
            raise ValueError(f"--loss {name} and --{option} go together")
    if arguments.loss in NAMED:
        return arguments.loss
    return WITH_PARAMETER[arguments.loss](
        arguments.delta if arguments.power is None else arguments.power
    )


def _inputs(arguments: argparse.Namespace) -> tuple[list[Path], Any, dict[str, Any]]:
    """The files, the offset and the table's options."""
    files, offset = [Path(name) for name in arguments.file], arguments.offset
    if arguments.output and os.path.exists(arguments.output):
        read = [found.path for found in matching_files(files)]
        read += [arguments.model] if "model" in arguments else []
        if any(os.path.samefile(arguments.output, path) for path in read):
            raise ValueError(f"--output would overwrite the input {arguments.output!r}")
    with contextlib.suppress(TypeError, ValueError):
        offset = float(offset)
    given = {name: getattr(arguments, name, None) for name in (*TABLE_OPTIONS, *CSV_OPTIONS)}
    given["base"] = given["base"] and dict(given["base"])
    return files, offset, {name: value for name, value in given.items() if value is not None}


def _fit(arguments: argparse.Namespace) -> None:
    files, offset, table = _inputs(arguments)
    definition = Definition(
        _loss(arguments), arguments.l1, arguments.l2, arguments.intercept, None, arguments.positive
    )
    data = Chunk(files, arguments.target, arguments.weights, offset)
    model, warnings, *_, score = fit_without_warning(data, definition, Run(), table, scored=True)
    if arguments.output:
        model.save(arguments.output)
    for warning in warnings:
        print(f"fastgd: warning: {_for_the_shell(str(warning))}", file=sys.stderr)
    metric = scoring.metric_name(model.loss)
    if not arguments.json:
        print(f"{model.table(rows=200)}\n\n{metric}: {score:.6g}")
        return
    report = {
        "loss": repr(model.loss),
        "intercept": model.intercept.tolist(),
        "coef": dict(zip(model.feature_names or (), model.coef.tolist(), strict=True)),
        "classes": None if model.classes is None else model.classes.tolist(),
        "metric": metric,
        "score": score,
    }
    facts = "cost", "converged", "status", "gap", "passes", "rows", "rows_dropped"
    print(json.dumps(report | {name: getattr(model, name) for name in facts}, indent=1))


def _cell(value: Any) -> str:
    """A CSV cell. An apostrophe keeps text that a spreadsheet would run as a formula inert."""
    if not isinstance(value, str):
        return '""' if value is None or value != value else str(value)
    if value.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(
        r"[-+]?\d+(\.\d+)?", value
    ):
        value = "'" + value
    return '"' + value.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', value) else value


def _lines(batch: np.ndarray, labels: dict[Any, str] | None) -> str:
    if labels is not None:
        cells = [labels.get(label, '""') for label in batch.tolist()]
    elif batch.ndim == 1 and not np.isnan(batch).any():
        cells = list(map(repr, batch.tolist()))
    else:
        cells = [",".join(map(_cell, row)) for row in batch.reshape(len(batch), -1).tolist()]
    return "\n".join([*cells, ""])


def _predict(arguments: argparse.Namespace) -> None:
    model, (files, offset, table) = fastgd.load(arguments.model), _inputs(arguments)
    classes = [0, 1] if model.classes is None else model.classes.tolist()
    labels = (
        None if model.classes is None or arguments.probabilities else {c: _cell(c) for c in classes}
    )
    if arguments.probabilities:
        heads = [f"probability_{label}" for label in classes]
    elif model.classes is None and model.theta.ndim > 1:
        heads = [f"prediction_{index}" for index in range(model.theta.shape[1])]
    else:
        heads = ["prediction"]
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # as in a file, so that no label loses a letter
    batches = model.predict_batches(files, offset, arguments.probabilities, **table)
    target = replacing(arguments.output) if arguments.output else contextlib.nullcontext(sys.stdout)
    with contextlib.closing(batches), target as stream:
        header = ",".join(map(_cell, heads)) + "\n"
        for batch in batches:  # the header waits, so that an early error leaves no output
            stream.write(header + _lines(batch, labels))
            header = ""
        stream.write(header)
        stream.flush()


def _for_the_shell(message: str) -> str:
    """The library's message, with its keyword options spelt as flags."""
    names = "|".join([*TABLE_OPTIONS, *CSV_OPTIONS, "loss", "l2", "offset"])

    def flag(found: re.Match[str]) -> str:
        value = found["list"] or found["one"] or ""
        return f"--{found['name'].replace('_', '-')} {value}".rstrip()

    pattern = (
        rf"""(?<![\w'])(?P<name>{names})=(?:\[(?P<list>'.*?'|".*?")\]|(?P<one>"[^"]*"|[\w-]+))?"""
    )
    return printable(re.sub(pattern, flag, message))


def _interrupt(*_: Any) -> NoReturn:
    raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal has every letter
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    # So that an unfinished output is removed. A signal that is ignored, as under nohup, stays so.
    endings = (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))
    usual = {
        own: signal.signal(own, _interrupt)
        for own in endings
        if signal.getsignal(own) != signal.SIG_IGN
    }
    try:
        arguments.run(arguments)
    except BrokenPipeError:  # the reader, such as head, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print("fastgd: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (ValueError, TypeError, OSError, ImportError, ArithmeticError, MemoryError) as error:
        print(
            f"fastgd: error: {_for_the_shell(str(error) or type(error).__name__)}", file=sys.stderr
        )
        return 1
    finally:
        for ending, handler in usual.items():
            signal.signal(ending, handler)
    return 0
