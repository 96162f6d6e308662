"""The file format of a saved model: versioned JSON, whose floats read back exactly."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastgd.api.atomic import replacing
from fastgd.data.files.options import CSV_OPTIONS
from fastgd.data.tables.levels import Levels, WholeNames, are_floats, compact_names
from fastgd.data.tables.schema import MISSING_CHOICES, UNKNOWN_CHOICES, Schema, choice
from fastgd.data.terms import nodes
from fastgd.losses.loss import NAMED, WITH_PARAMETER, Loss

FORMAT, VERSION = "fastgd model", 2
_STATUSES = (
    "converged",
    "steps",
    "callback",
    "max_steps",
    "separation",
    "stalled",
    "singular",
    "too_small",
)
_ADDED_TO_SCHEMA: dict[str, Any] = {"exposure": None, "min_count": 0, "parts": []} | {
    name: {} for name in ("terms", "spans", "means", "csv")
}
_PLAIN_FIELDS = {
    "status": str,
    "passes": int,
    "rows": int,
    "rows_dropped": int,
    "has_intercept": bool,
    "has_offset": bool,
    "penalised": bool,
}


def _plain(value: Any) -> Any:
    if isinstance(value, Loss):
        own = not value.is_built_in
        names = "name", "link", "parameter", "is_estimated", "quantiles"
        return {name: getattr(value, name) for name in names} | {"own": own}
    if isinstance(value, Schema):  # levels as pairs, since tools may reorder an object's keys
        pairs = {
            name: list(getattr(value, name).items()) for name in ("levels", "absorbed", "parts")
        }
        return {
            name: own for name, own in vars(value).items() if name not in ("keys", "carried")
        } | pairs
    if isinstance(value, Levels):
        return value.__getstate__()
    if isinstance(value, WholeNames):
        return list(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"a label of type {type(value).__name__} cannot be saved: use numbers or text")


def write(path: str | os.PathLike[str], fields: dict[str, Any], kind: str = "model") -> None:
    content = {"format": FORMAT, "version": VERSION, "kind": kind, **fields}
    lines = (
        f" {json.dumps(name)}: {json.dumps(value, default=_plain)}"
        for name, value in content.items()
    )
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    with replacing(path) as stream:
        stream.write(text)


def typed(value: Any, kind: Any, name: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{name} is {value!r:.40}")
    return value


def numbers(content: dict[str, Any], name: str, shape: Any, optional: bool = False) -> Any:
    """An array of finite numbers. A size of None in `shape` may be anything above zero."""
    if optional and content[name] is None:
        return None
    array = np.array(content[name])
    fits = array.ndim == len(shape) and all(
        size == wanted or (wanted is None and size)
        for size, wanted in zip(array.shape, shape, strict=True)
    )
    if not fits or array.dtype.kind not in "if" or not np.isfinite(array).all():
        raise ValueError(f"{name} does not hold the numbers that it should")
    return array.astype(float)


def _texts(values: Any, name: str) -> tuple[str, ...]:
    return tuple(typed(value, str, name) for value in typed(values, list, name))


def levels_from(saved: dict[str, Any]) -> Levels:
    flags = (typed(saved[name], bool, name) for name in ("has_base", "are_numbers"))
    return Levels(compact_names(_texts(saved["names"], "a level")), *flags)


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """All columns had a base or none did, and levels that looked like floats matched as such.

    One-hot columns could have a shift, which codes cannot.
    """
    content = content | {
        "kind": "model",
        "gap": None,
        "absorbed_effects": None,
        "class_weights": None,
    }
    content["loss"] = content["loss"] | {"is_estimated": False, "quantiles": []}
    if (schema := content["schema"]) is None:
        return content
    levels = [
        (
            column,
            {"names": names, "has_base": schema["drop_first"], "are_numbers": are_floats(names)},
        )
        for column, names in schema["levels"]
    ]
    if content["shift"] is not None:
        shift, first = np.array(content["shift"], float), len(schema["numeric"])
        coef = np.array(content["theta"], float)[content["has_intercept"] + first :]
        content["centred_intercept"] = np.subtract(
            content["centred_intercept"], shift[first:] @ coef
        )
        content["shift"] = [*shift[:first], *0 * shift[first:]]
    return content | {"schema": schema | {"levels": levels, "absorbed": [], **_ADDED_TO_SCHEMA}}


def schema_from(saved: dict[str, Any]) -> Schema:
    schema = Schema(
        numeric=_texts(saved["numeric"], "a column"),
        levels={typed(name, str, "a column"): levels_from(own) for name, own in saved["levels"]},
        target=_texts(saved["target"], "the target"),
        weights=typed(saved["weights"], str | None, "weights"),
        offset=typed(saved["offset"], str | None, "offset"),
        missing=choice("missing", saved["missing"], MISSING_CHOICES),
        unknown=choice("unknown", saved["unknown"], UNKNOWN_CHOICES),
        absorbed={
            typed(name, str, "a column"): levels_from(own) for name, own in saved["absorbed"]
        },
        exposure=typed(saved["exposure"], str | None, "exposure"),
        min_count=typed(saved["min_count"], int, "min_count"),
        terms={name: nodes.from_json(own) for name, own in saved["terms"].items()},
        parts={typed(name, str, "a column"): levels_from(own) for name, own in saved["parts"]},
        spans={name: (int(first), int(last)) for name, (first, last) in saved["spans"].items()},
        means={name: float(own) for name, own in saved["means"].items()},
        csv={choice("an option", name, CSV_OPTIONS): own for name, own in saved["csv"].items()},
    )
    schema.sources_of(schema.terms)  # raises if a term is computed from itself
    return schema


def loss_from(saved: dict[str, Any], classes: np.ndarray | None, own: Loss | None) -> Loss:
    name = typed(saved["name"], str, "the loss")
    if saved["own"]:
        return own or Loss.without_formula(name, saved["link"], saved["parameter"])
    parameter = saved["quantiles"] or saved["parameter"]
    loss = WITH_PARAMETER[name](parameter) if name in WITH_PARAMETER else NAMED[name]
    loss = dataclasses.replace(loss, is_estimated=True) if saved["is_estimated"] else loss
    return loss if classes is None else loss.for_classes(len(classes))


def model_fields(content: dict[str, Any], own_loss: Loss | None) -> dict[str, Any]:
    fields = {name: typed(content[name], kind, name) for name, kind in _PLAIN_FIELDS.items()}
    choice("status", fields["status"], _STATUSES)
    centred = numbers(content, "centred_intercept", (None,))
    theta = numbers(content, "theta", (None,) if len(centred) == 1 else (None, len(centred)))
    features, history = len(theta) - fields["has_intercept"], numbers(content, "history", (None,))
    classes = (
        None if content["classes"] is None else np.array(typed(content["classes"], list, "classes"))
    )
    schema = None if content["schema"] is None else schema_from(content["schema"])
    loss = loss_from(content["loss"], classes, own_loss)
    if loss.classifies != (classes is not None) or (
        classes is not None and classes.shape != (max(2, len(centred)),)
    ):
        raise ValueError("the classes do not fit the coefficients")
    if schema and len(schema.feature_names) != features:
        raise ValueError("the columns do not fit the coefficients")
    absorbed = sum(own.columns for own in schema.absorbed.values()) if schema else 0
    return fields | {
        "loss": loss,
        "theta": theta,
        "cost": float(numbers(content, "cost", ())),
        "gap": None if content["gap"] is None else float(numbers(content, "gap", ())),
        "history": history,
        "path": numbers(content, "path", (len(history), *theta.shape), optional=True),
        "classes": classes,
        "schema": schema,
        "shift": numbers(content, "shift", (features,), optional=True),
        "centred_intercept": centred,
        "class_weights": numbers(content, "class_weights", (None,), optional=True),
        "absorbed_effects": numbers(
            content, "absorbed_effects", (absorbed, len(centred)), not absorbed
        ),
    }


def read[Result](
    path: str | os.PathLike[str], builders: Mapping[str, Callable[[dict[str, Any]], Result]]
) -> Result:
    """What the builder for the file's kind makes of its content."""
    name = repr(os.fspath(path))
    try:
        content = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is damaged, or is not a saved fastgd model: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{name} is not a saved fastgd model")
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, from a newer fastgd; this one reads up to "
            f"version {VERSION}. Upgrade fastgd."
        )
    try:
        choice("version", version, (1, VERSION))  # type: ignore[arg-type]
        content = _from_version_1(content) if version == 1 else content
        return builders[choice("kind", content["kind"], list(builders))](content)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"the saved model {name} is damaged: {fault}") from None
