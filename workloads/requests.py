"""The requests of a run, as columns."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl
lazy from polars import Series

from workloads.prefixes import Prefixes

TARGETS = ("ttft_ms", "tpot_ms", "e2e_ms")


@dataclass(frozen=True, eq=False)
class Labels:
    """A name for each request, held as an index into `names`; -1 where a request has none."""

    codes: NDArray[np.int32]
    names: list[str]

    def slice(self, start: int, stop: int) -> list[str | None]:
        names = self.names
        return [names[code] if code >= 0 else None for code in self.codes[start:stop].tolist()]

    def column(self) -> Series:
        return pl.Series([None, *self.names], dtype=pl.String).gather(self.codes + 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Requests:
    """At least one request. Each is sent in one way: by the clock, by a closed loop, or after the turn before it."""

    arrival_s: NDArray[np.float64] | None = None
    """NaN for a row that the clock does not send. The others are in time order."""
    users: tuple[int, ...] = ()
    """How many users each closed loop has. A user is free when the last turn of its conversation is answered."""
    loop: NDArray[np.int32] | None = None
    """The closed loop that takes the row, in row order, when one of its users is free; or -1."""
    next_turn: NDArray[np.int64] | None = None
    """The row that waits for this one's answer, or -1."""
    think_s: NDArray[np.float64] | None = None
    """How long after the answer that it waits for a row is sent."""
    stop_s: float | None = None
    """Nothing is sent from this many seconds after the start on, and unsent rows are not part of the run."""
    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    priority: NDArray[np.int64] | None = None
    tenant: Labels | None = None
    session: Labels | None = None
    targets: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """Rows' own values for any of TARGETS; NaN where the scenario's applies."""
    cached_tokens: NDArray[np.int64] | None = None
    """How much of each prompt a log says was cached."""
    prefixes: Prefixes | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    """Rows of the trace that became no request: the reason, in words, and how many."""
    notes: list[str] = field(default_factory=list)
    """Short lines for the run's summary."""

    def __len__(self) -> int:
        return len(self.input_tokens)

    def noted(self, note: str) -> Requests:
        return replace(self, notes=[*self.notes, note]) if note else self

    def take(self, rows: NDArray[np.integer[Any]]) -> Requests:
        """These rows in this order, without `prefixes` and `next_turn`."""
        columns: dict[str, Any] = {
            name: Labels(column.codes[rows], column.names) if isinstance(column, Labels) else column[rows]
            for name, column in vars(self).items()
            if isinstance(column, np.ndarray | Labels)
        }
        columns["targets"] = {name: column[rows] for name, column in self.targets.items()}
        columns["prefixes"] = columns["next_turn"] = None
        return replace(self, **columns)

    def select(self, rows: NDArray[np.intp]) -> Requests:
        """As `take`, keeping everything. A turn that is left out ends its conversation."""
        next_turn = None
        if self.next_turn is not None:
            moved_to = np.full(len(self) + 1, -1)  # The spare cell maps -1 to itself.
            moved_to[rows] = np.arange(len(rows))
            next_turn = moved_to[self.next_turn[rows]]
        return replace(self.take(rows), next_turn=next_turn, prefixes=self.prefixes and self.prefixes.take(rows))

    def earliest_s(self) -> NDArray[np.float64]:
        """When each row would be sent if answers took no time; NaN in a closed loop."""
        if self.arrival_s is None:
            return np.full(len(self), np.nan)
        if self.next_turn is None or self.think_s is None:
            return self.arrival_s
        answered = np.flatnonzero(self.next_turn >= 0)
        earlier = np.arange(len(self))
        earlier[self.next_turn[answered]] = answered
        waited_s = np.where(earlier == np.arange(len(self)), 0.0, self.think_s)
        while not np.array_equal(further := earlier[earlier], earlier):  # Each pass doubles the turns covered.
            waited_s, earlier = waited_s + waited_s[earlier], further
        earliest_s: NDArray[np.float64] = self.arrival_s[earlier] + waited_s
        return earliest_s

    def same_as(self, other: Requests) -> bool:
        return _same(self, other)


def _same(one: object, other: object) -> bool:
    if isinstance(one, Requests | Labels | Prefixes) and type(one) is type(other):
        return _same(vars(one), vars(other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return type(one) is type(other) and np.array_equal(np.asarray(one), np.asarray(other), equal_nan=True)
    return one == other
