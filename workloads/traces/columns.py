"""Checks and conversions of a trace's columns, whether they were read typed or as text."""

import math
import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from workloads.limits import MAX_CELL, MAX_PRIORITY, MAX_TOKENS
from workloads.prefixes import Prefixes, offsets_of
from workloads.requests import Labels
from workloads.sessions import first_turns
from workloads.trace_options import DecimalMark
from workloads.traces.numbers import parse_numbers
from workloads.traces.problems import CellError, TraceError, refuse
from workloads.traces.tables import evaluate

_MISSING = r"(?i)^(na|n/a|#n/a|nan|null|none|-|\\N)$"
_MISSING_TENANT = r"(?i)^(n/a|#n/a|nan|null|-|\\N)$"  # NA and none could be names.
_TOO_LARGE = f"that is past the limit of {MAX_CELL:g}; fix it, or drop its row with workload.where"
_SUMMARY_LABEL = r"(?i)^ *((grand |sub)?totals?|sum|average|mean):? *$"
_ID_LIST = r"^[\[({]?\s*(-?[0-9]+([\s,;|]+-?[0-9]+)*)?[\s,]*[\])}]?$"
_ID_DECORATION = r"""["']|\.0\b"""
_DATE_LIKE = re.compile(r"\d:\d|\d[/-]\w+[/-]\d|^\d\d?\.\d\d?\.\d|\dT\d|[A-Za-z]{3}.* \d{4}$")


def refuse_totals(labels: pl.Series, noun: str) -> None:
    """A spreadsheet's row of totals has numbers in all the right places."""
    refuse(labels, labels.str.contains(_SUMMARY_LABEL), f"this row is not a {noun}; remove it")


def as_text(cells: pl.Series) -> pl.Series:
    """Text without surrounding space, null where there is none."""
    if cells.dtype.is_nested():
        raise TraceError(f"the {cells.name} column holds {cells.dtype}; give each row a single value")
    stripped = pl.first().cast(pl.String).str.strip_chars()
    return evaluate(cells, pl.when(stripped != "").then(stripped))


def is_empty(cells: pl.Series) -> bool:
    return cells.null_count() == len(cells)


def as_number_or_text(cells: pl.Series) -> pl.Series:
    return cells if cells.dtype.is_numeric() else as_text(cells)


def is_missing(cells: pl.Series) -> pl.Series:
    return without_missing(as_number_or_text(cells)).is_null()


def holds_dates(cells: pl.Series) -> bool:
    """Whether a time column holds dates rather than numbers, going by most of its first cells."""
    if cells.dtype != pl.String:
        return cells.dtype == pl.Datetime
    sample = [cell for cell in cells.head(25).to_list() if cell]
    return 2 * sum(bool(_DATE_LIKE.search(cell.strip())) for cell in sample) >= max(len(sample), 1)


def numeric_times(cells: pl.Series, mark: DecimalMark) -> NDArray[np.float64]:
    times = parse_numbers(cells, mark).cast(pl.Float64)
    values = times.to_numpy()
    if not (values.min() >= 0 and values.max() < MAX_CELL):
        refuse(cells, times.is_finite() & (times >= MAX_CELL), _TOO_LARGE)
        valid = times.is_finite() & (times >= 0)
        refuse(cells, ~valid.fill_null(False), "write a time as a number, 0 or more, or write dates in every row")
    return values


def amounts(cells: pl.Series, mark: DecimalMark) -> NDArray[np.float64]:
    """NaN where a row has none."""
    cells = without_missing(cells)
    values = parse_numbers(cells, mark).cast(pl.Float64)
    valid = values.is_finite() & (values >= 0)
    refuse(cells, cells.is_not_null() & ~valid.fill_null(False), "write a number, 0 or more")
    refuse(cells, values >= MAX_CELL, _TOO_LARGE)
    return values.to_numpy()


def token_counts(cells: pl.Series, mark: DecimalMark, *, optional: bool) -> NDArray[np.int64]:
    """An optional count is 0 where a row has none."""
    if optional:
        cells = without_missing(cells).fill_null("0" if cells.dtype == pl.String else 0)
    if cells.dtype == pl.Int64 and not cells.has_nulls():
        values = cells.to_numpy()
        if values.view(np.uint64).max() <= MAX_TOKENS:  # A negative count reads as a huge one.
            return values
    counts = parse_numbers(cells, mark)
    refuse(cells, ~_is_whole(counts, 0, MAX_TOKENS), f"write a whole number of tokens, from 0 to {MAX_TOKENS:,}")
    return counts.cast(pl.Int64).to_numpy()


def priorities(cells: pl.Series, mark: DecimalMark) -> NDArray[np.int64]:
    cells = without_missing(as_number_or_text(cells))
    values = parse_numbers(cells, mark)
    invalid = cells.is_not_null() & ~_is_whole(values, -MAX_PRIORITY, MAX_PRIORITY)
    refuse(cells, invalid, "write a whole number (the smallest goes first) or leave it empty")
    return values.cast(pl.Int64).fill_null(0).to_numpy()


