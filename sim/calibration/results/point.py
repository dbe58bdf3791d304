"""What a result file says of one benchmark run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from sim.calibration.measurement import latency_figures
from sim.metrics.arrays import Floats, Ints

FEWEST_IN_A_HALF = 10


class Load(NamedTuple):
    """A closed loop, an open one, or with neither figure a single burst."""

    concurrency: int | None = None
    rate: float | None = None
    burstiness: float = 1
    """The shape of gamma-distributed gaps: 1 is Poisson, and infinity is constant."""

    def workload_keys(self) -> dict[str, Any]:
        if self.concurrency:
            return {"concurrency": self.concurrency}
        if self.rate is None:
            return {"arrivals": "all_at_once"}
        if self.burstiness in (1, inf):
            return {"rate": self.rate, "arrivals": "poisson" if self.burstiness == 1 else "constant"}
        return {"rate": self.rate, "arrivals": "gamma", "burstiness": self.burstiness}

    def arrival_s(self, count: int, seed: int) -> Floats:
        """Scaled to the exact rate, so that a short run's load is not left to chance."""
        if self.rate is None:
            return np.zeros(count)
        draw = np.random.default_rng(seed).gamma
        times = (np.ones(count) if self.burstiness == inf else draw(self.burstiness, size=count)).cumsum()
        return np.asarray((times - times[0]) / times[-1] * count / self.rate)


class Lengths(NamedTuple):
    """Of each request, in the order sent."""

    input_tokens: Ints
    output_tokens: Ints


class Timings(NamedTuple):
    """Of each request, in the order sent."""

    ttft_ms: Floats
    e2el_ms: Floats
    output_tokens: Ints

    def figures(self, rows: Ints) -> dict[str, float]:
        return latency_figures(self.ttft_ms[rows], self.e2el_ms[rows], self.output_tokens[rows])


@dataclass(frozen=True, eq=False)
class BenchmarkPoint:
    """A load and the figures measured under it. What it leaves as None is the scenario's to say."""

    name: str
    figures: Mapping[str, float] = field(default_factory=dict)
    """By the names and definitions of our result fields."""
    load: Load | None = None
    num_requests: int | None = None
    lengths: Lengths | Mapping[str, object] | None = None
    """Each request's, or a workload's `input_tokens` and `output_tokens`."""
    spread_is_guessed: bool = False
    """The file gives only the means of `lengths`."""
    shares_prefixes: bool = False
    """Its prompts had a common start, or were turns of conversations, of which `lengths` say nothing."""
    arrival_s: Floats | None = None
    """Recorded times, which replace `load`."""
    trace: Path | None = None
    """A file to replay, which replaces all of these."""
    timings: Timings | None = None
    counted: Ints | None = None
    """The requests that the figures cover, in order of arrival; None for all."""
    scheduler: Mapping[str, int] = field(default_factory=dict)
    """Batch limits that this point ran with."""
    server: Mapping[str, str] = field(default_factory=dict)
    """What the file says of the deployment, such as its `model` and `gpu`."""
    speculated: bool | None = None
    """Whether the server used speculative decoding, if the file says."""
    notes: tuple[str, ...] = ()
    unusable: str | None = None
    """Why it cannot be fitted to."""

    def halves(self) -> tuple[Self, Self] | None:
        """The figures of the earlier and the later requests, if each was timed. Both still replay the whole run."""
        if self.timings is None:
            return None
        rows = np.arange(len(self.timings.ttft_ms)) if self.counted is None else self.counted
        if len(rows) < 2 * FEWEST_IN_A_HALF:
            return None
        first, second = (
            replace(self, name=f"{self.name}, {which} half", figures=self.timings.figures(half), counted=half)
            for which, half in zip(("first", "second"), np.array_split(rows, 2), strict=True)
        )
        return first, second
