"""What a workload is like, before any cluster serves it."""

from dataclasses import dataclass
from os import PathLike

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from sim.metrics.arrays import Floats, Ints
from sim.reports.displayed import Displayed
from sim.run import scenario_requests
from sim.scenario.errors import ScenarioError
from sim.scenario.files import load_scenario
from sim.scenario.model import Scenario
from workloads import Requests, best_cached_tokens

_ANY_DEPLOYMENT = {"model": "llama-3.1-8b", "pools": {"main": {"gpu": "h100-sxm"}}}
_MOST_WINDOWS = 120
_FEWEST_REQUESTS_A_WINDOW = 20
_ROUND_WINDOWS_S = (0.001, 0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600)
_DAY_S = 86_400


@dataclass(frozen=True)
class Workload(Displayed):
    """The requests of a scenario, apart from its cluster."""

    description: str
    requests: Requests
    block_size: int

    @classmethod
    def of(cls, scenario: Scenario) -> Workload:
        block_size = min(pool.kv_cache.block_size for pool in scenario.pools.values())
        return cls(scenario.workload.describe(), scenario_requests(scenario), block_size)

    def arrival_s(self) -> Floats:
        """The known times, in order and from 0."""
        earliest_s = self.requests.earliest_s()
        known_s = np.sort(earliest_s[~np.isnan(earliest_s)])
        return known_s - known_s[:1]


class _Figures(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class LengthProfile(_Figures):
    total: int
    mean: float
    median: float
    p90: float
    p99: float
    max: int


class ArrivalProfile(_Figures):
    span_s: float = Field(description="From the first arrival to the last.")
    mean_rate: float = Field(description="Gaps between arrivals, a second.")
    window_s: float
    rates: list[float] = Field(description="Requests a second in each whole window.")
    peak_rate: float = Field(description="The highest of those, or of the window that ends with the last arrival.")
    gap_cv: float = Field(description="The gaps' standard deviation over their mean; 1 for Poisson arrivals.")
    burstiness: float | None = Field(description="The `burstiness` of gamma arrivals with that spread.")


class WorkloadProfile(_Figures):
    description: str
    num_requests: int
    sessions: int
    tenants: dict[str, int] = Field(description="Each tenant's requests.")
    arrivals: ArrivalProfile | None = Field(description="None in a closed loop, or if all arrive at once.")
    input_tokens: LengthProfile
    output_tokens: LengthProfile
    best_prefix_hit_rate: float = Field(description="With one cache that never evicts.")
    left_out: dict[str, int]
    notes: list[str]


def load_workload(path: str | PathLike[str] | None = None, overrides: dict[str, object] | None = None) -> Workload:
    """As `load_scenario`, but needs no model or GPU, and makes the requests."""
    scenario = load_scenario(path, overrides, defaults=_ANY_DEPLOYMENT)
    try:
        return Workload.of(scenario)
    except ScenarioError as error:
        raise ScenarioError(f"{path}: {error}" if path else str(error)) from None


def profile_workload(workload: Workload) -> WorkloadProfile:
    """Its rate over time, its lengths, its burstiness and the best prefix hit rate that it allows."""
    requests = workload.requests
    tenants = {}
    if requests.tenant:
        counts = np.bincount(requests.tenant.codes + 1, minlength=len(requests.tenant.names) + 1)[1:]
        tenants = dict(zip(requests.tenant.names, counts.tolist(), strict=True))
    return WorkloadProfile(
        description=workload.description,
        num_requests=len(requests),
        sessions=int(np.count_nonzero(np.bincount(requests.session.codes + 1)[1:])) if requests.session else 0,
        tenants=tenants,
        arrivals=_arrivals(workload.arrival_s()),
        input_tokens=_lengths(requests.input_tokens),
        output_tokens=_lengths(requests.output_tokens),
        best_prefix_hit_rate=best_cached_tokens(requests, workload.block_size).sum() / requests.input_tokens.sum(),
        left_out=requests.left_out,
        notes=[*requests.notes, *_caveats(requests)],
    )


def _lengths(tokens: Ints) -> LengthProfile:
    median, p90, p99 = np.percentile(tokens, [50, 90, 99]).tolist()
    total = int(tokens.sum())
    return LengthProfile(total=total, mean=total / len(tokens), median=median, p90=p90, p99=p99, max=int(tokens.max()))


def _arrivals(arrival_s: Floats) -> ArrivalProfile | None:
    if not len(arrival_s) or (span_s := float(arrival_s[-1])) == 0:
        return None
    # A window with few requests, or a last one cut short, would show chance as a peak.
    shortest_s = span_s / min(_MOST_WINDOWS, max(len(arrival_s) / _FEWEST_REQUESTS_A_WINDOW, 1))
    window_s = next((s for s in _ROUND_WINDOWS_S if s >= shortest_s), np.ceil(shortest_s / _DAY_S) * _DAY_S)
    window_s = min(window_s, span_s)
    edges_s = np.arange(int(span_s / window_s) + 1) * window_s
    rates = np.diff(np.searchsorted(arrival_s, edges_s)) / window_s
    gaps_s = np.diff(arrival_s)
    gap_cv = round(float(gaps_s.std() / gaps_s.mean()), 6)
    return ArrivalProfile(
        span_s=span_s,
        mean_rate=len(gaps_s) / span_s,
        window_s=window_s,
        rates=rates.tolist(),
        peak_rate=max(
            rates.max(), (len(arrival_s) - np.searchsorted(arrival_s, span_s - window_s, "right")) / window_s
        ),
        gap_cv=gap_cv,
        burstiness=gap_cv**-2 if gap_cv else None,
    )


def _caveats(requests: Requests) -> list[str]:
    caveats = []
    if requests.next_turn is not None and requests.arrival_s is not None:
        caveats.append("Later turns are timed as if answers took no time")
    if requests.users:
        caveats.append("A closed loop has no times of its own: they depend on the cluster")
    if requests.users and requests.stop_s:
        caveats.append("So does its number of requests; these are a sample")
    return caveats
