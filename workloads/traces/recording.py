"""From a trace's cells to its requests."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from workloads.limits import MAX_COLUMNS, MAX_REQUESTS, MAX_SPAN_S, MAX_SPAN_YEARS, YEAR_S
from workloads.load import Load
from workloads.prefixes import Ints
from workloads.requests import TARGETS, Labels, Requests
from workloads.trace_options import DecimalMark, TimeUnit
from workloads.traces import columns
from workloads.traces.dates import parse_dates
from workloads.traces.formats import OPTIONAL_ROLES, TraceFormat, fold, no_such_column
from workloads.traces.numbers import infer_decimal_mark
from workloads.traces.problems import CellError, TraceError, excerpt, refuse
from workloads.traces.selection import Rows, choose_rows, matching_rows
from workloads.traces.tables import Schema, Table

Floats = NDArray[np.float64]

_PER_SECOND: Mapping[TimeUnit, float] = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9, "days": 1 / 86_400}
_LENGTHS = ("input_tokens", "output_tokens")
_COUNTS = (*_LENGTHS, "cached_tokens", "system_prompt_tokens")
_DECIMALS = ("latency", "think_s", *(f"slo_{target}" for target in TARGETS))


@dataclass(frozen=True)
class Recording:
    """A trace's requests, with the columns that matter only to how it is replayed."""

    requests: Requests
    latency_s: Floats | None
    think_s: Floats | None
    """NaN where a row has none."""
    system_prompts: tuple[NDArray[np.int32], Ints] | None
    """Each row's system prompt, by number, and its length."""
    own_pace: dict[str, Any] | None
    """The workload keys for a file without times. None if one of its columns might be the times."""
    unread_columns: list[str]


