"""Reading a formula: formulaic finds its terms, and `ast` their functions. Nothing is run."""

import ast
import itertools
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from fastgd.data.frames.names import Names
from fastgd.data.terms.nodes import DATE_PARTS, FUNCTIONS, Node, inputs_of
from fastgd.errors import import_extra, suggestion

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
#: For each basis: its arguments after the column, with their defaults, and the most for each.
_BASES: dict[str, dict[str, Any]] = {"bs": {"df": None, "degree": 3}, "poly": {"degree": 1}}
_MOST = {"df": 200, "degree": 12}
_NAMES = (*FUNCTIONS, *DATE_PARTS, *_BASES, "C", "I")
_QUOTED = re.compile(r"(`[^`]*`)")
#: Crossing n variables gives 2ⁿ terms, so the parser is given no more than these.
_MOST_CROSSED, _MOST_LETTERS = 12, 100_000


class Variable(NamedTuple):
    """One factor of a term, in formulaic's sense of the word."""

    name: str
    node: Node
    #: "bs" or "poly" with its arguments, if it is a basis of `node`.
    basis: tuple[Any, ...] = ()


type Term = tuple[Variable, ...]


class Formula(NamedTuple):
    target: list[Variable]
    terms: list[Term]
    absorbed: list[Term]
    intercept: bool
    #: The parts of dates that nodes take as inputs.
    dates: dict[str, Node]


class _Reader:
    def __init__(self, names: Names) -> None:
        self.names, self.dates, self._quoted = names, dict[str, Node](), dict[str, str]()

    def _column(self, tree: ast.expr) -> str:
        if not isinstance(tree, ast.Name | ast.Attribute):
            raise ValueError(
                f"the formula has {ast.unparse(tree)!r} where it needs a column's name"
            )
        return self.names.find(self._quoted.get(name := ast.unparse(tree), name), "formula's name")

    def _function(self, call: ast.Call) -> str:
        if (name := ast.unparse(call.func)) not in _NAMES:
            hint = (
                " Use offset= or exposure=."
                if name == "offset"
                else suggestion(name.split(".")[-1], _NAMES)
            )
            raise ValueError(
                f"the formula has the unknown function {name!r}.{hint} "
                f"There are {', '.join(_NAMES)}."
            )
        if not call.args or (name not in _BASES and (call.args[1:] or call.keywords)):
            hint = ": choose a base level with base=" * (name == "C")
            raise ValueError(f"in a formula, {name}() takes one column or expression{hint}")
        return name

    def _node(self, tree: ast.expr) -> Node:
        match tree:
            case ast.Constant(value=int() | float() as number):
                return "number", float(number)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return (
                    "*",
                    ("number", -1.0 if isinstance(sign, ast.USub) else 1.0),
                    self._node(operand),
                )
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)], self._node(left), self._node(right)
            case ast.Call():
                if (name := self._function(tree)) in DATE_PARTS:
                    column = self._column(tree.args[0])
                    self.dates[f"{name}({column})"] = name, column, None
                    return "input", f"{name}({column})"
                if name in ("C", *_BASES):
                    raise ValueError(f"in a formula, {name}() cannot be inside another function")
                return self._node(tree.args[0]) if name == "I" else (name, self._node(tree.args[0]))
        return "input", self._column(tree)

    def _basis(self, name: str, call: ast.Call) -> tuple[Any, ...]:
        given: dict[Any, Any] = dict(zip([*_BASES[name], None], call.args[1:], strict=False))
        given |= {own.arg: own.value for own in call.keywords}
        values = _BASES[name] | {key: getattr(own, "value", "") for key, own in given.items()}
        if values.get("df", 0) is None:
            values["df"] = values["degree"]
        valid = values.keys() == _BASES[name].keys() and all(
            type(own) is int and 1 <= own <= _MOST[key] for key, own in values.items()
        )
        if not valid or values.get("df", values["degree"]) < values["degree"]:
            limits = " and ".join(f"{key} from 1 to {_MOST[key]}" for key in _BASES[name])
            raise ValueError(
                f"{name}() takes a column, and {limits}"
                + ", with df at least the degree" * (name == "bs")
            )
        return name, *values.values()

    def variable(self, factor: Any) -> Variable:
        if factor.eval_method.value == "lookup":
            return Variable(name := self.names.find(factor.expr, "formula's name"), ("input", name))
        parts = _QUOTED.split(factor.expr)
        self._quoted = {f"_quoted_{at}": parts[at][1:-1] for at in range(1, len(parts), 2)}
        parts[1::2] = self._quoted
        tree, text = (
            ast.parse("".join(parts).strip(), mode="eval").body,
            factor.expr.replace("`", ""),
        )
        name = self._function(tree) if isinstance(tree, ast.Call) else ""
        if isinstance(tree, ast.Call) and name in ("C", *_BASES):
            node = self._node(tree.args[0])
            variable = (
                Variable(text, ("C", node))
                if name == "C"
                else Variable(text, node, self._basis(name, tree))
            )
        else:
            node = self._node(tree)
            variable = Variable(node[1] if node[0] == "input" else text, node)
        if not any(True for _ in inputs_of(node)):
            raise ValueError(f"the formula's {text!r} uses no column")
        return variable

    def terms(self, found: Any) -> list[Term]:
        terms = (tuple(map(self.variable, own.factors)) for own in found if str(own) != "1")
        return list({frozenset(own.name for own in term): term for term in terms}.values())


