"""How widely a run's outputs varied, where its file gives only their mean."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import dist, exp, inf, log
from statistics import NormalDist

from sim.calibration.results.point import BenchmarkPoint, Lengths
from sim.calibration.results.traffic import mean_e2el_ms, shaped_lengths
from sim.metrics.fields import Summary

# Of the logarithm of a length. Chat answers reach about 1.
_SIGMAS = (0.5, 0.8, 1.0, 1.2)
_SHARES = [(place + 0.5) / 200 for place in range(200)]
# Chance moves the number in flight about five times as much as it moves TPOT over ITL.
_IN_FLIGHT_WEIGHT = 0.2
# A longer ITL is of a server that sends several tokens at a time.
_LONGEST_ITL = 1.2


def with_likeliest_spread(point: BenchmarkPoint, run: Callable[[BenchmarkPoint], Summary]) -> BenchmarkPoint:
    """A wide spread leaves two marks on a closed loop, whatever the server's speed.

    The longest outputs drain alone, which lowers the mean number in flight. They also miss most of the prefills, and
    count for more in ITL than in TPOT.
    """
    lengths, measured = point.lengths, point.figures
    if not (isinstance(lengths, Lengths) and point.load and not point.load.rate):
        return point
    count, mean = len(lengths.output_tokens), float(lengths.output_tokens.mean())
    has_itl = 0 < measured.get("mean_itl_ms", 0) < _LONGEST_ITL * measured.get("mean_tpot_ms", 0)

    def marks(figures: Mapping[str, float]) -> tuple[float, float]:
        in_flight = figures.get("output_throughput", 0) * mean_e2el_ms(figures, mean)
        ratio = figures["mean_tpot_ms"] / figures["mean_itl_ms"] if has_itl else 1
        return _IN_FLIGHT_WEIGHT * log(in_flight or 1), log(ratio)

    def miss(trial: BenchmarkPoint) -> float:
        summary = run(trial)
        simulated = {field: getattr(summary, field) for field in measured}
        is_whole = all(simulated.values()) and not (summary.failed or summary.truncated)
        return dist(marks(simulated), marks(measured)) if is_whole else inf

    def widened(sigma: float) -> BenchmarkPoint:
        shape = {share: exp(sigma * NormalDist().inv_cdf(share)) for share in _SHARES}
        outputs = shaped_lengths(count, (1, {}), (mean, shape)).output_tokens
        return replace(point, lengths=lengths._replace(output_tokens=outputs))

    return min([point, *map(widened, _SIGMAS)], key=miss)
