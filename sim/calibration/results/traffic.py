"""Rebuilds the traffic of a run from what load generators record of it."""

from collections.abc import Mapping
from math import inf

import numpy as np
from numpy.typing import NDArray

from sim.calibration.results.point import Lengths, Load
from sim.metrics.arrays import Ints
from workloads.limits import MAX_REQUESTS
lazy from sim.calibration.results.record import Record

# Beyond this share of failures, the requests that completed are no fair sample of the load.
MOST_FAILED = 0.1
# A ramp is replayed at full load, which is near enough only while it is a small share of the run.
LONGEST_RAMP = 0.1

Quantiles = Mapping[float, float]


def read_quantiles(statistics: Record, keys: Mapping[float, str]) -> Quantiles:
    return {share: value for share, key in keys.items() if (value := statistics.number(key))}


def check_count(record: Record, count: int) -> None:
    if count > MAX_REQUESTS:
        raise record.error(f"at most {MAX_REQUESTS:,} requests can be replayed, not {count:,}; use a shorter run")


def spread_lengths(record: Record, count: int, *sides: tuple[float, Quantiles]) -> Lengths:
    check_count(record, count)
    return shaped_lengths(count, *sides)


def shaped_lengths(count: int, *sides: tuple[float, Quantiles]) -> Lengths:
    """Prompts and outputs, each with a mean and a shape: evenly spaced quantiles, in a fixed random order."""
    rng = np.random.default_rng(0)

    def lengths(mean: float, quantiles: Quantiles) -> Ints:
        shares, values = zip(*sorted(quantiles.items()) or [(0, 1)], strict=True)
        shape: NDArray[np.float64] = np.maximum(np.interp((np.arange(count) + 0.5) / count, shares, values), 1e-9)
        return rng.permutation(np.maximum(np.rint(shape * mean / shape.mean()), 1).astype(np.int64))

    return Lengths(*(lengths(*side) for side in sides))


def offered_load(
    rate: float | None, cap: int | None, burstiness: float, figures: Mapping[str, float], output_tokens: float
) -> tuple[Load, list[str]]:
    """A rate under a cap on concurrency is not simulated, so Little's law picks whichever of the two bound."""
    if rate is None or rate == inf:
        return Load(concurrency=cap), []
    if cap is None:
        return Load(rate=rate, burstiness=burstiness), []
    in_flight = rate * mean_e2el_ms(figures, output_tokens) / 1e3
    if in_flight >= cap:
        return Load(concurrency=cap), ["the cap on concurrency held the rate back, so it is run as a closed loop"]
    notes = ["the cap on concurrency is not simulated, and was probably reached at times"] * (in_flight > cap / 2)
    return Load(rate=rate, burstiness=burstiness), notes


def mean_e2el_ms(figures: Mapping[str, float], output_tokens: float) -> float:
    """As measured, or from its parts."""
    ttft_ms, tpot_ms, itl_ms = (figures.get(f"mean_{name}_ms", 0) for name in ("ttft", "tpot", "itl"))
    gap_ms = tpot_ms or itl_ms or figures.get("median_tpot_ms", 0)
    return figures.get("mean_e2el_ms") or ttft_ms + gap_ms * output_tokens


def why_not_steady(ramp_s: float, duration_s: float | None, pauses: object) -> str | None:
    if pauses:
        return "its users paused between turns, which is not replayed"
    if ramp_s > LONGEST_RAMP * (duration_s or 0):
        return f"its load ramped up for {ramp_s:g} s, which is not replayed"
    return None


def ramp_notes(ramp_s: float) -> list[str]:
    return ["the ramp-up of its load is not simulated"] if ramp_s else []


def why_too_few_completed(completed: int, failed: int) -> str | None:
    if not completed:
        return "no request completed"
    return (
        f"{failed:,} of {completed + failed:,} requests failed" if failed > MOST_FAILED * (completed + failed) else None
    )


def failure_notes(failed: int) -> list[str]:
    return [f"failed requests are left out ({failed:,})"] if failed else []


def stated(**values: str | None) -> dict[str, str]:
    return {key: value for key, value in values.items() if value}
