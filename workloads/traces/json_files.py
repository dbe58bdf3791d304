"""JSON Lines, a JSON array of requests, and the results of vLLM's and SGLang's benchmarks."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any

import polars as pl

from workloads.traces.formats import fold
from workloads.traces.problems import TraceError, excerpt
from workloads.traces.tables import HEAD_LINES, POSITION, File, Schema, Table, collect, gather, has_content

Record = dict[str, Any]
KeyPath = tuple[str, ...]

_BENCHMARK_ARRAYS = ("start_times", "input_lens", "output_lens")
_BETWEEN_OBJECTS = re.compile(r"(?:\s+|(?:#|//|```).*)*")


def is_json(head: Iterable[str]) -> bool:
    return bool(re.match(r"\{|\[\s*[\]{]", "".join(line.strip() for line in head if has_content(line))))


def open_json(file: File, benchmark_run: int | None) -> Table:
    first = _parsed(next(filter(has_content, file.lines())))
    if isinstance(first, dict) and not _is_benchmark(first):
        return _JsonLines(file)
    records = [record for _, record in json_objects(file)]
    if records and _is_benchmark(records[0]):
        return _Benchmark(records, benchmark_run)
    if not records or (len(records) == 1 and any(map(_lists_objects, records[0].values()))):
        raise TraceError("this JSON is not a list of requests; save only the list, with an object for each request")
    return _Records(records)


def json_objects(file: File) -> Iterator[tuple[str, Record]]:
    """Each with its place: one object, an array of them, or several in a row, as appending to a file leaves them."""
    text, decoder, line, last = "".join(file.lines()), json.JSONDecoder(), 1, 0
    start = _skip(text, 0)
    while start < len(text):
        line += text.count("\n", last, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            place, cause = f"line {getattr(error, 'lineno', line)}", getattr(error, "msg", "too large or too deep")
            raise TraceError(f"not valid JSON ({cause}); check that the file is whole", place) from None
        for number, item in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"item {number}" if isinstance(value, list) else f"line {line}"
            if not isinstance(item, dict):
                raise TraceError(f"{excerpt(str(item))} is not a JSON object; remove it", place)
            yield place, item
        last, start = start, _skip(text, end)


def _skip(text: str, start: int) -> int:
    gap = _BETWEEN_OBJECTS.match(text, start)
    return gap.end() if gap else start


def _lists_objects(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return None


def _is_benchmark(record: Record) -> bool:
    return isinstance(record.get("input_lens"), list) or {"completed", "total_input_tokens"} <= record.keys()


class _Records(Table):
    """Objects in memory. A nested key's name is its path, with dots between."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._in_memory = records
        self._head = [dict(_leaves(record)) for record in records[:HEAD_LINES]]
        self._paths = list(dict.fromkeys(path for leaves in self._head for path in leaves))
        self.names = [".".join(path) for path in self._paths]

    def records(self) -> Iterable[Record]:
        return self._in_memory

    def first_cell(self, name: str) -> object:
        paths = self._paths_to(name)
        cells = (leaves.get(path) for leaves in self._head for path in paths)
        return next((cell for cell in cells if cell is not None), None)

    def read_text(self, names: Sequence[str]) -> pl.DataFrame:
        keys, found = [fold(name) for name in names], set[str]()

        def cells(record: Record) -> list[str | None]:
            folded = {fold("".join(path)): value for path, value in _leaves(record)}
            found.update(folded.keys() & keys)
            return [_as_text(folded.get(key)) for key in keys]

        frame = gather(enumerate(map(cells, self.records())), names)
        return frame.drop(name for name in names if fold(name) not in found)

    def place(self, position: int) -> str:
        return f"request {position + 1}"

    def _paths_to(self, name: str) -> list[KeyPath]:
        return [path for path in self._paths if fold("".join(path)) == fold(name)]


