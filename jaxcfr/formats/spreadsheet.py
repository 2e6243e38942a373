"""A two-player table of payoffs as CSV: a number a cell for zero sum, or a pair such as (3,2)."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from jaxcfr.formats.words import is_number, plain_numbers, read_number, shown
from jaxcfr.normal.records.game import NormalForm
from jaxcfr.normal.records.names import distinct
from jaxcfr.normal.records.rationals import Number

# What a program leaves where a number failed. It must not pass for a label.
_FAILED = re.compile(r"[+-]?(nan|inf|infinity)|#[a-z/0]+[!?]|#?n/a", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?\d++,\d++([eE][+-]?\d++)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})++(\.\d++)?")
_PLAIN_PAIR = re.compile(r"\(([^,]++), ?([^)]++)\)")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|all", re.IGNORECASE)
_TOTAL_ROUNDING = 0.01
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"})


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(text: str, name: str) -> NormalForm:
    """Rows, columns or both may have labels. Every error starts with its line."""
    delimiter = _delimiter(text)
    rows, row_labels, column_labels = _without_labels(_rows(text, delimiter))
    pairs = _holds_pairs(rows, delimiter)
    plain = [_plain_payoffs(row.cells, pairs) for row in rows]
    # Floats in some rows would round the long integers in others.
    table = np.array(plain if all(plain) else [_payoffs(row, pairs) for row in rows])
    table = table.reshape(len(rows), -1, 2) if pairs else table
    _refuse_total(table, row_labels[-1], "row", rows[-1].line)
    _refuse_total(table.swapaxes(0, 1), column_labels[-1], "column", rows[0].line)
    return NormalForm.of(
        *(np.moveaxis(table, 2, 0) if pairs else [table]),
        actions=[distinct(row_labels), distinct(column_labels)],
        name=name,
    )


def _refuse_total(table: npt.NDArray[Any], label: str, kind: str, line: int) -> None:
    """A last row of sums would pass for an action, and often for the best."""
    if len(table) > 2 and _TOTAL.fullmatch(label):
        *parts, last = table.astype(float)
        if (abs(sum(parts) - last) <= _TOTAL_ROUNDING * np.abs(parts).sum(0)).all():
            raise ValueError(
                f"line {line}: the {kind} {shown(label)} is the sum of the others. Delete it, or "
                "give it another label if it is an action"
            )


def _delimiter(text: str) -> str:
    """The last row holds payoffs, so what parts them is the delimiter."""
    last = next((line for line in reversed(text.split("\n")) if _is_data(line)), "")
    bare = re.sub(r'"[^"]*"|\([^()]*\)', "0", last).strip()
    return next((mark for mark in ";\t" if re.search(f"(?<![,;]){mark}", bare)), ",")


def _is_data(line: str) -> bool:
    return bool(re.search(r"\d", line)) and not line.startswith("# ")


def _rows(text: str, delimiter: str) -> list[_Row]:
    """The table's rows, without titles, comments and empty margins."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, _cells(fields, delimiter)) for fields in reader]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None
    rows = [row for row in rows if row.cells and not row.cells[0].startswith("# ")]
    if not rows:
        raise ValueError("line 1: there are no payoffs")
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows)
    rows = [_Row(line, cells[margin:]) for line, cells in rows]
    titles = (len(row.cells) == 1 and not _parts(row.cells[0]) for row in rows)
    start = next((i for i, is_title in enumerate(titles) if not is_title), 0)
    # Above a single column, the last line of text is its label.
    single = all(len(row.cells) == 1 for row in rows)
    return rows[max(start - single, 0) :]


def _cells(fields: list[str], delimiter: str) -> list[str]:
    """Join again the halves of a pair that had no quotes around it, and drop empty last cells."""
    cells: list[str] = []
    for field in map(str.strip, fields):
        if cells and field.endswith(")") and "(" not in field and _is_half(cells[-1]):
            cells[-1] += delimiter + field
        else:
            cells.append(field)
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_half(cell: str) -> bool:
    return cell.startswith("(") and not cell.endswith(")")


def _split(cell: str) -> list[str]:
    if cell[:1] + cell[-1:] in ("()", "[]") and re.search("[,;]", cell):
        cell = cell[1:-1]
    cell = cell if cell.isascii() else cell.translate(_SIGNS)
    if ";" in cell:  # as in (0,5; 1,5)
        return [part.strip().replace(",", ".") for part in cell.split(";")]
    return [part.strip() for part in cell.split(",")]


