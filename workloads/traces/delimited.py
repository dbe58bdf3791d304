"""CSV and its relatives."""

import csv
from _csv import Reader
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import polars as pl

from workloads.limits import MAX_COLUMNS
from workloads.traces.formats import fold
from workloads.traces.problems import TraceError, excerpt
from workloads.traces.tables import POSITION, File, NumberedRows, Schema, Table, collect, gather, has_content, locate

_SEPARATORS = ",\t;| "
_MAX_CELL_CHARS = 2**31 - 1
_MAIN_COLUMNS = 3

KnownColumns = Callable[[list[str]], int]
"""How many of a line's cells name a column that is looked for."""


class Delimited(Table):
    """A row's position counts records from the header's 0."""

    def __init__(self, file: File, known_columns: KnownColumns) -> None:
        csv.field_size_limit(_MAX_CELL_CHARS)  # A log's prompt or hash_ids can pass the default.
        self._file, head = file, file.head()
        self._lines_above, self._separator, self.names = _find_header(head, known_columns)
        self.names = self.names or [""]
        if len(self.names) > MAX_COLUMNS:
            raise TraceError(f"it has more than {MAX_COLUMNS:,} columns, the limit; keep those that are needed")
        self.suggests_decimal_comma = self._separator == ";"
        self.margin = self.names[0] if list(map(fold, self.names)).count(fold(self.names[0])) == 1 else None
        self._suits_polars = self._separator != " " and not any(line.endswith("\r") for line in head)

    def first_cell(self, name: str) -> object:
        _, cells = next(self._rows([name]), (0, []))
        return cells[0] if cells else None

    def read_typed(self, schema: Schema) -> pl.DataFrame | None:
        if not self._suits_polars:
            return None
        types: list[pl.DataType] = [pl.String()] * len(self.names)
        for name, index in locate(self.names, schema).items():
            types[index] = pl.String() if schema[name].is_nested() else schema[name]
        # The filter reads every column. Polars notices a stray quote or a surplus cell only then.
        filled = _keeping(self._scan(self._lines_above + 1, types), pl.any_horizontal(pl.all().is_not_null()))
        return collect(filled.select(self._wanted(schema)))

    def read_text(self, names: Sequence[str]) -> pl.DataFrame:
        if self._suits_polars:
            with suppress(pl.exceptions.PolarsError):
                if (frame := self._split(names)) is not None:
                    return frame
        present = list(locate(self.names, names))
        return gather(self._rows(present), present)

    def place(self, position: int) -> str:
        records = self._records()
        deque(islice(records, position), maxlen=0)
        return f"line {self._lines_above + records.line_num + 1}"

    def _scan(self, skipped_lines: int, types: Sequence[pl.DataType]) -> pl.LazyFrame:
        return pl.scan_csv(
            self._file.path,
            has_header=False,
            skip_lines=skipped_lines,
            separator=self._separator,
            schema={str(index): dtype for index, dtype in enumerate(types)},
            missing_columns="insert",
            glob=False,
        )

    def _wanted(self, names: Iterable[str]) -> list[pl.Expr]:
        return [pl.col(str(index)).alias(name) for name, index in locate(self.names, names).items()]

    def _split(self, names: Sequence[str]) -> pl.DataFrame | None:
        """As `_rows`, or None where polars would cut the cells otherwise or a row might be a comment."""
        raw = [pl.col(str(index)) for index in range(len(self.names))]
        first, *rest = (cell.str.strip_chars().fill_null("") for cell in raw)
        is_blank = pl.all_horizontal(cell == "" for cell in rest) & first.str.contains(r"^(#|//|```|$)")
        is_header = pl.all_horizontal(cell == name.strip() for cell, name in zip(rest, self.names[1:], strict=True))
        spaced_quote = pl.any_horizontal(cell.str.contains('^ +"') for cell in raw)
        doubtful = (spaced_quote | first.str.contains(r"^(#|//)")).alias("needs a closer look")
        scan = self._scan(self._lines_above, [pl.String()] * len(raw)).with_row_index(POSITION)
        frame = collect(_keeping(scan, ~is_blank & ~is_header).select(*self._wanted(names), POSITION, doubtful))
        return None if frame.drop_in_place(frame.columns[-1]).any() else frame

    def _records(self) -> Reader:
        lines = islice(self._file.lines(), self._lines_above, None)
        return csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)

    def _rows(self, names: Sequence[str]) -> NumberedRows:
        indices = locate(self.names, names).values()
        return ((position, [cells[index] for index in indices]) for position, _, cells in self.whole_rows())

    def whole_rows(self) -> Iterator[tuple[int, int, list[str]]]:
        """Each row's position, its last line, and at least a cell for each name."""
        width, position, records = len(self.names), -1, self._records()
        try:
            for position, cells in enumerate(records):
                if self._is_filler(cells):
                    continue
                if len(cells) > width and "".join(cells[width:]).strip():
                    raise TraceError(
                        f"{excerpt(self._separator.join(cells))} has {len(cells)} cells and the header has {width}; "
                        f"put quotes around a value that holds {self._separator!r}",
                        self.place(position),
                    )
                yield position, self._lines_above + records.line_num, cells + [""] * (width - len(cells))
        except csv.Error as error:
            message = f"a quoted cell is malformed ({error}); close or double its quotes"
            raise TraceError(message, self.place(position + 1)) from None

    def _is_filler(self, cells: list[str]) -> bool:
        """An empty row, a comment, or the header, which recurs where files were joined."""
        if not "".join(cells[1:]).strip():
            return not cells or not has_content(cells[0])
        if cells[0].lstrip().startswith(("#", "//")):
            # A request's first cell may start so too, as in #general or #N/A, but its time and lengths follow.
            numbers = sum(cell.lstrip()[:1].isdigit() for cell in cells[1:])
            if numbers < (2 if cells[0].lstrip().startswith(("# ", "// ")) else 1):
                return True
        return cells[1:] == self.names[1:]


def _keeping(scan: pl.LazyFrame, rows: pl.Expr) -> pl.LazyFrame:
    """A plain filter is pushed into the scan, where it takes memory by the square of the columns that it reads."""
    return scan.with_columns(kept=rows).filter("kept")


def _find_header(head: list[str], known_columns: KnownColumns) -> tuple[int, str, list[str]]:
    """The index, separator and cells of the line that names the most known columns."""
    best, best_score = (0, ",", [""]), (-1, False, False)
    for index, line in enumerate(head):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            known = min(known_columns(cells), _MAIN_COLUMNS)
            score = (known, known == _MAIN_COLUMNS and has_content(line), separator != " " and len(cells) > 1)
            if score > best_score:
                best, best_score = (index, separator, cells), score
        # A comment that names the columns is the header only if the rows follow it directly.
        if best_score[0] == _MAIN_COLUMNS and has_content(line):
            break
    return best