class _Benchmark(_Records):
    def __init__(self, runs: Sequence[Record], chosen: int | None) -> None:
        if (chosen is None and len(runs) > 1) or (chosen or 1) > len(runs):
            raise TraceError(f"it holds {len(runs)} benchmark runs; set workload.benchmark_run, from 1 to {len(runs)}")
        run = runs[(chosen or 1) - 1]
        arrays = {name: run[name] for name in _BENCHMARK_ARRAYS if isinstance(run.get(name), list)}
        if "input_lens" not in arrays:
            raise TraceError(
                "this benchmark result has totals but no requests; "
                "rerun vllm bench serve with --save-detailed, or SGLang's with --output-details"
            )
        if len(set(map(len, arrays.values()))) > 1:
            raise TraceError(f"{', '.join(arrays)} differ in length; each needs a value for every request")
        super().__init__([dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)])
        rate, users = _positive(run.get("request_rate")), _positive(run.get("max_concurrency"))
        if rate:
            self.own_pace = {"rate": rate, "burstiness": _positive(run.get("burstiness"))}
        else:
            self.own_pace = {"concurrency": math.ceil(users)} if users else {"arrivals": "all_at_once"}


def _positive(value: object) -> float | None:
    """None for "inf" and null, which are how a benchmark says that there was no limit."""
    with suppress(ValueError):
        if 0 < (number := float(str(value))) < math.inf:
            return number
    return None


class _JsonLines(_Records):
    """A row's position counts the lines that have content."""

    def __init__(self, file: File) -> None:
        self._file = file
        super().__init__(list(islice(self.records(), HEAD_LINES)))

    def records(self) -> Iterator[Record]:
        for number, line in self._lines():
            if not isinstance(record := _parsed(line), dict):
                message = f"{excerpt(line.strip())} is not a JSON object; write one whole object a line"
                raise TraceError(message, f"line {number}")
            yield record

    def read_typed(self, schema: Schema) -> pl.DataFrame | None:
        """Polars matches keys exactly, so this gives up on a key that is spelled in two ways."""
        found = {name: self._paths_to(name) for name in schema}
        if any(len(paths) > 1 for paths in found.values()):
            return None
        paths = {name: paths[0] for name, paths in found.items() if paths}
        if self._spellings([name for name in schema if "." in name and name not in paths]):
            return None  # A nested key that first appears late.
        columns = [reduce(_field, path[1:], pl.col(path[0])).alias(name) for name, path in paths.items()]
        # Polars expands wildcards in a path, and JSON has no switch for that.
        with self._file.path.open("rb") as source:
            nested = _nested({path: schema[name] for name, path in paths.items()})
            frame = collect(pl.scan_ndjson(source, schema=nested).select(columns))
        incomplete = [name for name in schema if name not in paths or frame[name].has_nulls()]
        late = self._spellings(incomplete) - {key for path in self._paths for key in path}
        if not late:
            return frame
        if any("." in name for name in incomplete):
            return None
        self._paths += [(key,) for key in late]
        return self.read_typed(schema)

    def read_text(self, names: Sequence[str]) -> pl.DataFrame:
        with suppress(pl.exceptions.PolarsError):
            if (frame := self.read_typed(dict.fromkeys(names, pl.String()))) is not None:
                return frame.with_row_index(POSITION)
        return super().read_text(names)

    def place(self, position: int) -> str:
        return f"line {next(islice(self._lines(), position, None))[0]}"

    def _lines(self) -> Iterator[tuple[int, str]]:
        return ((number, line) for number, line in enumerate(self._file.lines(), start=1) if has_content(line))

    def _spellings(self, names: Sequence[str]) -> set[str]:
        """Every key in the file that could be the last part of one of `names`."""
        if not names:
            return set()
        words = ("[ _-]*".join(map(re.escape, fold(name.rpartition(".")[2]))) for name in names)
        key = rf'(?i)" *(?:{"|".join(words)}) *"\s*:'
        lines = pl.scan_lines(self._file.path, glob=False).filter(pl.first().str.contains(key))
        matches = lines.select(pl.first().str.extract_all(key).explode(empty_as_null=False)).unique()
        return {match.split('"')[1] for match in matches.collect(engine="streaming").to_series()}


def _field(column: pl.Expr, key: str) -> pl.Expr:
    return column.struct.field(key)


def _nested(types: Mapping[KeyPath, pl.DataType]) -> dict[str, pl.DataType]:
    return {
        key: types.get((key,)) or pl.Struct(_nested({p[1:]: dtype for p, dtype in types.items() if p[0] == key}))
        for key in dict.fromkeys(path[0] for path in types)
    }


def _leaves(record: Record, above: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


def _as_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
