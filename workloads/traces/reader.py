"""Opens a trace file, and reads it in the quickest way that works."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from workloads.load import Load
from workloads.traces.delimited import Delimited
from workloads.traces.formats import TraceFormat, known_columns, mapped_formats, recognise
from workloads.traces.json_files import is_json, open_json
from workloads.traces.problems import CellError, TraceError, naming_faults
from workloads.traces.recording import Reading, Recording
from workloads.traces.tables import POSITION, File, Parquet, Table, has_content


def read_trace(path: Path, load: Load) -> Recording:
    """The requests that `load` selects from the file, in arrival order and at their recorded times."""
    with naming_faults(path):
        return _read(path, load)


def _read(path: Path, load: Load) -> Recording:
    formats = mapped_formats(load.mapped_columns())
    table = _open_table(path, formats, load.benchmark_run)
    if load.benchmark_run is not None and table.own_pace is None:
        raise TraceError("this is not a benchmark's result; remove workload.benchmark_run")
    reading = Reading(table, recognise(table.names, formats), load)
    schema = reading.clean_schema()
    # Whatever goes wrong here, the reading as text either forgives it or finds its line.
    with suppress(pl.exceptions.PolarsError, CellError):
        if (frame := table.read_typed(schema)) is not None:
            return reading.convert(frame)
    try:
        return reading.convert(table.read_text(list(schema)))
    except CellError as error:
        raise TraceError(
            f"{error}{reading.how_to_ignore(error.column)}", table.place(reading.frame[POSITION][error.row])
        ) from None


def _open_table(path: Path, formats: Sequence[TraceFormat], benchmark_run: int | None) -> Table:
    """Tell the container from the file's content, whatever its name."""
    file = File.at(path)
    with file.open_bytes() as content:
        if content.read(4) == b"PAR1":
            return Parquet(b"PAR1" + content.read() if file.gzipped else path)
    if not any(map(has_content, head := file.head())):
        raise TraceError("the file is empty; a trace has a header and a row for each request")
    if is_json(head):
        return open_json(file, benchmark_run)
    return Delimited(file, lambda names: known_columns(names, formats))
