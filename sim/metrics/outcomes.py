"""What became of each request, as its client saw it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sim.metrics.arrays import Flags, Floats, Ints
from sim.metrics.gaps import Gaps
from sim.metrics.records import Records
from sim.metrics.roster import Roster
from sim.metrics.timeline import Timeline
from sim.scenario.sections import SLO
from workloads import Requests

PS_PER_MS = 1e9


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Columns in order of arrival. Latencies are NaN where a request has none, and the clock starts at the first."""

    requests: Requests
    arrival_ps: Floats
    queue_ps: Floats
    ttft_ps: Floats
    e2el_ps: Floats
    """To its completion or its failure."""
    generated: Ints
    cached: Ints
    preemptions: Ints
    replica: Ints
    prefill_replica: Ints
    cause: np.typing.NDArray[np.int8]
    """The code of each one's Cause."""
    retries: np.typing.NDArray[np.int8]
    cpu_cached: np.typing.NDArray[np.int32]
    """The part of `cached` that came from CPU memory."""
    setbacks: np.typing.NDArray[np.void]
    """A row for every attempt that failed."""
    replica_names: list[str]
    gaps: Gaps
    """Those within the measurement window, pooled over requests."""
    window_ps: tuple[float, float]
    timelines: list[Timeline]
    """One for each pool."""
    rosters: list[Roster]

    @classmethod
    def take(cls, records: Records, requests: Requests) -> Self:
        for log in records.run_logs:
            log.fold()
        columns: dict[str, Any] = records.take_endings()
        return cls(
            requests if np.array_equal(columns["row"], np.arange(len(requests))) else requests.take(columns["row"]),
            columns["arrival"],
            columns["scheduled"] + records.round_trip_ps / 2,
            columns["first_token"] + records.round_trip_ps,
            columns["finish"] + records.round_trip_ps,
            **{
                name: columns[name]
                for name in ("generated", "cached", "preemptions", "replica", "prefill_replica", "cause")
            },
            retries=records.retries[columns["row"]],
            cpu_cached=records.cpu_hits[columns["row"]],
            setbacks=records.setbacks(),
            replica_names=records.replica_names,
            gaps=Gaps(records.gaps),
            window_ps=(float(records.window_ps[0]), float(records.window_ps[1])),
            timelines=[log.timeline for log in records.run_logs],
            rosters=[log.roster for log in records.run_logs],
        )

    @property
    def completed(self) -> Flags:
        return np.asarray(self.cause == 0)

    @property
    def measured(self) -> Flags:
        """The requests that arrived within the measurement window."""
        return (self.arrival_ps >= self.window_ps[0]) & (self.arrival_ps < self.window_ps[1])

    @property
    def by_the_clock(self) -> Flags:
        """The requests that came at times of their own, and not after an answer."""
        arrival_s = self.requests.arrival_s
        return np.zeros(len(self.requests), bool) if arrival_s is None else ~np.isnan(arrival_s)

    @property
    def clock_span_ps(self) -> float:
        return float(self.arrival_ps.max(initial=0, where=self.by_the_clock))

    def latency_ms(self, name: str) -> Floats:
        """`ttft`, `tpot`, `e2el` or `queue`."""
        if name == "tpot":
            gaps = np.where(self.completed & (self.generated > 1), self.generated - 1, np.nan)
            return np.asarray((self.e2el_ps - self.ttft_ps) / gaps / PS_PER_MS)
        return np.asarray(np.where(self.completed, getattr(self, f"{name}_ps") / PS_PER_MS, np.nan))

    def has_slo(self, slo: SLO) -> bool:
        return bool(slo.ttft_ms or slo.tpot_ms or slo.e2e_ms or slo.limits or self.requests.targets)

    def has_target(self, slo: SLO) -> Flags:
        own = [~np.isnan(column) for column in self.requests.targets.values()]
        for_all = np.full(len(self.requests), bool(slo.ttft_ms or slo.tpot_ms or slo.e2e_ms))
        return np.asarray(np.any([for_all, *own], axis=0))

    def judged(self, slo: SLO) -> Flags:
        """The measured requests that attainment is a share of: where only some have a target, those alone."""
        has_target = self.has_target(slo)
        return self.measured & has_target if has_target.any() else self.measured

    def met(self, slo: SLO) -> Flags:
        """A request's own targets come before the scenario's."""
        met = self.completed
        for latency, key in (("ttft", "ttft_ms"), ("tpot", "tpot_ms"), ("e2el", "e2e_ms")):
            own = self.requests.targets.get(key, np.array(np.nan))
            met &= ~(self.latency_ms(latency) > np.where(np.isnan(own), getattr(slo, key) or np.inf, own))
        return met
