"""What the containers of a trace have in common.

Each is read in up to three ways. `read_typed` lets polars parse a clean file, and fails on anything else. `read_text`
has polars split the cells but not parse them or, if it cannot, goes row by row.
"""

import gzip
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from stat import S_ISREG
from typing import Any

import polars as pl

from workloads.limits import MAX_REQUESTS
from workloads.traces.formats import fold
from workloads.traces.problems import TraceError

POSITION = "position in the file"
"""The column in which `read_text` numbers its rows, for `place`."""
HEAD_LINES = 100

Schema = Mapping[str, pl.DataType]
NumberedRows = Iterator[tuple[int, list[str | None]]]

_BATCH_ROWS = 50_000


class Table:
    """Columns are asked for and returned under the format's names, however the file spells them."""

    names: list[str]
    has_own_types = False
    suggests_decimal_comma = False
    margin: str | None = None
    """The column in which a spreadsheet would label a row of totals."""
    own_pace: dict[str, Any] | None = None
    """The workload keys that a benchmark's result says it ran with."""

    def first_cell(self, name: str) -> object:
        raise NotImplementedError

    def read_typed(self, schema: Schema) -> pl.DataFrame | None:
        """Those of the columns that the file has; None or a PolarsError if it is not clean."""
        return None

    def read_text(self, names: Sequence[str]) -> pl.DataFrame:
        """Those of the columns that the file has, with POSITION beside them."""
        raise NotImplementedError

    def place(self, position: int) -> str:
        return f"row {position + 1}"


@dataclass(frozen=True)
class File:
    path: Path
    gzipped: bool

    @classmethod
    def at(cls, path: Path) -> File:
        if not (path.is_dir() or S_ISREG(path.stat().st_mode)):  # It is read more than once.
            raise TraceError("a pipe or a device cannot be read; save its content in a file")
        with path.open("rb") as raw:
            return cls(path, gzipped=raw.read(2) == b"\x1f\x8b")

    def head(self) -> list[str]:
        return list(islice(self.lines(), HEAD_LINES))

    def open_bytes(self) -> gzip.GzipFile | io.BufferedReader:
        return gzip.GzipFile(self.path) if self.gzipped else self.path.open("rb")

    def lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self.open_bytes(), encoding="utf-8-sig", newline="") as text:
            yield from text


class Parquet(Table):
    has_own_types = True

    def __init__(self, source: Path | bytes) -> None:
        self._scan = pl.scan_parquet(source, glob=False)
        self._columns = [
            leaf
            for index, (name, dtype) in enumerate(self._scan.collect_schema().items())
            for leaf in _leaves(name, pl.nth(index), dtype)
        ]
        self.names = [name for name, _ in self._columns]

    def first_cell(self, name: str) -> object:
        firsts = (self._scan.head(1).select(self._columns[index][1]) for index in locate(self.names, [name]).values())
        return next((cell for first in firsts for cell in first.collect().to_series()), None)

    def read_typed(self, schema: Schema) -> pl.DataFrame:
        columns = [self._columns[index][1].alias(name) for name, index in locate(self.names, schema).items()]
        return collect(self._scan.select(columns))

    def read_text(self, names: Sequence[str]) -> pl.DataFrame:
        """Parquet has no text to go back to, so the columns keep their types."""
        return self.read_typed(dict.fromkeys(names, pl.String())).with_row_index(POSITION)


def _leaves(name: str, column: pl.Expr, dtype: object) -> Iterator[tuple[str, pl.Expr]]:
    if isinstance(dtype, pl.Struct):
        for index, field in enumerate(dtype.fields):
            yield from _leaves(f"{name}.{field.name}", column.struct[index], field.dtype)
    else:
        yield name, column


def has_content(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith(("#", "//", "```"))


def locate(header: Sequence[str], names: Iterable[str]) -> dict[str, int]:
    """The index in `header` of each of `names` that it has."""
    folded = [fold(cell) for cell in header]
    found = {}
    for name in names:
        if folded.count(fold(name)) > 1:
            raise TraceError(f"more than one column is named {name}; rename or remove the others")
        if fold(name) in folded:
            found[name] = folded.index(fold(name))
    return found


def collect(scan: pl.LazyFrame) -> pl.DataFrame:
    """Stops one row past the limit."""
    return scan.head(MAX_REQUESTS + 1).collect(engine="streaming")


def evaluate(cells: pl.Series, expression: pl.Expr) -> pl.Series:
    """An expression of `pl.first()`, streamed, so that it uses every core and keeps no whole intermediate column."""
    return cells.to_frame().lazy().select(expression.alias(cells.name)).collect(engine="streaming").to_series()


def gather(rows: NumberedRows, names: Sequence[str]) -> pl.DataFrame:
    """Gather numbered rows a batch at a time, since Python strings take several times the memory."""
    schema = dict.fromkeys(names, pl.String)
    rows = islice(rows, MAX_REQUESTS + 1)
    frames = [pl.DataFrame(schema={**schema, POSITION: pl.Int64})]
    while batch := list(islice(rows, _BATCH_ROWS)):
        positions, cells = zip(*batch, strict=True)
        frame = pl.DataFrame(list(zip(*cells, strict=True)), schema=schema, orient="col")
        frames.append(frame.with_columns(pl.Series(POSITION, positions, dtype=pl.Int64)))
    return pl.concat(frames)
