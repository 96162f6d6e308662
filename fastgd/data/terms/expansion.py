"""From a formula's terms to a schema's features, which span the same model as R's."""

import dataclasses
import functools
import itertools
import math
from typing import Any

from fastgd.data.frames.frame import Frame
from fastgd.data.frames.names import Names, refuse_duplicates
from fastgd.data.tables.levels import Levels
from fastgd.data.tables.roles import Choice, Purpose, infer_schema, levels_in, with_bases
from fastgd.data.tables.schema import Schema
from fastgd.data.terms.derived import BASE_CELLS
from fastgd.data.terms.formula import Formula, Term, Variable
from fastgd.data.terms.learning import Basis, Read, with_day_orders, with_means
from fastgd.data.terms.nodes import Node, inputs_of

#: A number times a factor takes a computed column for each level, and every pass computes them all.
_MOST_COLUMNS = 4096


def _is_plain(variable: Variable) -> bool:
    return variable.node[0] == "input" and not variable.basis


def _variables(formula: Formula) -> list[Variable]:
    return [own for term in (*formula.terms, *formula.absorbed) for own in term]


def _in_arithmetic(formula: Formula) -> list[str]:
    """The inputs that have to be numbers."""
    computed = (own for own in _variables(formula) if not _is_plain(own))
    return [
        name
        for own in computed
        for name in inputs_of(own.node)
        if not _is_column_as_levels(own, formula)
    ]


def _is_column_as_levels(variable: Variable, formula: Formula) -> bool:
    node = variable.node
    return bool(node[0] == "C" and node[1][0] == "input" and node[1][1] not in formula.dates)


def simplified(formula: Formula) -> tuple[Formula, list[str]]:
    """With C(column) as the column itself, unless that is a number elsewhere; and those columns."""
    plain = {own.name for term in formula.terms for own in term if _is_plain(own)}
    numbers, stated = {*_in_arithmetic(formula)}, list[str]()

    def simple(own: Variable, absorbed: bool) -> Variable:
        if absorbed and own.node[0] != "C":
            own = Variable(f"C({own.name})", ("C", own.node))
        if not _is_column_as_levels(own, formula) or (name := own.node[1][1]) in numbers | plain:
            return own
        stated.append(name)
        return Variable(name, own.node[1])

    absorbed = [tuple(simple(own, True) for own in term) for term in formula.absorbed]
    terms = [tuple(simple(own, False) for own in term) for term in formula.terms]
    return formula._replace(terms=terms, absorbed=absorbed), stated


def inputs(formula: Formula, roles: Schema, stated: list[str]) -> tuple[Schema, Choice]:
    """The roles with the formula's target, and the columns and factors that its terms take."""
    levelled = {own.name: own.node for own in _variables(formula) if own.node[0] == "C"}
    target = {own.name: own.node for own in formula.target if not _is_plain(own)}
    names = [own.name for own in _variables(formula) if _is_plain(own) or own.name in levelled]
    roles = dataclasses.replace(
        roles,
        target=tuple(own.name for own in formula.target),
        terms=formula.dates | levelled | target,
    )
    features = list(dict.fromkeys([*names, *_in_arithmetic(formula)]))
    absorbed = {term[0].name for term in formula.absorbed if len(term) == 1}
    return roles, Choice(features, [*stated, *levelled], {}, [n for n in features if n in absorbed])


def _contrasts(
    formula: Formula, factors: dict[str, Levels], purpose: Purpose
) -> list[dict[str, bool]]:
    """For each term's factors: whether it leaves out the base, since an earlier term spans that."""
    earlier = [{own.name for own in term} for term in formula.absorbed]
    found, needs_ones = [], not (formula.intercept or formula.absorbed)
    for term in formula.terms:
        names, own = {variable.name for variable in term}, {}
        for name in (variable.name for variable in term if variable.name in factors):
            spanned = len(names) == 1 or any(names - {name} <= other for other in earlier)
            own[name], needs_ones = (
                spanned and not (needs_ones or purpose.penalises(_name(term))),
                False,
            )
        found.append(own)
        earlier.append(names)
    return found


