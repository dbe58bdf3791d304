"""Flat results: those of `vllm bench serve`, SGLang's bench_serving and `servesim run`, and a table's rows.

They share most names and every definition. Warm-up requests are sent before the clock starts, and are in no figure.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from math import inf

import numpy as np

from sim.calibration.results.point import BenchmarkPoint, Lengths, Load, Timings
from sim.calibration.results.record import Record, fold
from sim.calibration.results.server import sglang_limits, speculated, stated_server
from sim.calibration.results.traffic import failure_notes, offered_load, spread_lengths, why_too_few_completed

FIGURES = {
    "mean_tpot_ms": ("tpot_mean_ms",),
    "median_tpot_ms": ("tpot_p50_ms", "p50_tpot_ms"),
    "mean_itl_ms": (),
    "mean_ttft_ms": ("ttft_mean_ms",),
    "median_ttft_ms": ("ttft_p50_ms", "p50_ttft_ms"),
    "mean_e2el_ms": ("e2e_mean_ms", "mean_e2e_latency_ms"),
    "median_e2el_ms": ("median_e2e_latency_ms",),
    "output_throughput": ("output_tokens_per_s", "output_token_throughput", "output_token_throughput_tok_s"),
}
FIGURE_COLUMNS = tuple(name for field, others in FIGURES.items() for name in (field, *others))
_RATE, _COUNT = ("request_rate", "rate"), ("completed", "successful_requests", "num_requests", "num_prompts")
_FAILED, _LIMITS = ("failed", "failed_requests"), ("max_num_seqs", "max_num_batched_tokens")
# The names after the first are a load generator's settings, so measured totals go before them.
_LENGTHS = {
    "input_tokens": ("input_tokens", "input_len", "input_length", "isl"),
    "output_tokens": ("output_tokens", "output_len", "output_length", "osl"),
}
_TOTALS = (("total_input_tokens",), ("total_output_tokens", "total_generated_tokens"))
NUMERIC_COLUMNS = (
    *FIGURE_COLUMNS, *_RATE, *_COUNT, *_LIMITS, "concurrency", "max_concurrency", "burstiness", *_FAILED, "range_ratio",
    *chain(*_LENGTHS.values(), *_TOTALS),
)  # fmt: skip
_SHARING = ("generated-shared-prefix", "prefix_repetition")
_MIDDLE = "mean|avg|average|median|p50"
_SHAPES = {"poisson": 1, "constant": inf, "gamma": None, "closed": None, "all_at_once": None}
# Equal lengths would keep a closed loop's users in step, as unequal ones do not.
GUESSED_SPREAD = 0.2


def read_summary(record: Record) -> BenchmarkPoint:
    # A tool writes 0 for a figure that it could not measure, as without streaming.
    figures = {field: value for field, others in FIGURES.items() if (value := record.number(field, *others))}
    count = record.count(*_COUNT)
    failed = record.count(*_FAILED) or max(0, (record.count("num_prompts") or 0) - (count or 0))
    point = BenchmarkPoint(
        f"{record.place} ({record.text('id')})" if record.text("id") else record.place,
        figures,
        num_requests=count,
        shares_prefixes=record.text("dataset_name") in _SHARING and not record.get("server_info.disable_radix_cache"),
        scheduler=sglang_limits(record) | {key: limit for key in _LIMITS if (limit := record.count(key))},
        server=stated_server(record),
        speculated=speculated(record),
        notes=(*failure_notes(failed), *_unread_figures(record, figures)),
        unusable=_why_not_simulated(record) or (None if count is None else why_too_few_completed(count, failed)),
    )
    if point.unusable:
        return point
    point = _with_requests(point, record) if record.get("input_lens") else _with_mean_lengths(point, record)
    if point.arrival_s is not None:
        return point
    load, notes = _load(record, point)
    return replace(point, load=load, notes=(*point.notes, *notes))


def _why_not_simulated(record: Record) -> str | None:
    if (record.get("ramp_up_strategy") or record.get(*_RATE) == "trace") and not record.get("start_times"):
        return "its rate changed over time, and the file has no start_times"
    return None


def _unread_figures(record: Record, read: Iterable[str]) -> list[str]:
    """Columns that look like figures under another name or in another unit."""
    known = set(map(fold, FIGURE_COLUMNS))
    # The tools write a median ITL, which is missed only where nothing else tells of decoding.
    kinds = "tpot|ttft|e2el?" if any("tpot" in field or "itl" in field for field in read) else "tpot|ttft|e2el?|itl"
    unread = [
        name
        for name in record.values
        if re.fullmatch(rf"({_MIDDLE})?({kinds})({_MIDDLE})?(ms|s|sec)?", fold(name))
        and fold(name) not in known
        and not isinstance(record.values[name], list)
    ]
    return [f"{name} is not read; name it as in mean_ttft_ms, and give milliseconds" for name in unread]


def _with_requests(point: BenchmarkPoint, record: Record) -> BenchmarkPoint:
    prompts = record.numbers("input_lens")
    outputs = record.numbers("output_lens", len(prompts))
    done = (prompts > 0) & (outputs > 0)  # A failed request has no output.
    failed = int((~done).sum())
    if reason := why_too_few_completed(int(done.sum()), failed):
        return replace(point, unusable=reason)
    start_s = record.numbers("start_times", len(prompts)) if record.get("start_times") else np.zeros(len(prompts))
    rows = np.flatnonzero(done)[np.argsort(start_s[done], kind="stable")]
    lengths = Lengths(prompts[rows].astype(np.int64), outputs[rows].astype(np.int64))
    point = replace(point, lengths=lengths, num_requests=len(rows), notes=point.notes or tuple(failure_notes(failed)))
    if record.get("ttfts") and record.get("itls") and "mean_ttft_ms" in point.figures:
        ttft_ms, decode_ms = (1e3 * record.numbers(key, len(prompts))[rows] for key in ("ttfts", "itls"))
        point = replace(point, timings=Timings(ttft_ms, ttft_ms + decode_ms, lengths.output_tokens))
    # A start time is when the request was really sent, after any wait under the cap on concurrency.
    is_paced = record.get("ramp_up_strategy") or record.number(*_RATE, endless=True) not in (None, inf)
    return replace(point, arrival_s=start_s[rows] - start_s[rows[0]]) if is_paced and start_s.any() else point


def _with_mean_lengths(point: BenchmarkPoint, record: Record) -> BenchmarkPoint:
    has_totals = all(record.has(*names) for names in _TOTALS)
    if record.has(*(_LENGTHS if has_totals else chain(*_LENGTHS.values()))):
        return replace(point, lengths=_stated_lengths(record, point.num_requests))
    if not (has_totals or record.has("total_input_tokens", "total_output_tokens")):
        return point
    count = int(record.required(*_COUNT))
    means = [record.required(*names) / count for names in _TOTALS]
    if min(means) < 1:
        return replace(point, unusable="its requests average under one token of input or of output")
    if record.text("dataset_name") in ("random", "random-ids") and record.has("total_output_tokens_retokenized"):
        # SGLang draws from ratio x length to length, so its default of 0 is the widest spread.
        shape = {0.0: record.required("random_range_ratio"), 1.0: 1.0}
        return replace(point, lengths=spread_lengths(record, count, *((mean, shape) for mean in means)))
    varied = means[1] % 1 > 0
    shape = {0.0: 1 - GUESSED_SPREAD, 1.0: 1 + GUESSED_SPREAD} if varied else {}
    lengths = spread_lengths(record, count, (means[0], {}), (means[1], shape))
    return replace(point, lengths=lengths, spread_is_guessed=varied)


def _stated_lengths(record: Record, count: int | None) -> Lengths | dict[str, object]:
    means, ratio = {key: record.required(*names) for key, names in _LENGTHS.items()}, record.number("range_ratio") or 0
    if short := [key for key, mean in means.items() if mean < 1]:
        raise record.fault(next(filter(record.has, _LENGTHS[short[0]])), "1 or more")
    if ratio > 1:
        raise record.fault("range_ratio", "from 0 to 1: lengths lie within that share of their mean")
    if not ratio:
        return {key: round(mean) for key, mean in means.items()}
    if count:  # A random draw would miss the means, and the fit would take that for a faster or slower GPU.
        return spread_lengths(record, count, *((mean, {0.0: 1 - ratio, 1.0: 1 + ratio}) for mean in means.values()))
    return {
        key: {"dist": "uniform", "min": max(1, round(mean * (1 - ratio))), "max": round(mean * (1 + ratio))}
        for key, mean in means.items()
    }


def _load(record: Record, point: BenchmarkPoint) -> tuple[Load | None, list[str]]:
    # Beside max_concurrency, SGLang's `concurrency` is the mean that it measured.
    cap_key = "max_concurrency" if record.has("max_concurrency", "total_output_tokens_retokenized") else "concurrency"
    cap, rate = record.count(cap_key), record.number(*_RATE, endless=True)
    arrivals = (record.text("arrivals") or "").lower()
    if arrivals and arrivals not in _SHAPES:
        raise record.fault("arrivals", f"one of {', '.join(_SHAPES)}")
    if arrivals == "all_at_once":
        return Load(), []
    if not (arrivals or record.has(cap_key, *_RATE)):
        return None, []
    if arrivals == "closed":
        rate = None
    elif arrivals and rate is None:
        raise record.error(f"{arrivals} arrivals need a request_rate; fill it in")
    if not (cap or rate) or rate == 0:
        raise record.error("it has no load; give a concurrency or a request_rate above 0")
    burstiness = _SHAPES.get(arrivals) or record.number("burstiness", endless=True) or 1
    lengths, names = point.lengths, _LENGTHS["output_tokens"]
    output_tokens = lengths.output_tokens.mean() if isinstance(lengths, Lengths) else record.number(*names)
    if cap and rate not in (None, inf) and not (output_tokens or "mean_e2el_ms" in point.figures):
        raise record.error("it has both a concurrency and a rate; keep the one that set the load")
    return offered_load(rate, cap or None, burstiness, point.figures, float(output_tokens or 0))