def _split(text: str, columns: list[str]) -> tuple[Any, list[Any]]:
    formulaic = import_extra("formulaic", "tables")
    parts = _QUOTED.split(text)
    parts[::2] = (own.replace("^", "**") for own in parts[::2])  # R's power, also within I()
    plain = "".join(parts[::2])
    while (flat := re.sub(r"\w\([^()]*\)", "x", plain)) != plain:
        plain = flat
    if len(text) > _MOST_LETTERS or max(own.count("*") for own in plain.split("+")) > _MOST_CROSSED:
        raise ValueError(
            f"a formula is limited to {_MOST_LETTERS:,} letters and {_MOST_CROSSED} crossings"
        )
    try:
        parsed = formulaic.Formula(
            "".join(parts), _context={"__formulaic_variables_available__": columns}
        )
    except (formulaic.errors.FormulaicError, SyntaxError, RecursionError) as error:
        raise ValueError(
            f"cannot read the formula {text!r}: {str(error).splitlines()[0]}"
        ) from None
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    right = list(right) if isinstance(right, tuple) else [right]
    if left is None or isinstance(left, tuple) or not len(left) or len(right) > 2:
        raise ValueError(
            f"a formula is written as y ~ terms, or y ~ terms | absorbed; not {text!r}"
        )
    return left, right


def read_formula(text: Any, names: Names, left_out: Collection[str]) -> Formula:
    """A dot stands for the columns that have no other role, and are not `left_out`."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be text, not {type(text).__name__}")
    reader, (left, right) = _Reader(names), _split(text, [])
    target = list(itertools.chain(*reader.terms(left)))
    absorbed = reader.terms(right[1]) if right[1:] else []
    if any(own.basis or own.node[0] == "C" for own in target) or len(target) != len(left):
        raise ValueError("the left of a formula can hold only columns, and functions of them")
    others = [*target, *(term[0] for term in absorbed if len(term) == 1)]
    taken = {*left_out, *(name for own in others for name in inputs_of(own.node))}
    _, right = _split(text, [name for name in names.ordinary if name not in taken])
    terms = reader.terms(right[0])
    if both := {own.name for own in target} & {
        own.name for term in terms + absorbed for own in term
    }:
        raise ValueError(f"{both.pop()!r} is the target, so it cannot be a feature")
    return Formula(target, terms, absorbed, "1" in map(str, right[0]), reader.dates)
