"""GuideLLM's benchmarks.json, which has a point for each strategy of a profile."""

import re
from math import inf

import numpy as np

from sim.calibration.results.point import BenchmarkPoint, Lengths, Load
from sim.calibration.results.record import Record
from sim.calibration.results.traffic import (
    check_count,
    failure_notes,
    offered_load,
    ramp_notes,
    read_quantiles,
    spread_lengths,
    stated,
    why_not_steady,
    why_too_few_completed,
)

# Its inter-token latency weights requests by their tokens, as our ITL does. Its time per output token is not our TPOT
# in any version, and its throughput counts requests that were cut off, so neither is read.
_FIGURES = {
    "mean_itl_ms": ("inter_token_latency_ms.successful.mean", 1),
    "mean_ttft_ms": ("time_to_first_token_ms.successful.mean", 1),
    "mean_e2el_ms": ("request_latency.successful.mean", 1e3),
}
_QUANTILES = {0.0: "min", 0.5: "median", 1.0: "max"} | {
    percent / 100: f"percentiles.p{percent:02}" for percent in (1, 5, 10, 25, 75, 90, 95, 99)
}
_OPEN_LOOPS = {"constant": inf, "poisson": 1}


def read_guidellm(record: Record) -> list[BenchmarkPoint]:
    benchmarks, datasets = record.parts("benchmarks"), record.part("config.spec").parts("data")
    return [
        _point(benchmark, datasets, f"{record.place}, benchmark {number}" if len(benchmarks) > 1 else record.place)
        for number, benchmark in enumerate(benchmarks, 1)
    ]


def _point(benchmark: Record, datasets: list[Record], name: str) -> BenchmarkPoint:
    metrics, strategy = benchmark.part("metrics"), benchmark.part("args.strategy", "config.strategy")
    totals = benchmark.part("request_totals", "metrics.request_totals")
    completed, failed = int(totals.required("successful")), totals.count("errored") or 0
    talks = [dataset for dataset in datasets if (dataset.number("turns") or 1) > 1]
    ramp_s, pauses = strategy.number("rampup_duration") or 0, any(talk.number("delay") for talk in talks)
    if reason := why_too_few_completed(completed, failed) or why_not_steady(
        ramp_s, benchmark.number("duration"), pauses
    ):
        return BenchmarkPoint(name, unusable=reason)
    figures = {field: value * scale for field, (key, scale) in _FIGURES.items() if (value := metrics.number(key))}
    lengths, kind = _lengths(benchmark, completed), strategy.text("type_")
    notes = failure_notes(failed) + ramp_notes(ramp_s)
    if kind in _OPEN_LOOPS:
        rate, cap = strategy.required("rate") or None, strategy.count("max_concurrency") or None
        load, more = offered_load(rate, cap, _OPEN_LOOPS[kind], figures, float(lengths.output_tokens.mean()))
        notes += more
    elif kind in ("synchronous", "concurrent"):
        load = Load(concurrency=1 if kind == "synchronous" else int(strategy.required("streams")))
    elif kind == "throughput":  # With no cap of its own it has one from GuideLLM's settings, which the file omits.
        load = Load(strategy.count("max_concurrency") or int(metrics.required("request_concurrency.total.max")))
    else:
        return BenchmarkPoint(name, unusable=f"its strategy, {kind}, is not simulated")
    # Requests of the warm-up, and those cut off at the end, are in no figure but shared the GPU with those that are.
    before = _warm_up_requests(benchmark)
    sent = before + completed + (totals.count("incomplete") or 0)
    check_count(benchmark, sent)
    return BenchmarkPoint(
        name,
        figures,
        load,
        sent,
        Lengths(*(np.roll(np.resize(side, sent), before) for side in lengths)),
        shares_prefixes=bool(talks) or _has_prefixes(benchmark, datasets),
        counted=np.arange(before, before + completed),
        server=stated(model=benchmark.text("worker.backend_model", "config.backend.model")),
        notes=tuple(notes),
    )


def _has_prefixes(benchmark: Record, datasets: list[Record]) -> bool:
    """Earlier releases keep a dataset's settings as text."""
    in_text = re.search(r"prefix_tokens\W+[1-9]", benchmark.text("request_loader.data", "config.requests.data") or "")
    buckets = (bucket for dataset in datasets for bucket in dataset.parts("prefix_buckets"))
    return bool(in_text) or any(bucket.number("prefix_tokens") for bucket in buckets)


def _lengths(benchmark: Record, completed: int) -> Lengths:
    requests = benchmark.parts("requests.successful")
    if len(requests) == completed:  # Otherwise they are a sample.
        requests.sort(key=lambda request: request.number("start_time", "request_start_time") or 0)
        keys = ("prompt_tokens", "output_tokens")
        return Lengths(*(np.array([max(1, int(request.required(key))) for request in requests]) for key in keys))
    sides = (benchmark.part(f"metrics.{side}_token_count.successful") for side in ("prompt", "output"))
    return spread_lengths(
        benchmark, completed, *((side.required("mean"), read_quantiles(side, _QUANTILES)) for side in sides)
    )


def _warm_up_requests(benchmark: Record) -> int:
    if count := benchmark.count("args.warmup_number"):
        return count
    seconds = benchmark.number("args.warmup_duration") or 0
    if benchmark.number("config.warmup.percent") or benchmark.number("config.warmup.value"):
        seconds = max(0, benchmark.required("start_time") - benchmark.required("scheduler_state.start_time"))
    return round(seconds * benchmark.required("metrics.requests_per_second.successful.mean")) if seconds else 0