def _is_whole(numbers: pl.Series, least: int, most: int) -> pl.Series:
    numbers = numbers.cast(pl.Int64 if numbers.dtype.is_integer() else pl.Float64, strict=False)
    valid = (numbers >= least) & (numbers <= most)
    if numbers.dtype.is_float():
        valid &= numbers == numbers.floor()
    return valid.fill_null(False)


def without_missing(cells: pl.Series, spellings: str = _MISSING) -> pl.Series:
    """Null for the ways in which other programs write "no value"."""
    if cells.dtype.is_float():
        return cells.fill_nan(None)
    if cells.dtype == pl.String:
        return cells.set(cells.str.contains(spellings).fill_null(False), None)
    return cells


def labels(cells: pl.Series, role: str) -> Labels | None:
    """Number the names in order of appearance."""
    text = without_missing(as_text(cells), _MISSING_TENANT if role == "tenant" else _MISSING)
    # A leading apostrophe keeps a spreadsheet from running the cell as a formula.
    text = text.str.replace(r"^'([=+\-@])", "${1}")
    names = text.drop_nulls().unique(maintain_order=True)
    if names.is_empty():
        return None
    codes = text.cast(pl.Enum(names)).to_physical().cast(pl.Int32).fill_null(-1)
    return Labels(codes.to_numpy(), names.to_list())


def thread_roots(requests: pl.Series, parents: pl.Series) -> pl.Series:
    """For each row, the earliest request named in the chain of its parents. A parent of -1 is none."""
    own, parent = (as_text(cells).str.strip_suffix(".0") for cells in (requests, parents))
    rows = pl.DataFrame({"own": own, "parent": without_missing(parent).replace("-1", None)}).with_row_index()
    by_name = rows.select(parent="own", previous="index").unique("parent", keep="first")
    previous = rows.join(by_name, on="parent", how="left", maintain_order="left")["previous"].fill_null(rows["index"])
    return rows["parent"].fill_null(own).gather(first_turns(previous.cast(pl.Int64).to_numpy()))


def hash_id_lists(cells: pl.Series) -> pl.Series:
    """The cells as lists of 64-bit ids, null where a row has none."""
    advice = "write a list of 64-bit whole numbers, such as [1, 2, 3]"
    if isinstance(cells.dtype, pl.Array):
        cells = cells.arr.to_list()
    if not isinstance(cells.dtype, pl.List):
        text = without_missing(as_text(cells)).str.replace_all(_ID_DECORATION, "")
        refuse(cells, ~text.str.contains(_ID_LIST), advice)
        lists = text.str.extract_all("-?[0-9]+")
    elif cells.dtype.inner.is_integer():
        lists = cells
    else:
        lists = cells.cast(pl.List(pl.String)).list.eval(pl.element().str.strip_suffix(".0"))
    if lists.dtype != pl.List(pl.Int64):
        wide = pl.element().cast(pl.Int128, strict=False)
        # An unsigned hash wraps to a negative one, which keeps it distinct.
        in_range = pl.when(wide.is_between(-(2**63), 2**64 - 1)).then(wide)
        lists = lists.list.eval(in_range.cast(pl.Int64, wrap_numerical=True))
    refuse(cells, lists.list.drop_nulls().list.len() != lists.list.len(), advice)
    return lists


def check_block_size(lists: pl.Series, input_tokens: NDArray[np.int64], block_tokens: int) -> None:
    """Each full block of a prompt has an id, and a last, partial one may."""
    counts = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
    listed = (counts > 0) & (input_tokens > 0)

    def misfits(size: int) -> NDArray[np.bool_]:
        wrong: NDArray[np.bool_] = listed & (np.abs(counts * size - input_tokens) >= size)
        return wrong

    wrong_rows = np.flatnonzero(misfits(block_tokens))
    if not wrong_rows.size:
        return
    row = int(wrong_rows[0])
    fitting = next((2**power for power in range(21) if not misfits(2**power).any()), None)
    fix = f"set workload.hash_block_tokens to {fitting}" if fitting else "fix the row or workload.hash_block_tokens"
    raise CellError(
        f"{lists.name} has {counts[row]:,} ids, but {input_tokens[row]:,} input tokens in blocks of {block_tokens:,} "
        f"need {math.ceil(input_tokens[row] / block_tokens):,}; {fix}",
        row,
        lists.name,
    )


def prefixes(lists: pl.Series, block_tokens: int, input_tokens: NDArray[np.int64]) -> Prefixes | None:
    offsets = offsets_of(lists.list.len().fill_null(0).to_numpy())
    if offsets[-1] == 0:
        return None
    ids = lists.explode(empty_as_null=False, keep_nulls=False).to_numpy()
    return Prefixes.of_blocks(ids, offsets, block_tokens, input_tokens)
