"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5 or 1 234,5."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from workloads.trace_options import DecimalMark
from workloads.traces.problems import CellError, refuse
from workloads.traces.tables import evaluate

_SAMPLE_ROWS = 10_000
_SPACERS = r"\s'\u2019_"
_MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}


def parse_numbers(cells: pl.Series, mark: DecimalMark) -> pl.Series:
    """The cells as numbers, null where one is not a number."""
    if cells.dtype.is_integer():
        return cells
    if cells.dtype != pl.String:
        return cells.cast(pl.Float64)
    decimal, thousands = _MARKS[mark]
    # Most cells are plain, and a cast is many times quicker than the pattern.
    cell = pl.first()
    plain = cell.str.replace(decimal, ".", literal=True).cast(pl.Float64, strict=False)
    numbers = evaluate(cells, pl.when(~cell.str.contains(thousands, literal=True)).then(plain))
    others = (numbers.is_null() & cells.is_not_null()).arg_true()
    return numbers.scatter(others, _parse_grouped(cells[others], decimal, thousands)) if len(others) else numbers


def _parse_grouped(cells: pl.Series, decimal: str, thousands: str) -> pl.Series:
    grouping = f"[{thousands}{_SPACERS}]"
    grouped = rf"[1-9][0-9]{{0,2}}({grouping}[0-9]{{2,3}})*{grouping}[0-9]{{3}}"
    well_formed = cells.str.contains(rf"^[+-]?({grouped}|[0-9]*)([{decimal}][0-9]*)?([eE][+-]?[0-9]+)?$")
    plain = cells.str.replace_all(grouping, "").str.replace(decimal, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~well_formed.fill_null(False), None)


def infer_decimal_mark(
    decimals: Sequence[pl.Series],
    counts: Sequence[pl.Series],
    *,
    suggests_comma: bool,
    fix: str = "set workload.decimal_mark to point or comma",
) -> DecimalMark:
    """Decide how the file writes numbers, from the first rows if they show it."""
    with suppress(CellError):
        heads = [[cells.head(_SAMPLE_ROWS) for cells in group] for group in (decimals, counts)]
        if mark := _vote(heads[0], heads[1], suggests_comma, fix):
            return mark
    return _vote(decimals, counts, suggests_comma, fix) or "point"


def _vote(
    decimals: Sequence[pl.Series], counts: Sequence[pl.Series], suggests_comma: bool, fix: str
) -> DecimalMark | None:
    """The mark of most cells that can be read in only one way; None if it makes no difference."""
    points = commas = 0
    doubts = []
    for cells, usual_mark in [*((cells, ".") for cells in decimals), *((cells, ",") for cells in counts)]:
        if cells.dtype != pl.String or not cells.str.contains_any([".", ","]).any():
            continue
        with_point, with_comma = parse_numbers(cells, "point"), parse_numbers(cells, "comma")
        points += int((with_point.is_not_null() & with_comma.is_null()).sum())
        commas += int((with_comma.is_not_null() & with_point.is_null()).sum())
        ambiguous = with_point != with_comma
        if not suggests_comma:
            # A time of 1.234 and a count of 1,234 need no second thought.
            ambiguous &= ~cells.str.contains(usual_mark, literal=True)
        doubts.append((cells, ambiguous))
    if not points and not commas:
        for cells, ambiguous in doubts:
            refuse(cells, ambiguous, f"its mark could be a decimal one or separate thousands; {fix}")
        return None
    return "comma" if commas > points else "point"
