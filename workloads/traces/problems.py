"""What can be wrong with a trace, said so that the reader can add the file and the line."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from workloads.errors import WorkloadError


class TraceError(Exception):
    """A fault of the whole file, or of one known place in it, such as `line 7`."""

    def __init__(self, message: str, place: str | None = None) -> None:
        super().__init__(message)
        self.place = place


class CellError(Exception):
    """A fault in one row of a column. `row` counts the table's rows from 0."""

    def __init__(self, message: str, row: int, column: str) -> None:
        super().__init__(message)
        self.row, self.column = row, column


@contextmanager
def naming_faults(path: Path) -> Iterator[None]:
    """Turns whatever reading a file can raise into a WorkloadError that names it."""
    try:
        yield
    except TraceError as error:
        raise WorkloadError(f"{path}, {error.place}: {error}" if error.place else f"{path}: {error}") from None
    except FileNotFoundError:
        raise WorkloadError(f"{path}: no such file; check the path") from None
    except UnicodeError:
        raise WorkloadError(f"{path}: not UTF-8 text; save it as CSV UTF-8 or as JSON") from None
    except RecursionError:
        raise WorkloadError(
            f"{path}: its values are nested too deeply; keep only the columns that are needed"
        ) from None
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise WorkloadError(f"{path}: cannot be read ({cause}); check that it is a whole file") from None


def excerpt(text: str, width: int = 60) -> str:
    """Quote text from a file, briefly and without control characters."""
    return repr(text if len(text) <= width else text[:width] + "...")


def refuse(cells: pl.Series, where: pl.Series, advice: str) -> None:
    """Raise CellError for the first of `cells` at which `where` is true, if there is one."""
    if where.any():
        row = where.arg_true()[0]
        cell = cells.slice(row, 1).to_list()[0]
        shown = "empty" if cell is None else excerpt(str(cell))
        raise CellError(f"{cells.name} is {shown}; {advice}", row, cells.name)
