"""The published measurements, each as a scenario."""

import csv
import json
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from experiments.launches import Row, as_launched
from servesim import Measurement, Scenario

_FIGURES = {
    "tpot_mean_ms": "mean_tpot_ms",
    "tpot_p50_ms": "median_tpot_ms",
    "ttft_mean_ms": "mean_ttft_ms",
    "ttft_p50_ms": "median_ttft_ms",
    "output_tokens_per_s": "output_throughput",
}

_SERVER = "source model weight_dtype kv_dtype gpu tp pp ep replicas prefill_replicas prefill_tp engine engine_version"
OUTSIDE = Path(__file__).with_name("outside.csv")

_RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "rtx-4090_llama-3.1-8b": ("llama-3.1-8b", {"gpu": "rtx-4090"}),
    "rtx-pro-6000_llama-3.1-8b": ("llama-3.1-8b", {"gpu": "rtx-pro-6000"}),
    "rtx-pro-6000_qwen3-32b_tp2": ("qwen3-32b", {"gpu": "rtx-pro-6000", "tp": 2}),
    "rtx-pro-6000_qwen3-30b-a3b_dp2_ep2": ("qwen3-30b-a3b", {"gpu": "rtx-pro-6000", "dp": 2, "ep": 2}),
}
_MODELS = {"llama-3.1-8b": "Meta-Llama-3.1-8B", "qwen3-32b": "Qwen3-32B", "qwen3-30b-a3b": "Qwen3-30B-A3B"}
# A whole run is hundreds of requests, measured one by one on a known setup.
RUN_WEIGHT = 8
# A point whose launch script is known counts twice as much as one with unknown settings.
TIER_WEIGHTS = {"A": 4 / 3, "B": 2 / 3}


@dataclass(frozen=True)
class Point:
    measurement: Measurement
    source: str
    model: str
    gpu: str
    engine: str
    deployment: tuple[str, ...] = ()
    """All that its row says of the server."""
    tier: str = "A"


def read_points(shared: Path, settings: Callable[[Row], Row] = as_launched) -> list[Point]:
    """Weighted so that a source with many points of one setup does not drown out the others."""
    with (shared / "measured/points.csv").open(encoding="utf-8") as file:
        points = [_point(settings(row), shared) for row in csv.DictReader(file)]
    sizes = Counter((point.source, point.model, point.gpu) for point in points)
    weights = (TIER_WEIGHTS[p.tier] * min(2, (30 / sizes[p.source, p.model, p.gpu]) ** 0.5) for p in points)
    return [replace(p, measurement=replace(p.measurement, weight=w)) for p, w in zip(points, weights, strict=True)]


def what_it_shows(point: Point) -> Measurement:
    """A closed loop's token budget divides latency between TTFT and TPOT, so without it only their sum is known."""
    measurement, figures, scenario = point.measurement, point.measurement.figures, point.measurement.scenario
    is_known = point.tier == "A" or any(pool.scheduler.max_num_batched_tokens for pool in scenario.pools.values())
    if is_known or (scenario.workload.concurrency or 0) < 2 or not {"mean_ttft_ms", "mean_tpot_ms"} <= figures.keys():
        return measurement
    lengths = scenario.as_data()["workload"]["output_tokens"]
    e2el_ms = figures["mean_ttft_ms"] + figures["mean_tpot_ms"] * ((lengths["min"] + lengths["max"]) / 2 - 1)
    others = {field: value for field, value in figures.items() if not field.endswith(("ttft_ms", "tpot_ms"))}
    return replace(measurement, figures=others | {"mean_e2el_ms": e2el_ms})


def read_outside(shared: Path) -> dict[str, list[Point]]:
    """Other publishers' results, which no fit may use, in the two parts that docs/cost-model.md describes."""
    parts = defaultdict(list)
    with OUTSIDE.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            parts[row["part"]].append(_point(row, shared))
    return dict(parts)


def read_runs(shared: Path) -> list[Point]:
    points = []
    for name, (model, pool) in _RUNS.items():
        trace = shared / "measured/runs" / f"{name}.jsonl"
        scheduler = {"max_num_seqs": 256 if pool["gpu"] == "rtx-4090" else 128, "max_num_batched_tokens": 2048}
        data = {"model": model, "pools": {"main": pool | {"scheduler": scheduler}}, "workload": {"trace": trace}}
        rows = [json.loads(line) for line in trace.read_text().splitlines()]
        measurement = Measurement(name, Scenario.from_data(data), run_figures(rows), RUN_WEIGHT)
        points.append(Point(measurement, "whole runs", _MODELS[model], pool["gpu"], "vllm"))
    return points


def run_figures(rows: list[dict[str, Any]]) -> dict[str, float]:
    arrival, first, finish = "arrival_s", "measured_first_token_s", "measured_finish_s"
    return {
        "mean_tpot_ms": 1e3 * fmean((row[finish] - row[first]) / (row["output_tokens"] - 1) for row in rows),
        "mean_ttft_ms": 1e3 * fmean(row[first] - row[arrival] for row in rows),
        "mean_e2el_ms": 1e3 * fmean(row[finish] - row[arrival] for row in rows),
    }


def _point(row: Row, shared: Path) -> Point:
    def number(column: str) -> float | None:
        return float(row[column]) if row[column] else None

    def lengths(column: str) -> object:
        mean, ratio = float(row[column]), number("range_ratio") or 0
        return {"dist": "uniform", "min": max(1, round(mean * (1 - ratio))), "max": round(mean * (1 + ratio))}

    pool: dict[str, Any] = {key: row[key] for key in ("gpu", "engine", "tp", "pp", "ep", "replicas")}
    pool["scheduler"] = {key: number(key) for key in ("max_num_seqs", "max_num_batched_tokens")}
    pool["scheduler"]["options"] = json.loads(row.get("options", "{}"))
    pool["kv_cache"] = {
        "gpu_memory_utilization": number("gpu_memory_utilization") or 0.9,
        "prefix_caching": row["prefix_caching"] != "False",
    }
    pools = {"main": pool}
    if row.get("prefill_replicas"):
        prefill = pool | {"role": "prefill", "tp": row["prefill_tp"], "replicas": row["prefill_replicas"]}
        pools = {"prefill": prefill, "decode": pool | {"role": "decode"}}
    if row["arrivals"] == "closed":
        load = {
            "concurrency": number("concurrency"),
            "num_requests": number("num_requests") or 10 * int(row["concurrency"]),
        }
    else:
        load = {"rate": number("request_rate"), "arrivals": row["arrivals"], "num_requests": number("num_requests")}  # type: ignore[dict-item]
    config = row["model_config"]
    scenario = Scenario.from_data(
        {
            "model": shared / "models" / config if config.endswith(".json") else config,
            "weight_dtype": row["weight_dtype"],
            "kv_dtype": "fp8" if row["kv_dtype"] == "fp8" else "bf16",
            "pools": pools,
            "router": row.get("router", "least_loaded"),
            "workload": {"input_tokens": lengths("input_tokens"), "output_tokens": lengths("output_tokens"), **load},
        }
    )
    figures = {field: float(row[column]) for column, field in _FIGURES.items() if row[column]}
    # The two TPOTs say the same, whereas a cold start shows in TTFT's mean and not in its median.
    if "mean_tpot_ms" in figures:
        figures.pop("median_tpot_ms", None)
    model = config.removesuffix(".json").rpartition("--")[2]
    deployment = tuple(row.get(column, "") for column in _SERVER.split())
    measurement = Measurement(row["id"], scenario, figures)
    return Point(measurement, row["source"], model, row["gpu"], row["engine"], deployment, row.get("tier", "B"))
