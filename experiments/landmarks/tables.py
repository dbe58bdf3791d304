"""What an experiment finds: tables of our figures, some with the published one beside them."""

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from matplotlib.figure import Figure

from experiments.landmarks.lab import Lab

TOLERANCE = 0.35


class Beside(NamedTuple):
    ours: float
    published: float | None = None
    unit: str = ""

    @property
    def is_far(self) -> bool:
        return self.published is not None and abs(self.ours / self.published - 1) > TOLERANCE

    def __str__(self) -> str:
        ours = number(self.ours) + self.unit
        ours = f"**{ours}**" if self.is_far else ours
        return ours if self.published is None else f"{ours} ({number(self.published)}{self.unit})"


Cell = Beside | float | str | None


class Table(NamedTuple):
    title: str
    """The heading of the column that names the rows."""
    rows: Mapping[str, Mapping[str, Cell]]

    @classmethod
    def stacked(cls, tables: Iterable[Table]) -> Table:
        parts = list(tables)
        return cls(parts[0].title, {name: row for part in parts for name, row in part.rows.items()})

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))

    def ours(self, row: str, column: str) -> float:
        cell = self.rows[row][column]
        assert isinstance(cell, Beside | float | int)
        return cell.ours if isinstance(cell, Beside) else cell

    def published(self, row: str, column: str) -> float | None:
        cell = self.rows[row].get(column)
        return cell.published if isinstance(cell, Beside) else None

    def across(self, row: str) -> list[float]:
        return [self.ours(row, column) for column in self.rows[row]]

    def down(self, column: str) -> list[float]:
        return [self.ours(row, column) for row in self.rows]

    def curve(self, row: str) -> tuple[list[float], list[float]]:
        """Where the columns are named by numbers."""
        return [float(column) for column in self.rows[row]], self.across(row)

    def crossing(self, row: str, level: float) -> float:
        """Where that curve first passes from one side of `level` to the other, by linear interpolation."""
        for (x0, y0), (x1, y1) in pairwise(zip(*self.curve(row), strict=True)):
            if (y0 < level) != (y1 < level):
                return x0 + (x1 - x0) * (level - y0) / (y1 - y0)
        raise ValueError(f"the curve of {row} does not reach {level:g}")

    def markdown(self) -> str:
        columns = self.columns
        lines = [[self.title, *columns]]
        lines += [[name, *(_text(row.get(column)) for column in columns)] for name, row in self.rows.items()]
        heading, *body = (f"| {' | '.join(line)} |" for line in lines)
        return "\n".join([heading, "|---|" + "--:|" * len(columns), *body])


class Experiment(NamedTuple):
    runs: Mapping[str, Callable[[Lab], Table]]
    """The tables that take simulations, by name. Each may run in a process of its own."""
    figures: tuple[Callable[[Mapping[str, Table]], Figure], ...]
    derived: tuple[Callable[[Mapping[str, Table]], Table], ...] = ()


def by_name(*runs: Callable[[Lab], Table]) -> dict[str, Callable[[Lab], Table]]:
    return {run.__name__: run for run in runs}


def times(ours: float, published: float | None = None) -> Beside:
    return Beside(ours, published, "x")


def percent(share: float, published_percent: float | None = None) -> Beside:
    return Beside(100 * share, published_percent, "%")


def number(value: float) -> str:
    """Three significant figures, or the whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _text(cell: Cell) -> str:
    return number(cell) if isinstance(cell, float | int) else str(cell or "")
