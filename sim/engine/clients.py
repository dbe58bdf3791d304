"""Where requests come from: the clock, or the answer to an earlier request.

A request is sent on `delay_ps` after it arrives. The next one's event is set first, so that a replica can see whether
more will come at the same instant.
"""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import chain, count, repeat
from operator import mul

import numpy as np
from simpy import Environment, Event

from schedulers import NEVER, PS_PER_S, Request, Sequence, Targets
from sim.engine.alarm import ARRIVALS, Alarm, to_ps
from sim.metrics.arrays import Ints
from sim.scenario.errors import ScenarioError
from workloads import Requests
from workloads.limits import MAX_REQUESTS

# Requests become Python objects this many at a time, so that memory follows those in flight.
SLICE = 512
FAIR_SAMPLE = 50_000  # Requests from which to tell that a closed loop would pass the limit.

Send = Callable[[Sequence, int], None]


class OutOfRequestsError(Exception):
    """A closed loop that runs for a set time needs more rows than were made."""


class Rows:
    def __init__(self, requests: Requests, targets: Targets, max_model_len: int) -> None:
        self.requests = requests
        self.ids = count()  # In order of arrival, which need not be that of the rows.
        self._targets = targets
        self._max_model_len = max_model_len
        self._unsent: dict[int, Request] = {}

    def take(self, row: int) -> Request:
        if row not in self._unsent:
            self._unsent.update((request[0], request) for request in self._slice(row - row % SLICE))
        return self._unsent.pop(row)

    def take_all(self, rows: Ints) -> Iterator[Request]:
        if len(rows) == len(self.requests):
            return chain.from_iterable(map(self._slice, range(0, len(rows), SLICE)))
        return map(self.take, _one_by_one(rows))

    def _slice(self, start: int) -> Iterator[Request]:
        requests, stop = self.requests, start + SLICE
        prompts = requests.input_tokens[start:stop]
        targets = [
            [default if own != own else own for own in requests.targets[name][start:stop].tolist()]
            if name in requests.targets
            else repeat(default)
            for name, default in self._targets._asdict().items()
        ]
        return zip(
            range(start, stop),
            prompts.tolist(),
            np.minimum(requests.output_tokens[start:stop], self._max_model_len - prompts).tolist(),
            map(Targets, *targets, strict=False) if requests.targets else repeat(self._targets),
            repeat(0) if requests.priority is None else requests.priority[start:stop].tolist(),
            requests.tenant.slice(start, stop) if requests.tenant else repeat(None),
            requests.session.slice(start, stop) if requests.session else repeat(None),
            requests.prefixes.slice(start, stop) if requests.prefixes else repeat(None),
            repeat(0) if requests.cached_tokens is None else requests.cached_tokens[start:stop].tolist(),
            strict=False,
        )


class Clock:
    """Sends the requests that have times of their own."""

    def __init__(self, env: Environment, rows: Rows, send: Send, delay_ps: int) -> None:
        arrival_s = rows.requests.arrival_s
        assert arrival_s is not None
        arrival_s = arrival_s - start_s(rows.requests)
        timed = np.flatnonzero(arrival_s < (rows.requests.stop_s or np.inf))
        # Whole nanoseconds, so that times written as decimals tie with step boundaries as they should.
        arrival_ns = np.rint(arrival_s[timed] * 1e9).astype(np.int64)
        self._sequences = map(
            Sequence, map(mul, _one_by_one(arrival_ns), repeat(1000)), rows.take_all(timed), strict=False
        )
        self._ids = rows.ids
        self._send = send
        self._delay_ps = delay_ps
        self._alarm = Alarm(env, ARRIVALS, self._arrive)
        self.pending = len(timed) > 0
        if first := next(self._sequences, None):
            self._next = first
            self._alarm.set(0, first.arrival_ps + delay_ps)

    def _arrive(self, _: Event | None) -> None:
        seq, now_ps, send = self._next, self._alarm.at_ps, self._send
        if (following := next(self._sequences, None)) is not None:
            self._next = following
            self._alarm.set(now_ps, following.arrival_ps + self._delay_ps)
        else:
            self.pending = False
        seq.id = next(self._ids)
        send(seq, now_ps)


class Users:
    """Sends the requests that wait for an answer: a conversation's next turn, or a closed loop's next row."""

    def __init__(self, env: Environment, rows: Rows, send: Send, delay_ps: int) -> None:
        self._rows = rows
        self._requests = requests = rows.requests
        self._send = send
        self._delay_ps = delay_ps
        self._stop_ps = round(requests.stop_s * PS_PER_S) if requests.stop_s else NEVER
        self._alarm = Alarm(env, ARRIVALS + 1, self._arrive)
        self._due: list[tuple[int, int]] = []  # A heap of arrival times and rows.
        self._loop_of: dict[int, int] = {}  # For the rows that a closed loop's users are busy with.
        self._loops = list(map(_one_by_one, _rows_of_each_loop(requests)))
        for loop, users in enumerate(requests.users):
            for _ in range(min(users, len(requests))):
                self._begin(loop, 0, 0)

    @property
    def pending(self) -> bool:
        return bool(self._due)

    def answered(self, seq: Sequence, now_ps: int, heard_ps: int) -> None:
        """Told that a request has ended, and when its user will hear of it."""
        loop, next_turn, think_s = self._loop_of.pop(seq.row, -1), self._requests.next_turn, self._requests.think_s
        if next_turn is not None and (row := next_turn.item(seq.row)) >= 0:
            self._expect(row, loop, now_ps, heard_ps + (0 if think_s is None else to_ps(think_s.item(row))))
        elif loop >= 0:
            self._begin(loop, now_ps, heard_ps)

    def _begin(self, loop: int, now_ps: int, arrival_ps: int) -> None:
        if (row := next(self._loops[loop], None)) is not None:
            self._expect(row, loop, now_ps, arrival_ps)
        elif arrival_ps < self._stop_ps < NEVER:
            rows = len(self._requests)
            if arrival_ps and rows > FAIR_SAMPLE and rows * self._stop_ps > 4 * MAX_REQUESTS * arrival_ps:
                raise ScenarioError(f"workload: that takes more than {MAX_REQUESTS:,} requests; lower duration_s")
            raise OutOfRequestsError

    def _expect(self, row: int, loop: int, now_ps: int, arrival_ps: int) -> None:
        if arrival_ps < self._stop_ps:
            self._loop_of[row] = loop
            if not self._due or arrival_ps < self._due[0][0]:
                self._alarm.set(now_ps, arrival_ps + self._delay_ps)
            heappush(self._due, (arrival_ps, row))

    def _arrive(self, _: Event | None) -> None:
        now_ps, (arrival_ps, row) = self._alarm.at_ps, heappop(self._due)
        if self._due:
            self._alarm.set(now_ps, self._due[0][0] + self._delay_ps)
        seq = Sequence(arrival_ps, self._rows.take(row))
        seq.id = next(self._rows.ids)
        self._send(seq, now_ps)


def start_s(requests: Requests) -> float:
    """The time on the workload's own clock at which the run starts: its first arrival."""
    return 0.0 if requests.users or requests.arrival_s is None else float(np.nanmin(requests.arrival_s))


def _rows_of_each_loop(requests: Requests) -> list[Ints]:
    if requests.loop is None:
        return []
    rows = requests.loop.argsort(kind="stable")
    return np.split(rows, requests.loop[rows].searchsorted(np.arange(len(requests.users))))[1:]


def _one_by_one(values: Ints) -> Iterator[int]:
    return chain.from_iterable(values[start : start + SLICE].tolist() for start in range(0, len(values), SLICE))
