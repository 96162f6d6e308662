"""The commands' flags."""

import argparse
import functools
import re
from typing import Any, NoReturn

import fastgd
from fastgd.api.display import printable
from fastgd.data.files.options import CSV_OPTIONS
from fastgd.data.opening.table import TABLE_OPTIONS
from fastgd.data.tables.schema import MISSING_CHOICES, UNKNOWN_CHOICES
from fastgd.losses.loss import NAMED, WITH_PARAMETER

#: The flag that gives each loss its parameter.
PARAMETERS = {
    "tweedie": "power",
    "huber": "delta",
    "negative_binomial": "alpha",
    "quantile": "quantile",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastgd: error: {message}. See {self.prog} --help.\n")


def _add_file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="+",
        help="Parquet, Feather or CSV files, a folder or a glob; - is standard input",
    )
    parser.add_argument("--offset", help="the column that is added to each score, or a number")
    parser.add_argument("--exposure", help="the column whose logarithm is added, or a number")
    parser.add_argument(
        "--missing", choices=MISSING_CHOICES, help="what to do with incomplete rows"
    )
    parser.add_argument(
        "--unknown", choices=UNKNOWN_CHOICES, help="what predict does with a new level"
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


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _add_fit_options(fit: argparse.ArgumentParser) -> None:
    target = fit.add_mutually_exclusive_group(required=True)
    target.add_argument("--target", help="the column to predict: its name, or its place from 0")
    target.add_argument("--formula", help='such as "y ~ bs(age, df=5) + region * log(x) | firm"')
    fit.add_argument("--loss", choices=[*NAMED, *WITH_PARAMETER], default="squared")
    for loss, flag in PARAMETERS.items():
        fit.add_argument(f"--{flag}", type=float, help=f"the parameter of the {loss} loss")
    for name in "l1", "l2":
        fit.add_argument(f"--{name}", action="append", metavar="[COLUMN=]STRENGTH")
    fit.add_argument(
        "--standardize",
        action=argparse.BooleanOptionalAction,
        help="penalise the columns as if scaled alike; on with --cv",
    )
    fit.add_argument("--no-intercept", dest="intercept", action="store_false")
    fit.add_argument("--positive", action="store_true", help="keep coefficients at or above zero")
    fit.add_argument("--weights", help="the column of row weights")
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    fit.add_argument("--class-weight", **many, metavar="balanced | CLASS=WEIGHT")
    fit.add_argument("--min-count", type=int, metavar="N", help="pool levels in fewer rows")
    for name, purpose in (
        ("features", "use only"),
        ("exclude", "leave out"),
        ("categorical", "one-hot encode"),
        ("absorb", "fit unpenalised effects, which are not printed, for the levels of"),
        ("cluster", "print a summary with errors that are clustered by"),
    ):
        fit.add_argument(f"--{name}", **many, metavar="COLUMN", help=f"{purpose} these")
    fit.add_argument(
        "--base", **many, type=_pair, metavar="COLUMN=LEVEL", help="the level without a coefficient"
    )
    fit.add_argument(
        "--cv", metavar="FOLDS", help="choose a penalty: a count of folds, or their column"
    )
    fit.add_argument(
        "--l1-ratio", type=float, default=1.0, help="with --cv: 1 is the lasso, 0 ridge"
    )
    fit.add_argument("--rule", choices=("min", "1se"), default="min", help="with --cv")
    fit.add_argument("--summary", action="store_true", help="print errors, intervals and AIC")
    fit.add_argument(
        "--cov", choices=("model", "robust", "hc1", "hc3"), help="the summary's errors"
    )
    fit.add_argument("--counts", action="store_true", help="in the summary, weights count rows")
    fit.add_argument("--output", help="save the model to this JSON file")
    fit.add_argument("--json", action="store_true", help="print JSON instead of a table")


@functools.cache
def parser() -> argparse.ArgumentParser:
    whole = _Parser(prog="fastgd", description="Fit linear models to files of any size.")
    whole.add_argument("--version", action="version", version=f"fastgd {fastgd.__version__}")
    commands = whole.add_subparsers(required=True, metavar="COMMAND", dest="command")
    _add_fit_options(fit := commands.add_parser("fit", help="fit a model and print it"))
    score = commands.add_parser("score", help="print how well a model fits a file")
    predict = commands.add_parser("predict", help="write a prediction for each row")
    for command in score, predict:
        command.add_argument("model", help="a file from fit --output")
    score.add_argument("--metric", nargs="+", action="extend", choices=("loss", "auc"))
    score.add_argument("--target", help="if it is not the fitted column")
    score.add_argument("--weights", help="if they are not the fitted column")
    predict.add_argument(
        "--probabilities", action="store_true", help="of each class, instead of labels"
    )
    predict.add_argument(
        "--keep", nargs="+", action="extend", metavar="COLUMN", help="write these too"
    )
    predict.add_argument("--output", help="a CSV or .parquet file, instead of the terminal")
    for command in fit, score, predict:
        _add_file_options(command)
    commands.add_parser("precompile", help="compile the kernels now, as for an image")
    return whole


def for_the_shell(message: str) -> str:
    """The library's message, with its keyword options spelt as flags."""
    names = "|".join(
        [*TABLE_OPTIONS, *CSV_OPTIONS, "loss", "l2", "offset", "class_weight", "cluster", "cov"]
    )

    def flag(found: re.Match[str]) -> str:
        value = found["list"] or found["one"] or ""
        return f"--{found['name'].replace('_', '-')} {value}".rstrip()

    pattern = (
        rf"""(?<![\w'])(?P<name>{names})=(?:\[(?P<list>'.*?'|".*?")\]|(?P<one>"[^"]*"|[\w-]+))?"""
    )
    return printable(re.sub(pattern, flag, message))
