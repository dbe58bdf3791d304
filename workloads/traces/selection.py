"""Which rows of a trace become requests."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from workloads.load import Load
from workloads.prefixes import Ints
from workloads.trace_options import Condition, DecimalMark, Value
from workloads.traces import columns
from workloads.traces.numbers import infer_decimal_mark, parse_numbers
from workloads.traces.problems import TraceError, excerpt, refuse

Rows = NDArray[np.intp] | slice


def matching_rows(
    frame: pl.DataFrame, where: Mapping[str, Value | list[Value] | Condition], mark: DecimalMark | None
) -> pl.DataFrame:
    """The rows that meet every condition."""
    keep = pl.repeat(True, frame.height, eager=True)
    for name, wanted in where.items():
        cells = columns.as_text(frame[name])
        keep &= _meets(cells, wanted, mark) if isinstance(wanted, Condition) else _is_among(cells, wanted)
        if not keep.any():
            values = ", ".join(cells.drop_nulls().unique(maintain_order=True).head(10))
            raise TraceError(f"no row is left by workload.where.{name}; that column holds {excerpt(values, 120)}")
    return frame.filter(keep)


def _is_among(cells: pl.Series, wanted: Value | Sequence[Value]) -> pl.Series:
    """Text matches in any letter case, and a number however it is written."""
    values = wanted if isinstance(wanted, list) else [wanted]
    found = cells.str.to_lowercase().is_in([str(value).strip().lower() for value in values]).fill_null(False)
    # Past 2^53 a float would match neighbouring ids too.
    if numbers := [float(value) for value in values if isinstance(value, int | float) and abs(value) < 2**53]:
        found |= cells.cast(pl.Float64, strict=False).is_in(numbers).fill_null(False)
    return found


def _meets(cells: pl.Series, condition: Condition, mark: DecimalMark | None) -> pl.Series:
    keep = pl.repeat(True, len(cells), eager=True)
    present = columns.without_missing(cells)
    if condition.exclude is not None:
        keep &= ~_is_among(cells, condition.exclude)
    if condition.empty is not None:
        keep &= present.is_null() == condition.empty
    if condition.given("min", "max"):
        numbers = parse_numbers(present, mark or infer_decimal_mark([present], [], suggests_comma=False))
        refuse(cells, keep & present.is_not_null() & numbers.is_null(), "workload.where compares it with a number")
        least, most = (-np.inf if condition.min is None else condition.min), condition.max
        keep &= numbers.is_between(least, np.inf if most is None else most).fill_null(False)
    return keep


def choose_rows(
    arrival_s: NDArray[np.float64] | None, input_tokens: Ints, output_tokens: Ints, load: Load
) -> tuple[Rows, dict[str, int]]:
    """The rows to replay, in arrival order, and a count of the others up to the last of them, by reason."""
    limit = load.num_requests if load.trace else None
    in_order = arrival_s is None or (arrival_s[1:] >= arrival_s[:-1]).all()
    has_window = bool(load.given("from_s", "until_s"))
    if in_order and not has_window and input_tokens.all() and output_tokens.all():
        return slice(limit), {}  # The common case, without the sort and the index arrays.
    usable = np.logical_and(input_tokens, output_tokens)
    if not usable.any():
        raise TraceError("every row has zero input or output tokens; a request needs at least one of each")
    order = np.arange(len(usable)) if arrival_s is None or in_order else np.argsort(arrival_s, kind="stable")
    if has_window:
        order = order[_window(arrival_s, order, usable, load)]
    outside = len(usable) - len(order)
    if limit is not None and limit < np.count_nonzero(usable[order]):
        order = order[: np.flatnonzero(usable[order])[limit - 1] + 1]
    kept = usable[order]
    unusable = order[~kept]
    no_output = int((output_tokens[unusable] == 0).sum())
    reasons = {
        "outside from_s and until_s": outside,
        "no output tokens": no_output,
        "no input tokens": len(unusable) - no_output,
    }
    return order[kept], {reason: count for reason, count in reasons.items() if count}


def _window(arrival_s: NDArray[np.float64] | None, order: Ints, usable: NDArray[np.bool_], load: Load) -> slice:
    if arrival_s is None:
        raise TraceError("there are no arrival times to cut by; use workload.num_requests, not from_s and until_s")
    # Rounded, so that a row written as exactly on an edge is on it.
    elapsed_s = (arrival_s[order] - arrival_s[usable].min()).round(6)
    window = slice(*np.searchsorted(elapsed_s, [load.from_s or 0, load.until_s or np.inf]))
    if not usable[order[window]].any():
        raise TraceError(
            "no request lies between workload.from_s and until_s, which count from the first request; "
            f"the last is at {elapsed_s[-1]:,.10g} s"
        )
    return window