class _Expansion:
    def __init__(self, schema: Schema, read: Read, purpose: Purpose, bases: dict[str, Any]) -> None:
        self.inputs, self.read, self.purpose = schema, read, purpose
        factors, unbased = schema.factors, Purpose(penalised=True)
        names = Names(factors)
        bases = {names.get(f"C({n})") or names.get(n) or n: own for n, own in bases.items()}
        self.factors: dict[str, Levels] = with_bases(factors, bases, unbased)
        self.terms, self.parts, self._bases = (
            dict(schema.terms),
            dict[str, Levels](),
            dict[str, Any](),
        )

    def _part(self, name: str) -> Levels:
        return self.parts.setdefault(name, dataclasses.replace(self.factors[name], has_base=False))

    def _columns(self, variable: Variable, contrasted: bool) -> list[tuple[str, Node]]:
        name = variable.name
        if name in self.factors:
            levels = enumerate(self._part(name).names)
            return [
                (f"{name}={level}", ("is", name, at)) for at, level in levels if at >= contrasted
            ]
        if not variable.basis:
            return [(name, variable.node)]
        if name not in self._bases:
            basis, (kind, *sizes) = (
                Basis(name, variable.node, self.inputs, self.read, self.purpose.labels),
                variable.basis,
            )
            self._bases[name] = basis.splines(*sizes) if kind == "bs" else basis.polynomials(*sizes)
        return [(f"{name}[{at}]", node) for at, node in enumerate(self._bases[name], 1)]

    def numeric(self, term: Term, contrasts: dict[str, bool]) -> list[str]:
        if len(term) == 1 and _is_plain(term[0]):
            return [term[0].name]
        columns = [self._columns(own, contrasts.get(own.name, False)) for own in term]
        if math.prod(map(len, columns)) > _MOST_COLUMNS:
            raise ValueError(
                f"the term {_name(term)} has over {_MOST_COLUMNS:,} columns, the limit"
            )
        names = []
        for product in itertools.product(*columns):
            names.append(":".join(name for name, _ in product))
            self.terms[names[-1]] = functools.reduce(
                lambda a, b: ("*", a, b), (own for _, own in product)
            )
        return names

    def levels(self, term: Term, contrasts: dict[str, bool], pooled: bool) -> Levels:
        if len(term) == 1:
            own = self.factors[term[0].name]
            return dataclasses.replace(
                own, has_base=own.has_base or contrasts.get(term[0].name, False)
            )
        name, factors = (
            _name(term),
            tuple((own.name, contrasts.get(own.name, False)) for own in term),
        )
        self.terms[name], parts = ("cells", factors), [self._part(own) for own, _ in factors]
        if math.prod(1 + len(own.names) for own in parts) >= 2**63:
            raise ValueError(f"the term {name} has too many combinations of levels")
        schema = dataclasses.replace(
            self.inputs,
            terms=self.terms,
            parts=self.factors,
            levels={name: Levels(())},
            absorbed={},
        )
        source = self.read(self.inputs.columns)
        names = list(levels_in(source, schema, self.purpose.labels, False, pooled)[name].names)
        if not any(contrasts.values()):
            return Levels(tuple(names))
        return Levels((BASE_CELLS, *(own for own in names if own != BASE_CELLS)), has_base=True)


def _name(term: Term) -> str:
    return ":".join(own.name for own in term)


def formula_schema(
    formula: Formula,
    prototype: Frame,
    read: Read,
    roles: Schema,
    chosen: Choice,
    purpose: Purpose,
    untyped: bool,
) -> Schema:
    """`roles` and `chosen` are those of `inputs`, with the bases that the user gave."""
    roles = dataclasses.replace(roles, terms=with_day_orders(roles.terms, read))
    schema = infer_schema(
        prototype, read, roles, chosen._replace(bases={}), purpose._replace(penalised=True), untyped
    )
    if texts := [name for name in _in_arithmetic(formula) if name in schema.factors]:
        raise ValueError(f"the formula computes with {texts[0]!r}, which holds categories")
    schema = with_means(schema, read, purpose.labels)
    expansion = _Expansion(schema, read, purpose, chosen.bases)
    numeric, levels, spans = list[str](), dict[str, Levels](), {}
    absorbed = {_name(term): expansion.levels(term, {}, False) for term in formula.absorbed}
    has_ones = formula.intercept or bool(absorbed)
    for term, contrasts in zip(
        formula.terms, _contrasts(formula, schema.factors, purpose), strict=True
    ):
        if (name := _name(term)) in absorbed:
            continue
        if len(contrasts) < len(term):
            spans[name] = len(numeric), len(numeric := numeric + expansion.numeric(term, contrasts))
            continue
        own = expansion.levels(term, contrasts, True)
        # All cells add up to a column of ones, which a model can hold only once.
        levels[name] = dataclasses.replace(
            own, has_base=own.has_base or (has_ones and not purpose.penalises(name))
        )
        has_ones |= not own.has_base
    numeric += [name for name, node in schema.terms.items() if node[0] == "missing"]
    refuse_duplicates([*numeric, *levels])
    return dataclasses.replace(
        schema,
        numeric=tuple(numeric),
        levels=levels,
        absorbed=absorbed,
        terms=expansion.terms,
        parts=expansion.parts,
        spans=spans,
    )
