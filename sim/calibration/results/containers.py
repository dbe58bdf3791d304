"""From a file to its records: JSON objects in any arrangement, or the rows of a table."""

from collections.abc import Collection, Iterator
from itertools import filterfalse
from pathlib import Path

import polars as pl

from sim.calibration.results.record import Record, fold, is_blank
from sim.scenario.errors import ScenarioError
from workloads import WorkloadError
from workloads.traces.columns import refuse_totals
from workloads.traces.delimited import Delimited
from workloads.traces.json_files import is_json, json_objects
from workloads.traces.numbers import infer_decimal_mark, parse_numbers
from workloads.traces.problems import CellError, naming_faults, refuse
from workloads.traces.tables import File, locate

_COUNTS = ("tokens", "requests", "concurrency")


def read_records(path: Path, numeric: Collection[str]) -> list[Record]:
    """In a table, the header is the line that names most of the `numeric` columns, and their cells become numbers."""
    try:
        with naming_faults(path):
            file = File.at(path)
            head = file.head()
            if any(line.startswith("Metric,avg,") for line in head):
                raise ScenarioError(f"{path}: AIPerf's CSV does not say what load it ran; give the JSON file beside it")
            if not is_json(head):
                return _table_records(file, numeric)
            found = list(json_objects(file))
    except WorkloadError as error:
        raise ScenarioError(error) from None
    return [Record(values, f"{path}, {place}" if len(found) > 1 else str(path)) for place, values in found]


def _table_records(file: File, numeric: Collection[str]) -> list[Record]:
    known = set(map(fold, numeric))
    table = Delimited(file, lambda names: len(known.intersection(map(fold, names))))
    names = [name.strip() for name in table.names]
    rows = {
        f"{file.path}, line {line}": dict(zip(names, map(str.strip, cells), strict=False))
        for _, line, cells in table.whole_rows()
        if "".join(cells).strip(" \t:-")  # Not the rule under a Markdown table's header.
    }
    columns = [
        pl.Series(name, [None if is_blank(row[name]) else row[name] for row in rows.values()], pl.String)
        for name in locate(names, [name for name in names if fold(name) in known])
    ]
    try:
        refuse_totals(pl.Series(names[0], [row[names[0]] for row in rows.values()], pl.String), "measurement")
        for numbers in _as_numbers(columns, suggests_comma=table.suggests_decimal_comma):
            for row, number in zip(rows.values(), numbers, strict=True):
                row[numbers.name] = row[numbers.name] if number is None else number
    except CellError as error:
        raise ScenarioError(f"{list(rows)[error.row]}: {error}") from None
    return [Record(row, place) for place, row in rows.items()]


def _as_numbers(columns: list[pl.Series], *, suggests_comma: bool) -> Iterator[pl.Series]:
    """Null for a cell that is no number, which is a fault only if it is read."""

    def counts(cells: pl.Series) -> bool:
        """A mean length has decimals."""
        return fold(cells.name).endswith(_COUNTS) and not cells.str.contains(".", literal=True).any()

    groups = list(filterfalse(counts, columns)), list(filter(counts, columns))
    mark = infer_decimal_mark(*groups, suggests_comma=suggests_comma, fix="add a digit or drop the mark")
    for cells in columns:
        numbers, otherwise = parse_numbers(cells, mark), parse_numbers(cells, "comma" if mark == "point" else "point")
        refuse(cells, numbers.is_null() & otherwise.is_not_null(), "other cells have another decimal mark; use one")
        yield numbers
