"""The lengths of a run whose file gives only their means, or leaves out their shared prefixes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import dist, exp, inf, log
from statistics import NormalDist

import numpy as np

from sim.calibration.results.point import BenchmarkPoint, Lengths, Load
from sim.calibration.results.traffic import mean_e2el_ms, shaped_lengths
from sim.metrics.fields import Summary
from workloads import Requests

# Means within the first factor are of the same traffic. A few dozen requests of it can be off by the second.
_SAME_MEANS, _NEAR_MEANS = 1.1, 1.5
# Of the logarithm of a length. Chat answers reach about 1.
_SIGMAS = (0.5, 0.8, 1.0, 1.2)
_SHARES = [(place + 0.5) / 500 for place in range(500)]
# Chance moves the number in flight about five times as much as it moves TPOT over ITL, and that by about this much.
_IN_FLIGHT_WEIGHT, _CHANCE = 0.2, 0.03
# A longer ITL is of a server that sends several tokens at a time.
_LONGEST_ITL = 1.2

_TOLD = "lengths follow the scenario's workload"
_GUESSED = (
    "only mean lengths are known, so their spread is a guess, whose error the check cannot show; "
    "the scenario's workload can give it"
)


def with_likeliest_lengths(
    point: BenchmarkPoint, own: Requests | None, run: Callable[[BenchmarkPoint], Summary]
) -> tuple[BenchmarkPoint, list[str]]:
    """`own` are the scenario's requests, which may be of other traffic than the point's. Also gives notes."""
    lengths = point.lengths
    if not isinstance(lengths, Lengths):
        return point, []
    if has_its_prefixes(own, point):
        return _without_lengths(point), [_TOLD]
    if not point.spread_is_guessed:
        return point, []
    miss = _judge(point, lengths, run)
    told = None
    if own and np.ptp(own.output_tokens) and _are_within(_NEAR_MEANS if miss else _SAME_MEANS, own, lengths):
        told = replace(point, lengths=_shaped_like(own, lengths))
    if not miss:
        return (told, [_TOLD]) if told else (point, [_GUESSED])
    guesses = [point, *(replace(point, lengths=_widened(lengths, sigma)) for sigma in _SIGMAS)]
    misses = list(map(miss, guesses))
    if told and miss(told) < min(misses) + _CHANCE:
        return told, [_TOLD]
    return guesses[misses.index(min(misses))], [_GUESSED]


def has_its_prefixes(own: Requests | None, point: BenchmarkPoint) -> bool:
    """Prefixes cannot be scaled to a file's lengths, so the workload has to match them as it stands."""
    lengths = point.lengths
    if not (own and own.prefixes and isinstance(lengths, Lengths)):
        return False
    vary_alike = bool(np.ptp(own.output_tokens)) == bool(np.ptp(lengths.output_tokens))
    return vary_alike and _are_within(_SAME_MEANS, own, lengths)


def _without_lengths(point: BenchmarkPoint) -> BenchmarkPoint:
    """The scenario's workload then draws the requests, so of their recorded times only the rate is kept."""
    if (times := point.arrival_s) is None:
        return replace(point, lengths=None)
    load = Load(rate=(len(times) - 1) / float(times[-1]) if times[-1] else None)
    return replace(point, lengths=None, arrival_s=None, load=load)


def _are_within(factor: float, own: Requests, lengths: Lengths) -> bool:
    pairs = zip((own.input_tokens, own.output_tokens), lengths, strict=True)
    return all(1 / factor < ours.mean() / its.mean() < factor for ours, its in pairs)


def _shaped_like(own: Requests, lengths: Lengths) -> Lengths:
    pairs = zip((own.input_tokens, own.output_tokens), lengths, strict=True)
    sides = (
        (float(its.mean()), dict(zip(_SHARES, np.quantile(ours, _SHARES).tolist(), strict=True))) for ours, its in pairs
    )
    return shaped_lengths(len(lengths.input_tokens), *sides)


def _widened(lengths: Lengths, sigma: float) -> Lengths:
    shape = {share: exp(sigma * NormalDist().inv_cdf(share)) for share in _SHARES}
    prompts, outputs = lengths
    return shaped_lengths(len(prompts), (float(prompts.mean()), {}), (float(outputs.mean()), shape))


def _judge(
    point: BenchmarkPoint, lengths: Lengths, run: Callable[[BenchmarkPoint], Summary]
) -> Callable[[BenchmarkPoint], float] | None:
    """How far a trial is from two marks that a wide spread leaves on a closed loop, whatever the server's speed.

    The longest outputs drain alone, which lowers the mean number in flight. They also miss most of the prefills, and
    count for more in ITL than in TPOT.
    """
    measured, mean = point.figures, float(lengths.output_tokens.mean())
    has_itl = 0 < measured.get("mean_itl_ms", 0) < _LONGEST_ITL * measured.get("mean_tpot_ms", 0)

    def in_flight(figures: Mapping[str, float]) -> float:
        return figures.get("output_throughput", 0) / mean * mean_e2el_ms(figures, mean) / 1e3

    def marks(figures: Mapping[str, float]) -> tuple[float, float]:
        ratio = figures["mean_tpot_ms"] / figures["mean_itl_ms"] if has_itl else 1
        return _IN_FLIGHT_WEIGHT * log(in_flight(figures) or 1), log(ratio)

    def miss(trial: BenchmarkPoint) -> float:
        summary = run(trial)
        simulated = {field: getattr(summary, field) for field in measured}
        is_whole = all(simulated.values()) and not (summary.failed or summary.truncated)
        return dist(marks(simulated), marks(measured)) if is_whole else inf

    return miss if point.load and not point.load.rate and (has_itl or in_flight(measured)) else None
