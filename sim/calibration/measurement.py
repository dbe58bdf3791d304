"""A benchmark's result beside the scenario that describes it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sim.metrics.arrays import Floats, Ints
from sim.metrics.fields import Summary
from sim.result import Result
from sim.scenario.model import Scenario

# The result fields that can be fitted, and for each the relative error that counts as ordinary.
TOLERANCES = {
    "mean_tpot_ms": 0.04,
    "median_tpot_ms": 0.04,
    "mean_itl_ms": 0.04,
    "mean_ttft_ms": 0.15,
    "median_ttft_ms": 0.15,
    "mean_e2el_ms": 0.06,
    "median_e2el_ms": 0.06,
    "output_throughput": 0.06,
}


@dataclass(frozen=True)
class Measurement:
    name: str
    scenario: Scenario
    figures: Mapping[str, float]
    """What was measured, by the names in TOLERANCES."""
    weight: float = 1
    counted: tuple[int, ...] | None = None
    """The requests that the latencies cover, in order of arrival; None for all. The others are still served."""

    def with_constants(self, constants: Mapping[str, float]) -> Scenario:
        return self.scenario.with_overrides({"pools.*.cost.constants": dict(constants)})

    def summary_of(self, result: Result) -> Summary:
        """A run's summary, with the latencies of the requests that count."""
        if self.counted is None:
            return result.summary
        outcomes = result.outcomes
        rows = np.intersect1d(self.counted, np.flatnonzero(outcomes.completed))
        ttft_ms, e2el_ms = outcomes.latency_ms("ttft")[rows], outcomes.latency_ms("e2el")[rows]
        return result.summary.model_copy(update=latency_figures(ttft_ms, e2el_ms, outcomes.generated[rows]))


def latency_figures(ttft_ms: Floats, e2el_ms: Floats, output_tokens: Ints) -> dict[str, float]:
    streamed = output_tokens > 1
    decode_ms, gaps = (e2el_ms - ttft_ms)[streamed], output_tokens[streamed] - 1
    figures = {"mean_itl_ms": float(decode_ms.sum() / max(1, int(gaps.sum())))}
    for name, values in (("tpot", decode_ms / gaps), ("ttft", ttft_ms), ("e2el", e2el_ms)):
        if len(values):
            figures |= {f"mean_{name}_ms": float(values.mean()), f"median_{name}_ms": float(np.median(values))}
    return {field: value for field, value in figures.items() if value > 0}
