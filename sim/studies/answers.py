"""What `sweep`, `capacity` and `plan` return. docs/studies.md defines the fields."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal

from pydantic_core import to_jsonable_python
lazy from polars import DataFrame

from schedulers import plugin_name
from sim.reports.displayed import Displayed
from sim.reports.text import counted, percent
from sim.scenario.model import Scenario

Figures = dict[str, float | None]
"""The numeric fields of a run's summary, each a mean over the seeds."""
Axis = Literal["rate", "concurrency", "slo_scale"]
Layout = Literal["colocated", "disaggregated"]
FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Answer(Displayed):
    answer: str
    """In one sentence."""
    notes: list[str]
    """What a reader should know before trusting it."""
    scenario: Scenario
    """The one that was asked about."""

    def as_data(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return {"format_version": FORMAT_VERSION, **_plain(self)}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.answer}>"


@dataclass(frozen=True)
class Point:
    name: str
    values: dict[str, Any]
    """By varied key."""
    feasible: bool
    reason: str | None
    """Why it could not run, or why it misses the SLO."""
    slo_met: bool | None
    """On every seed and without overload, or in a steady state where that differs."""
    overloaded: bool
    limited_by: str | None
    figures: Figures
    margins: Figures
    """Half the width of each figure's 95% interval; empty with one seed."""


@dataclass(frozen=True)
class Curve:
    """The points that differ only along the sweep's axis."""

    name: str
    """The other keys' values; empty where there are none."""
    points: list[int]
    """Places in `Sweep.points`, in order along the axis. So are the next two."""
    knee: int | None
    """The most throughput for its latency, if there are points on both sides of it."""
    slo_range: tuple[int, int] | None
    """The first and last of the longest unbroken stretch that meets the SLO."""


@dataclass(frozen=True, repr=False)
class Sweep(Answer):
    keys: list[str]
    axis: str
    """The key that curves run along: the load if it is varied, or else the last."""
    seeds: int
    points: list[Point]
    curves: list[Curve]

    @property
    def table(self) -> DataFrame:
        """The rows of sweep.csv."""
        knees = {curve.knee for curve in self.curves}
        return table_of(
            {key: _cell(value) for key, value in point.values.items()}
            | {name: getattr(point, name) for name in ("feasible", "reason", "slo_met", "overloaded", "limited_by")}
            | {"knee": index in knees, **point.figures}
            | {f"{name}_margin": margin for name, margin in point.margins.items()}
            for index, point in enumerate(self.points)
        )


@dataclass(frozen=True)
class Probe:
    """One run of a search for capacity."""

    value: float
    """The rate, the users or the SLO's scale."""
    seed: int
    passed: bool
    reason: str | None
    overloaded: bool
    figures: Figures


@dataclass(frozen=True, repr=False)
class Capacity(Answer):
    by: Axis
    max_rate: float | None
    """Of this and the next two, only the one asked for is set, and only if some value meets the SLO."""
    max_concurrency: int | None
    min_slo_scale: float | None
    ci_low: float | None
    ci_high: float | None
    confidence: float
    seeds: int
    """With one, the interval is only the gap between the last pass and the first miss."""
    reason: str | None
    """What fails just beyond the answer or, if there is none, even at the easiest value."""
    goodput_per_gpu: float | None
    cost_per_million_output_tokens: float | None
    at_capacity: Figures
    probes: list[Probe]

    @property
    def value(self) -> float | None:
        return self.max_rate or self.max_concurrency or self.min_slo_scale

    @property
    def table(self) -> DataFrame:
        """The rows of capacity.csv: every probe."""
        return table_of({self.by: probe.value} | _row(probe, "value") for probe in self.probes)


@dataclass(frozen=True)
class Window:
    """A span of arrivals, in seconds from the first."""

    from_s: float
    until_s: float
    requests: int
    slo_attainment: float


@dataclass(frozen=True)
class Candidate:
    """A deployment that met the SLO in the search and in every run that confirmed it."""

    name: str
    layout: Layout
    gpu: str
    """The GPU's name, or `PREFILL + DECODE` where they differ."""
    gpus: int
    cost_per_hour: float | None
    ranked_by: Literal["cost", "gpu_count"]
    slo_attainment: float | None
    latency_ms: float | None
    """The plan's `latency_metric`."""
    on_frontier: bool
    """Whether no other that is ranked the same way is both as cheap and quicker."""
    worst_window: Window | None
    figures: Figures
    scenario: Scenario


@dataclass(frozen=True)
class Attempt:
    """A deployment that the search ran, or a kind of deployment that it ruled out without a run."""

    name: str
    layout: Layout
    gpu: str
    gpus: int | None
    cost_per_hour: float | None
    passed: bool
    reason: str | None
    slo_attainment: float | None
    latency_ms: float | None


@dataclass(frozen=True, repr=False)
class Plan(Answer):
    candidates: list[Candidate]
    """Cheapest first; then those with no price, fewest GPUs first. Empty if nothing meets the SLO."""
    latency_metric: str
    """The result field that the frontier sets against cost."""
    headroom: float
    spare_replicas: int
    seeds: int
    attempts: list[Attempt]

    @property
    def winner(self) -> Candidate | None:
        return self.candidates[0] if self.candidates else None

    @property
    def frontier(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.on_frontier]

    @property
    def table(self) -> DataFrame:
        """The rows of plan.csv: every candidate."""
        rows = [
            _row(candidate, "scenario", "worst_window")
            | {f"worst_window_{name}": value for name, value in (_plain(candidate.worst_window) or {}).items()}
            for candidate in self.candidates
        ]
        return table_of(rows) if rows else table_of([dict.fromkeys(("name", "gpus", "cost_per_hour"))]).clear()


def stress_in_words(headroom: float, spare_replicas: int) -> str:
    extras = [f"{percent(headroom)} more load"] if headroom else []
    extras += [f"{counted(spare_replicas, 'replica')} of each pool down"] if spare_replicas else []
    return " and ".join(extras)


def _row(item: Probe | Candidate, *without: str) -> dict[str, Any]:
    own = {name: value for name, value in vars(item).items() if name not in ("figures", *without)}
    return own | {name: value for name, value in item.figures.items() if name not in own}


def table_of(rows: Iterable[Mapping[str, Any]]) -> DataFrame:
    return DataFrame(list(rows), infer_schema_length=None, strict=False)


def _cell(value: object) -> object:
    plain = _plain(value)
    return json.dumps(plain) if isinstance(plain, dict | list) else plain


def _plain(value: Any) -> Any:
    if isinstance(value, Scenario):
        return value.as_data()
    if isinstance(value, Answer | Point | Candidate) and is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, list):
        return list(map(_plain, value))
    return to_jsonable_python(value, fallback=plugin_name)