def _parts(cell: str) -> int:
    """How many payoffs a cell is meant to hold: 0 for a label."""
    parts = _split(cell)
    return len(parts) if all(is_number(p) or _FAILED.fullmatch(p) for p in parts) else 0


def _without_labels(rows: list[_Row]) -> tuple[list[_Row], list[str], list[str]]:
    """The rows of payoffs, and the labels of the rows and columns, which may be empty."""
    top, bottom = rows[0].cells, rows[-1].cells
    # Beside pairs a lone number is a label too, unless one stands in the corner as well.
    paired = _parts(bottom[-1]) > 1 and not _DECIMAL_COMMA.fullmatch(bottom[-1])
    least = 2 if paired and not _parts(top[0]) == _parts(bottom[0]) == 1 else 1

    def are_labels(cells: Sequence[str]) -> bool:
        return all(_parts(cell) < least for cell in cells)

    open_corner = not top[0] and len(rows) > 1
    headed = open_corner or are_labels(top)
    body = rows[headed:]
    if not body:
        raise ValueError(f"line {rows[0].line}: there are labels, but no payoffs")
    width = len(body[0].cells)
    sided = width > 1 and (open_corner or are_labels([cells[0] for _, cells in body]))
    if headed and sided and not open_corner and len(top) == width - 1:
        top = ["", *top]  # R leaves the corner out
    if open_corner and _may_be_payoffs(top[1:], [cells[0] for _, cells in body], least):
        raise ValueError(
            f"line {rows[0].line}: the first cell is empty. Either a payoff is missing there, or "
            "the first row and column are labels, and one of them needs a letter to show it"
        )
    for line, cells in body:
        if len(cells) != len(top):
            raise ValueError(
                f"line {line}: the row has {len(cells)} cells, "
                f"but that on line {rows[0].line} has {len(top)}"
            )
    return (
        [_Row(line, cells[sided:]) for line, cells in body],
        [cells[0] if sided else "" for _, cells in body],
        top[sided:] if headed else [""] * (width - sided),
    )


def _may_be_payoffs(top: list[str], side: list[str], parts: int) -> bool:
    """Whether labels look like payoffs, and do not count up as numbered actions do."""
    if min(map(_parts, top + side)) != parts:
        return False
    if not all(is_number(label) and "/" not in label for label in top + side):
        return True
    edges = [list(map(float, labels)) for labels in (top, side)]
    rising = all(edge == sorted(set(edge)) for edge in edges)
    counting = all(edge[0] in (0, 1) and edge[-1] == edge[0] + len(edge) - 1 for edge in edges)
    return not rising or not (counting or top == side != top[:1] or min(map(len, edges)) > 2)


def _holds_pairs(rows: list[_Row], delimiter: str) -> bool:
    """Whether commas part two payoffs, where they might also be decimal marks."""
    marked = [(line, cell) for line, cells in rows for cell in cells if "," in cell or ";" in cell]
    if not marked:
        return False
    if not all(_DECIMAL_COMMA.fullmatch(c) or _THOUSANDS.fullmatch(c) for _, c in marked):
        return True
    line, cell = marked[0]
    lone = any("," not in cell for _, cells in rows for cell in cells)
    points = any("." in cell for _, cells in rows for cell in cells)
    if not all(_THOUSANDS.fullmatch(cell) for _, cell in marked) and not points:
        if lone and delimiter != ",":
            return False
        if not lone and delimiter == ",":
            return True
    raise ValueError(
        f"line {line}: {shown(cell)} could be one number or a pair. Write a pair in brackets, as "
        "in (3,2), and a number with a decimal point and no commas"
    )


def _plain_payoffs(cells: list[str], pairs: bool) -> list[Number] | None:
    """The quick way to read a row."""
    if not pairs:
        return plain_numbers(cells)
    found = list(filter(None, map(_PLAIN_PAIR.fullmatch, cells)))
    words = [word for pair in found for word in pair.groups()]
    return plain_numbers(words) if len(found) == len(cells) else None


def _payoffs(row: _Row, pairs: bool) -> list[Number]:
    try:
        if "" in row.cells:
            raise ValueError("a payoff is missing")
        if not pairs:
            return [read_number(".".join(_split(c))) for c in row.cells]
        halves = list(map(_split, row.cells))
        for cell, parts in zip(row.cells, halves, strict=True):
            if len(parts) != 2:
                raise ValueError(f"every cell must hold a pair such as (3,2), not {shown(cell)}")
        return [read_number(part) for parts in halves for part in parts]
    except ValueError as error:
        raise ValueError(f"line {row.line}: {error}") from None
