"""Turns a benchmark's point into a scenario that repeats it on the user's deployment."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from sim.calibration.measurement import Measurement
from sim.calibration.results.point import BenchmarkPoint, Lengths, Load
from sim.calibration.unstated_lengths import has_its_prefixes, with_likeliest_lengths
from sim.run import scenario_requests, simulate
from sim.scenario.errors import ScenarioError
from sim.scenario.files import load_scenario
from sim.scenario.model import Scenario
from workloads import Requests

# One figure of each kind is fitted, the first that a point has, since a second would say the same again.
KINDS = {
    "tpot": ("mean_tpot_ms", "median_tpot_ms", "mean_itl_ms"),
    "ttft": ("mean_ttft_ms", "median_ttft_ms"),
    "e2el": ("mean_e2el_ms", "median_e2el_ms"),
    "throughput": ("output_throughput",),
}
REQUESTS_PER_USER = 10
_ANY_LOAD = {"workload.concurrency": 1}
_ANY_LENGTHS = {"workload.input_tokens": 1, "workload.output_tokens": 1}
_LOAD_KEYS = ("concurrency", "rate", "arrivals", "burstiness", "speedup")

ScenarioSource = Scenario | str | PathLike[str] | None


@dataclass(frozen=True)
class Bench:
    """The user's scenario, in which stand-ins fill whatever its workload leaves out."""

    scenario: Scenario
    has_load: bool = True
    has_lengths: bool = True

    @classmethod
    def of(cls, source: ScenarioSource, overrides: Mapping[str, object]) -> Self:
        if isinstance(source, Scenario):
            return cls(source.with_overrides(overrides))
        for lengths, load in product(({}, _ANY_LENGTHS), ({}, _ANY_LOAD)):
            try:
                return cls(load_scenario(source, {**overrides, **load, **lengths}), not load, not lengths)
            except ScenarioError as error:
                problem = error
        raise problem

    def repeat(self, point: BenchmarkPoint, scratch: Path) -> tuple[Measurement, list[str]]:
        """The point's scenario and figures, and what had to be assumed. Its requests may be written to `scratch`."""
        notes: list[str] = []
        if point.spread_is_guessed or point.shares_prefixes:
            point, notes = with_likeliest_lengths(
                point, self._own_requests, lambda trial: simulate(self._measurement(trial, scratch)[0].scenario).summary
            )
        measurement, assumed = self._measurement(point, scratch)
        return measurement, assumed + notes

    def why_hits_would_mislead(self, point: BenchmarkPoint) -> str | None:
        """The fit would take cache hits that are not replayed for a faster GPU."""
        caches = any(pool.kv_cache.prefix_caching for pool in self.scenario.pools.values())
        if not (point.shares_prefixes and caches) or has_its_prefixes(self._own_requests, point):
            return None
        means = (
            "+".join(f"{side.mean():.0f}" for side in point.lengths) if isinstance(point.lengths, Lengths) else "its"
        )
        return (
            f"its prompts share prefixes; describe them in the scenario's workload, within 10% of {means} tokens and "
            "with outputs that vary if its own did; or set prefix_caching: false if the server had no cache"
        )

    @cached_property
    def _own_requests(self) -> Requests | None:
        return scenario_requests(self.scenario) if self.has_lengths else None

    def _measurement(self, point: BenchmarkPoint, scratch: Path) -> tuple[Measurement, list[str]]:
        workload, notes = self._workload(point, scratch)
        limits = {f"pools.*.scheduler.{key}": limit for key, limit in point.scheduler.items()}
        # The figures cover the whole run, whatever window and targets the scenario has for other commands.
        scenario = self.scenario.with_overrides({"workload": workload, "measure": {}, "slo": {}, **limits})
        return measure(point, scenario), notes

    def _workload(self, point: BenchmarkPoint, scratch: Path) -> tuple[dict[str, Any], list[str]]:
        own = self.scenario.as_data()["workload"]
        if point.trace:
            return {"trace": point.trace, "hash_block_tokens": own.get("hash_block_tokens")}, []
        if point.lengths is None and not self.has_lengths:
            raise ScenarioError("no lengths; add input_tokens and output_tokens to it or to the scenario's workload")
        load, notes = self._load(point)
        count = point.num_requests or self._own_count(point.load)
        if count is None and point.load is not None:
            if not (point.load.concurrency or point.load.rate):
                raise ScenarioError("requests that are sent all at once need num_requests; add it")
            count = point.load.concurrency and REQUESTS_PER_USER * point.load.concurrency
            notes.append(f"no num_requests, so {'ten a user are' if count else 'the default number is'} assumed")
        elif point.load is not None and not point.num_requests:
            notes.append("no num_requests, so it is taken from the scenario's workload")
        load["num_requests"] = count
        own_lengths = {key: value for key, value in own.items() if key not in (*_LOAD_KEYS, "duration_s", "schedule")}
        if point.lengths is None:
            return own_lengths | load, [*notes, "input_tokens and output_tokens are the scenario's"]
        if not isinstance(point.lengths, Lengths):
            return {**point.lengths, **load}, notes
        arrival_s = np.zeros(len(point.lengths.input_tokens)) if point.arrival_s is None else point.arrival_s
        if point.load and point.load.rate:
            arrival_s, load = point.load.arrival_s(len(arrival_s), self.scenario.seed), {}
        header, rows = "arrival_s,input_tokens,output_tokens", np.column_stack([arrival_s, *point.lengths])
        np.savetxt(scratch, rows, fmt="%.9f,%d,%d", header=header, comments="")
        return {"trace": scratch, **load}, notes

    def _own_count(self, load: Load | None) -> int | None:
        """The scenario's number of requests, for this load. One that suits 4 users would not even fill 64."""
        workload = self.scenario.workload
        if not (workload.num_requests and self.has_load and load and load.concurrency):
            return workload.num_requests
        if not workload.concurrency:
            return None
        return max(1, round(workload.num_requests * load.concurrency / workload.concurrency))

    def _load(self, point: BenchmarkPoint) -> tuple[dict[str, Any], list[str]]:
        if point.load is not None or point.arrival_s is not None:
            return {} if point.load is None else point.load.workload_keys(), []
        own = {key: value for key, value in self.scenario.as_data()["workload"].items() if key in _LOAD_KEYS}
        if not self.has_load or not (own or point.lengths is None):
            raise ScenarioError("no load; add a concurrency or a request_rate column, or pass --concurrency or --rate")
        return own, ["the load is the scenario's"]


def measure(point: BenchmarkPoint, scenario: Scenario) -> Measurement:
    fields = (next((field for field in fields if point.figures.get(field)), None) for fields in KINDS.values())
    counted = None if point.counted is None else tuple(point.counted.tolist())
    return Measurement(point.name, scenario, {f: point.figures[f] for f in fields if f}, counted=counted)
