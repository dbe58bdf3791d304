"""AIPerf's profile_export_aiperf.json. Its figures leave out the warm-up, which is a phase of its own."""

from math import inf

from sim.calibration.results.point import BenchmarkPoint
from sim.calibration.results.record import Record
from sim.calibration.results.traffic import (
    failure_notes,
    offered_load,
    ramp_notes,
    read_quantiles,
    spread_lengths,
    stated,
    why_not_steady,
    why_too_few_completed,
)

# Its inter-token latency is each request's (latency - TTFT) / (tokens - 1), which is our TPOT.
_LATENCIES = {"tpot": "inter_token_latency", "ttft": "time_to_first_token", "e2el": "request_latency"}
_MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1e3, "sec": 1e3}
_QUANTILES = {0.0: "min", 1.0: "max"} | {percent / 100: f"p{percent}" for percent in (1, 5, 10, 25, 50, 75, 90, 95, 99)}
_UNSIMULATED_KINDS = ("fixed_schedule", "user_centric")
_UNSIMULATED_KEYS = ("fixed_schedule", "user_centric_rate", "prefill_concurrency", "request_cancellation_rate")
# Each as releases with phases and datasets spell it, and as those before them do.
_RAMPS = ("concurrency_ramp.duration", "rate_ramp.duration", "concurrency_ramp_duration", "request_rate_ramp_duration")
_TURNS, _PAUSES = ("turns.mean", "conversation.turn.mean"), ("turn_delay.mean", "conversation.turn.delay.mean")
_PREFIXES = (
    "prefix_prompts.length", "prefix_prompts.shared_system_length", "prompt.prefix_prompt.length",
    "prompt.prefix_prompt.shared_system_prompt_length",
)  # fmt: skip


def read_aiperf(record: Record) -> BenchmarkPoint:
    completed, failed = int(record.number("request_count.avg") or 0), int(record.number("error_request_count.avg") or 0)
    config = record.part("input_config")
    phases = [phase for phase in config.parts("phases") if "warmup" not in (phase.text("kind"), phase.text("name"))]
    phases = [phase for phase in phases if not phase.get("exclude_from_results")]
    settings = phases[0] if phases else config.part("loadgen")
    kind = settings.text("type", "arrival_pattern", "request_rate_mode")
    unsimulated = [key for key in _UNSIMULATED_KEYS if settings.get(key) or config.get(f"input.{key}")]
    unsimulated += [kind] if kind in _UNSIMULATED_KINDS else ["several phases"] if len(phases) > 1 else []
    datasets = config.parts("datasets") or [config.part("input")]
    talks = [dataset for dataset in datasets if (dataset.number(*_TURNS) or 1) > 1]
    ramp_s, pauses = max(settings.number(key) or 0 for key in _RAMPS), any(talk.number(*_PAUSES) for talk in talks)
    reason = why_too_few_completed(completed, failed)
    reason = reason or why_not_steady(ramp_s, record.number("benchmark_duration.avg"), pauses)
    if reason or unsimulated:
        return BenchmarkPoint(record.place, unusable=reason or f"it ran with {unsimulated[0]}, which is not simulated")

    figures = _figures(record)
    sides = (record.part(f"{side}_sequence_length") for side in ("input", "output"))
    lengths = spread_lengths(
        record, completed, *((side.required("avg"), read_quantiles(side, _QUANTILES)) for side in sides)
    )
    rate, cap = settings.number("request_rate", "rate") or None, settings.count("concurrency") or None
    burstiness = inf if kind == "constant" else settings.number("arrival_smoothness", "smoothness") or 1
    load, notes = offered_load(rate, cap, burstiness, figures, float(lengths.output_tokens.mean()))
    if record.get("was_cancelled"):
        notes.append("the run was cancelled before its end")
    models = config.get("endpoint.model_names")
    return BenchmarkPoint(
        record.place,
        figures,
        load if rate or cap else None,  # The export omits settings that were left at their defaults.
        completed,
        lengths,
        shares_prefixes=bool(talks) or any(dataset.number(key) for dataset in datasets for key in _PREFIXES),
        server=stated(model=str(models[0]) if isinstance(models, list) and models else None, gpu=_gpu(record)),
        notes=(*failure_notes(failed), *ramp_notes(ramp_s), *notes),
    )


def _figures(record: Record) -> dict[str, float]:
    figures = {}
    for latency, key in _LATENCIES.items():
        metric = record.part(key)
        if mean := metric.number("avg"):
            if (unit := metric.text("unit")) not in _MS_PER_UNIT:
                raise metric.fault("unit", f"one of {', '.join(_MS_PER_UNIT)}")
            figures[f"mean_{latency}_ms"] = mean * _MS_PER_UNIT[unit]
    if throughput := record.number("output_token_throughput.avg"):
        figures["output_throughput"] = throughput
    return figures


def _gpu(record: Record) -> str | None:
    endpoints = record.part("telemetry_data.endpoints").values.values()
    hosts = [Record(endpoint, record.place).part("gpus") for endpoint in endpoints if isinstance(endpoint, dict)]
    return next((gpus.part(key).text("gpu_name") for gpus in hosts for key in gpus.values), None)