class Reading:
    """Knows which columns a load needs from a table, and converts them, whether they were read typed or as text."""

    def __init__(self, table: Table, trace_format: TraceFormat, load: Load) -> None:
        self._table, self._format, self._load = table, trace_format, load
        self._mapped = load.mapped_columns()
        self._time_role = trace_format.time_role
        unneeded = load.ignored_roles() | ({"arrival"} if self._time_role == "end" else set())
        if not load.wait_for_answers:
            unneeded |= {"think_s"} if self._time_role == "end" else {"think_s", "latency"}
        self._names = {role: name for role, name in trace_format.columns.items() if role not in unneeded}
        used = set(map(fold, (*self._names.values(), *(load.where or ()))))
        self._margin = [table.margin] if table.margin is not None and fold(table.margin) not in used else []
        known = {"", *used, *map(fold, (*trace_format.columns.values(), *trace_format.unused))}
        self._unread = [name for name in table.names if fold(name) not in known]
        self.frame = pl.DataFrame()
        """The rows that a CellError counts."""
        self._cells: dict[str, pl.Series] = {}

    def clean_schema(self) -> Schema:
        types: dict[str, pl.DataType] = dict.fromkeys((*_COUNTS, "priority"), pl.Int64())
        types["hash_ids"] = pl.List(pl.Int64)
        if not (self._table.has_own_types or self._table.suggests_decimal_comma or self._load.decimal_mark == "comma"):
            types |= dict.fromkeys(_DECIMALS, pl.Float64())
            with suppress(ValueError):
                float(str(self._table.first_cell(self._names[self._time_role])))
                types[self._time_role] = pl.Float64()
        others = dict.fromkeys([*self._margin, *(self._load.where or ())], pl.String())
        return others | {name: types.get(role, pl.String()) for role, name in self._names.items()}

    def how_to_ignore(self, column: str) -> str:
        """The end of a message about a column that was read only because of its name."""
        roles = [role for role in OPTIONAL_ROLES if self._names.get(role) == column and role not in self._mapped]
        return f"; to ignore the column, set workload.columns.{roles[0]} to false" if roles else ""

    def convert(self, frame: pl.DataFrame) -> Recording:
        load = self._load
        dropped = self._keep_requests(frame)
        cells, mark = self._cells, self._decimal_mark()
        # A gateway logs no usage for a request that failed.
        counts = {
            role: columns.token_counts(cells[role], mark, optional=role not in _LENGTHS or role in self._mapped)
            for role in _COUNTS
            if role in cells
        }
        self._check_parts_of_prompt(counts)
        inputs, block_tokens = counts["input_tokens"], load.hash_block_tokens or self._format.hash_block_tokens
        hash_ids = columns.hash_id_lists(cells["hash_ids"]) if "hash_ids" in cells else None
        if hash_ids is not None:
            columns.check_block_size(hash_ids, inputs, block_tokens)
        decimals = {role: columns.amounts(cells[role], mark) for role in _DECIMALS if role in cells}
        latency_s = self._latency_s(decimals, counts)
        arrival_s = self._arrival_s(mark, hash_ids, latency_s)

        rows, left_out = choose_rows(arrival_s, inputs, counts["output_tokens"], load)
        if arrival_s is None:
            self._refuse_unread_dates()
        else:
            self._refuse_outlying_date(arrival_s, rows)
        requests = Requests(
            arrival_s=None if arrival_s is None else arrival_s[rows],
            input_tokens=inputs[rows],
            output_tokens=counts["output_tokens"][rows],
            priority=columns.priorities(cells["priority"], mark)[rows] if "priority" in cells else None,
            tenant=self._labels("tenant", rows),
            session=self._labels("session", rows) or self._threads(rows),
            targets={name: self._targets(name, decimals)[rows] for name in TARGETS if f"slo_{name}" in decimals},
            cached_tokens=counts["cached_tokens"][rows] if "cached_tokens" in counts else None,
            prefixes=None if hash_ids is None else columns.prefixes(_take(hash_ids, rows), block_tokens, inputs[rows]),
            left_out={reason: count for reason, count in dropped.items() if count} | left_out,
        )
        return Recording(
            requests,
            latency_s=None if latency_s is None else latency_s[rows],
            think_s=decimals["think_s"][rows] if "think_s" in decimals else None,
            system_prompts=self._system_prompts(counts, rows),
            own_pace=self._table.own_pace or (None if self._unread else {"arrivals": "all_at_once"}),
            unread_columns=self._unread,
        )

    def _keep_requests(self, frame: pl.DataFrame) -> dict[str, int]:
        """Returns how many other rows there were, by reason."""
        if frame.is_empty():
            raise TraceError("there are no rows below the header; add a row for each request")
        if frame.height > MAX_REQUESTS:
            raise TraceError(f"more than {MAX_REQUESTS:,} rows, which is the limit; split the file")
        where = self._load.where or {}
        named = {f"columns.{role}": name for role, name in self._mapped.items() if role in self._names}
        for key, name in (named | {f"where.{name}": name for name in where}).items():
            if name not in frame:
                raise TraceError(f"{no_such_column([name], self._table.names)}; check workload.{key}")
        self.frame = frame
        for name in self._margin:  # In a column that is used, the label is a bad cell anyway.
            columns.refuse_totals(frame[name], "request")
        if where:
            self.frame = matching_rows(frame, where, self._load.decimal_mark)
        matching = self.frame.height
        self._drop_rows_without_time_or_tokens()
        self._cells = {
            role: self.frame[name]
            for role, name in self._names.items()
            if name in frame
            and (role in (*_LENGTHS, self._time_role, *self._mapped) or not columns.is_empty(self.frame[name]))
        }
        return {
            "not matching workload.where": frame.height - matching,
            "no time and no tokens": matching - len(self.frame),
        }

    def _drop_rows_without_time_or_tokens(self) -> None:
        """Such as a server's own messages in its log."""
        frame, names = self.frame, self._format.main_columns
        if not all(name in frame for name in names):
            return
        times, *lengths = (frame[name] for name in names)
        if all(cells.dtype.is_integer() for cells in lengths) and not any(frame[name].has_nulls() for name in names):
            return
        inputs, outputs = (columns.is_missing(cells) | (cells.cast(pl.String) == "0") for cells in lengths)
        suspects = (inputs | outputs).arg_true()
        timeless = suspects.filter(columns.is_missing(times.gather(suspects)))
        if 0 < len(timeless) < frame.height:
            self.frame = frame.filter(pl.repeat(True, frame.height, eager=True).scatter(timeless, False))

    def _refuse_unread_dates(self) -> None:
        """`rate` would draw arrivals in place of the times that it was meant to rescale."""
        if not (self._load.trace and self._load.rate) or self._load.arrivals:
            return
        for name in self._unread[:MAX_COLUMNS]:
            try:
                parse_dates(pl.Series([str(self._table.first_cell(name))]), None, None)
            except CellError, TraceError:
                continue
            raise TraceError(
                f"{excerpt(name)} holds dates; name it in workload.columns.arrival, "
                "or set workload.arrivals to draw other times"
            )

    def _refuse_outlying_date(self, arrival_s: Floats, rows: Rows) -> None:
        cells, load = self._cells[self._time_role], self._load
        if not load.trace or load.given("arrivals", "concurrency", "speedup"):
            return
        kept_s = arrival_s[rows]
        if (span_s := kept_s[-1] - kept_s[0]) <= MAX_SPAN_S or not columns.holds_dates(cells):
            return
        first, last = np.arange(len(arrival_s))[rows][[0, -1]].tolist()
        outlier, other = (first, last) if kept_s[len(kept_s) // 2] - kept_s[0] > span_s / 2 else (last, first)
        raise CellError(
            f"{cells.name} is {excerpt(str(cells[outlier]))}, {span_s / YEAR_S:,.1f} years from "
            f"{excerpt(str(cells[other]))}, and the limit is {MAX_SPAN_YEARS}; "
            "fix the wrong one, or drop its row with workload.where",
            outlier,
            cells.name,
        )

    def _decimal_mark(self) -> DecimalMark:
        cells = self._cells
        decimals = [role for role in (self._time_role, *_DECIMALS) if role in cells]
        if self._time_role in cells and columns.holds_dates(cells[self._time_role]):
            decimals.remove(self._time_role)
        counts = [role for role in _COUNTS if role in cells]
        cells |= {role: columns.as_number_or_text(cells[role]) for role in (*decimals, *counts)}
        return self._load.decimal_mark or infer_decimal_mark(
            [cells[role] for role in decimals],
            [cells[role] for role in counts],
            suggests_comma=self._table.suggests_decimal_comma,
        )

    def _check_parts_of_prompt(self, counts: Mapping[str, Ints]) -> None:
        for role in counts.keys() - _LENGTHS:
            advice = f"that is more than {self._names['input_tokens']}, which must count the whole prompt"
            refuse(self._cells[role], pl.Series(counts[role] > counts["input_tokens"]), advice)

    def _latency_s(self, decimals: Mapping[str, Floats], counts: Mapping[str, Ints]) -> Floats | None:
        if "latency" not in decimals:
            return None
        unit = self._load.latency_unit or self._format.latency_unit
        if unit is None:
            raise TraceError(f"the unit of {self._names['latency']} is unknown; set workload.latency_unit to s or ms")
        missing = np.isnan(decimals["latency"]) & (counts["output_tokens"] > 0)
        refuse(self._cells["latency"], pl.Series(missing), "write a latency, or drop such rows with workload.where")
        return np.nan_to_num(decimals["latency"]) / _PER_SECOND[unit]

    def _arrival_s(self, mark: DecimalMark, hash_ids: pl.Series | None, latency_s: Floats | None) -> Floats | None:
        if (cells := self._cells.get(self._time_role)) is None:
            return None
        if columns.holds_dates(cells):
            time_s = parse_dates(cells, self._load.date_order, self._load.time_zone)
        else:
            time_s = columns.numeric_times(cells, mark)
            if (unit := self._time_unit(hash_ids)) != "s":
                time_s = time_s / _PER_SECOND[unit]
        if self._time_role == "arrival":
            return time_s
        assert latency_s is not None
        arrival_s: Floats = time_s - latency_s
        arrival_s -= arrival_s.min()
        return arrival_s.round(9)

    def _time_unit(self, hash_ids: pl.Series | None) -> TimeUnit:
        load, trace_format = self._load, self._format
        if load.time_unit is not None:
            return load.time_unit
        cause = ""
        if trace_format.time_unit is not None:
            if not trace_format.unit_needs_hash_ids or (
                hash_ids is not None
                and (hash_ids.list.len() > 0).any()
                and load.hash_block_tokens in (None, trace_format.hash_block_tokens)
            ):
                return trace_format.time_unit
            cause = (
                f" ({trace_format.name} uses {trace_format.time_unit}, "
                f"but this file lacks its hash_ids of {trace_format.hash_block_tokens} tokens)"
            )
        seconds_matter = self._time_role == "end" or load.wait_for_answers or load.given("from_s", "until_s")
        if load.given("rate", "arrivals", "concurrency") and not seconds_matter:
            return "s"  # The times are rescaled or replaced, so any unit gives the same requests.
        raise TraceError(
            f"the unit of the numbers in {self._names[self._time_role]} is unknown{cause}; "
            "set workload.time_unit to s, ms, us, ns or days (a spreadsheet's dates)"
        )

    def _targets(self, name: str, decimals: Mapping[str, Floats]) -> Floats:
        targets = decimals[f"slo_{name}"]
        refuse(self._cells[f"slo_{name}"], pl.Series(targets == 0), "write a target above 0, or leave it empty")
        return targets

    def _labels(self, role: str, rows: Rows) -> Labels | None:
        return columns.labels(_take(self._cells[role], rows), role) if role in self._cells else None

    def _threads(self, rows: Rows) -> Labels | None:
        if "request" not in self._cells or "parent" not in self._cells or "session" not in self._names:
            return None
        return columns.labels(
            _take(columns.thread_roots(self._cells["request"], self._cells["parent"]), rows), "session"
        )

    def _system_prompts(self, counts: Mapping[str, Ints], rows: Rows) -> tuple[NDArray[np.int32], Ints] | None:
        """Without a length, a column named system_prompt may hold anything, so it is ignored."""
        if "system_prompt_tokens" not in counts:
            if "system_prompt" in self._mapped:
                raise TraceError("workload.columns.system_prompt needs a column of system_prompt_tokens too")
            return None
        tokens = counts["system_prompt_tokens"][rows]
        if (names := self._labels("system_prompt", rows)) is None:
            return None
        # The same name with another length is another prompt.
        numbers = np.unique(tokens * len(names.names) + names.codes, return_inverse=True)[1]
        return np.where(names.codes < 0, -1, numbers).astype(np.int32), tokens


def _take(cells: pl.Series, rows: Rows) -> pl.Series:
    return cells[rows] if isinstance(rows, slice) else cells.gather(rows)
