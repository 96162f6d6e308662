"""What each command does."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastgd
from fastgd.api import scoring
from fastgd.api.cross_validation import cross_validate
from fastgd.api.fit import Run, fit_without_warning
from fastgd.api.problems import Definition
from fastgd.cli import output
from fastgd.cli.arguments import PARAMETERS, for_the_shell
from fastgd.data.files.options import CSV_OPTIONS
from fastgd.data.files.paths import matching_files
from fastgd.data.opening.table import TABLE_OPTIONS
from fastgd.data.sources.source import Chunk
from fastgd.losses.loss import NAMED, WITH_PARAMETER

_STRENGTHS = 100


def _loss(arguments: Namespace) -> Any:
    for name, flag in PARAMETERS.items():
        given, chosen = getattr(arguments, flag) is not None, arguments.loss == name
        if given != chosen and (given or flag != "alpha"):  # which can be estimated
            raise ValueError(f"--loss {name} and --{flag} go together")
    if arguments.loss in NAMED:
        return arguments.loss
    return WITH_PARAMETER[arguments.loss](getattr(arguments, PARAMETERS[arguments.loss]))


def _number_or_name(text: str | None) -> Any:
    with contextlib.suppress(TypeError, ValueError):
        return float(text)  # type: ignore[arg-type]
    return text


def _by_name(given: list[str] | None, flag: str) -> Any:
    """One value, or a mapping from NAME=NUMBER."""
    if not given or (len(given) == 1 and "=" not in given[0]):
        return _number_or_name(given[0]) if given else None
    pairs = [
        (name, _number_or_name(value)) for name, _, value in (own.rpartition("=") for own in given)
    ]
    if not all(name and isinstance(value, float) for name, value in pairs):
        raise ValueError(f"--{flag} takes one value, or several as NAME=NUMBER")
    return dict(pairs)


def _files(arguments: Namespace, stack: contextlib.ExitStack) -> list[Path]:
    files = [Path(name) for name in arguments.file]
    if "-" in arguments.file:  # it is kept, since a summary reads it again
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "standard input"
        with copy.open("wb") as stream:
            shutil.copyfileobj(sys.stdin.buffer, stream)
        files[arguments.file.index("-")] = copy
    if (target := getattr(arguments, "output", None)) and os.path.exists(target):
        read = [found.path for found in matching_files(files)]
        read += [arguments.model] if "model" in arguments else []
        if any(os.path.samefile(target, path) for path in read):
            raise ValueError(f"--output would overwrite the input {target!r}")
    return files


def _table(arguments: Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name, None) for name in (*TABLE_OPTIONS, *CSV_OPTIONS)}
    given["base"], given["exposure"] = (
        given["base"] and dict(given["base"]),
        _number_or_name(given["exposure"]),
    )
    given["class_weight"] = _by_name(getattr(arguments, "class_weight", None), "class-weight")
    return {name: value for name, value in given.items() if value is not None}


def _load(path: str) -> fastgd.Model:
    if not isinstance(model := fastgd.load(path), fastgd.Model):
        raise ValueError(f"{path!r} holds {type(model).__name__}, and the command needs a Model")
    return model


def _fitted(arguments: Namespace, data: Chunk, table: dict[str, Any]) -> tuple[Any, float, Any]:
    """The model, its score, and any cross-validation."""
    l1, l2 = (_by_name(getattr(arguments, name), name) or 0.0 for name in ("l1", "l2"))
    standardize = bool(arguments.cv) if arguments.standardize is None else arguments.standardize
    definition = Definition(
        _loss(arguments), l1, l2, arguments.intercept, None, arguments.positive, standardize
    )
    if not arguments.cv:
        fitted = fit_without_warning(data, definition, Run(), table, scored=True)
        for warning in fitted.warnings:
            warnings.warn(warning, stacklevel=1)
        return fitted.model, fitted.score, None  # type: ignore[return-value]
    if l1 or l2:
        raise ValueError("--cv chooses the penalty: use --l1-ratio in place of --l1 and --l2")
    folds = int(arguments.cv) if arguments.cv.isdecimal() else arguments.cv
    cv = cross_validate(
        data, definition, table, arguments.l1_ratio, _STRENGTHS, folds, rule=arguments.rule
    )
    return cv.model, cv.model.score(data.X, offset=data.offset, **_constant_exposure(table)), cv


def _constant_exposure(table: dict[str, Any]) -> dict[str, Any]:
    """The one option that a model does not remember."""
    return {"exposure": table["exposure"]} if "exposure" in table else {}


def _as_json(model: fastgd.Model, score: float, cv: Any, summary: Any) -> str:
    report = {
        "loss": repr(model.loss),
        "intercept": model.intercept.tolist(),
        "coef": dict(zip(model.feature_names or (), model.coef.tolist(), strict=True)),
        "classes": None if model.classes is None else model.classes.tolist(),
        "metric": scoring.metric_name(model.loss),
        "score": score,
    }
    report |= {
        n: getattr(model, n)
        for n in ("cost", "converged", "status", "gap", "passes", "rows", "rows_dropped")
    }
    report |= {"strength": cv.strength} if cv else {}
    if summary:
        for name in "standard_errors", "p_values", "intervals":
            figures = getattr(summary, name)
            report[name] = dict(
                zip(
                    summary.names,
                    np.asarray(np.where(np.isnan(figures), None, figures)).tolist(),
                    strict=True,
                )
            )  # type: ignore[call-overload]
        report |= {
            n: getattr(summary, n) for n in ("cov", "deviance", "log_likelihood", "aic", "bic")
        }
    return json.dumps(report, indent=1)


def _fit(arguments: Namespace, files: list[Path], table: dict[str, Any]) -> None:
    data = Chunk(files, arguments.target, arguments.weights, _number_or_name(arguments.offset))
    (model, score, cv), summary = _fitted(arguments, data, table), None
    if arguments.output:
        model.save(arguments.output)
    if arguments.summary or arguments.cluster or arguments.cov:
        options = {name: getattr(arguments, name) for name in ("cov", "cluster", "counts")}
        summary = fastgd.summary(
            model, files, offset=data.offset, **options, **_constant_exposure(table)
        )
    if arguments.json:
        return print(_as_json(model, score, cv, summary))
    shown = summary.table(rows=200) if summary else model.table(rows=200)
    print(*[cv] * bool(cv), shown, f"{scoring.metric_name(model.loss)}: {score:.6g}", sep="\n\n")


def _score(arguments: Namespace, files: list[Path], table: dict[str, Any]) -> None:
    model, roles = _load(arguments.model), (arguments.weights, arguments.offset)
    for metric in arguments.metric or [None]:
        score = model.score(
            files, arguments.target, *map(_number_or_name, roles), metric=metric, **table
        )  # type: ignore[misc]
        print(f"{metric or scoring.metric_name(model.loss)}: {score:.6g}")


def _predict(arguments: Namespace, files: list[Path], table: dict[str, Any]) -> None:
    model, kept = _load(arguments.model), list(dict.fromkeys(arguments.keep or ()))
    classes = [0, 1] if model.classes is None else model.classes.tolist()
    if arguments.probabilities:
        heads = [f"probability_{label}" for label in classes]
    elif model.classes is None and model.theta.ndim > 1:
        heads = [f"prediction_{index}" for index in range(model.theta.shape[1])]
    else:
        heads = ["prediction"]
    labels = (
        None if model.classes is None or arguments.probabilities else {own: own for own in classes}
    )
    data = Chunk(files, offset=_number_or_name(arguments.offset))

    def columns(batches: Any) -> Iterator[output.Columns]:
        for found, carried in batches:
            if labels:  # a missing one has turned whole numbers into floats
                found = np.array([labels.get(own) for own in found.tolist()], object)
            yield [*carried.values(), *found.reshape(len(found), len(heads)).T]

    is_parquet = Path(arguments.output or "").suffix.lower() == ".parquet"
    with contextlib.closing(model._batches(data, arguments.probabilities, kept, table)) as batches:
        write: Any = output.write_parquet if is_parquet else output.write_csv
        write(arguments.output, [*kept, *heads], columns(batches))


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"fastgd: warning: {for_the_shell(str(message))}", file=sys.stderr)


def run(arguments: Namespace) -> None:
    if arguments.command == "precompile":
        return fastgd.precompile()
    command = {"fit": _fit, "score": _score, "predict": _predict}[arguments.command]
    with contextlib.ExitStack() as stack, warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = _show_warning
        command(arguments, _files(arguments, stack), _table(arguments))
