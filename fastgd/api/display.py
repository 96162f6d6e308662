"""Tables of numbers, for terminals and notebooks."""

import html
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MOST_COLUMNS = 8


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that a terminal does not obey them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _shown(count: int, most: int | None) -> Sequence[int | None]:
    """The indices to show, with None for the gap where some are left out."""
    if most is None or count <= most + 1:
        return range(count)
    return [*range(most - most // 4), None, *range(count - most // 4, count)]


class Table(NamedTuple):
    title: str
    heads: list[str]
    names: Sequence[str]
    values: np.ndarray

    def _cells(self, most: int | None) -> list[list[str]]:
        columns = _shown(len(self.heads), most and _MOST_COLUMNS)
        cells = [["", *("…" if j is None else printable(self.heads[j]) for j in columns)]]
        for i in _shown(len(self.names), most):
            numbers = (
                "…" if i is None or j is None else f"{self.values[i, j] + 0.0:.6g}" for j in columns
            )
            cells.append(["…" if i is None else printable(self.names[i]), *numbers])
        return cells

    def text(self, most: int | None) -> str:
        cells = self._cells(most)
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = (
            "  ".join([name.ljust(first), *map(str.rjust, rest, widths, strict=True)])
            for name, *rest in cells
        )
        return "\n".join([*map(printable, self.title.split("\n")), "", *lines])

    def html(self, most: int | None) -> str:
        head, *body = self._cells(most)

        def row(cells: list[str], tag: str) -> str:
            first = f'<th style="text-align: left">{html.escape(cells[0])}</th>'
            rest = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells[1:])
            return f"<tr>{first}{rest}</tr>"

        title = html.escape(self.title).replace("\n", "<br>")
        rows = "".join(row(cells, "td") for cells in body)
        # These classes stop MathJax from reading names with dollar signs as formulas.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{title}</p>'
            f"<table><thead>{row(head, 'th')}</thead><tbody>{rows}</tbody></table></div>"
        )


class Printed:
    """A result that prints as a table, which is shortened to about `_MOST_ROWS`."""

    _MOST_ROWS = 20

    def _table(self) -> Table:
        raise NotImplementedError

    def table(self, rows: int | None = 20) -> str:
        """As text, shortened to about `rows` lines unless that is None."""
        return self._table().text(rows)

    def __repr__(self) -> str:
        return self.table(self._MOST_ROWS)

    def _repr_html_(self) -> str:
        return self._table().html(self._MOST_ROWS)
