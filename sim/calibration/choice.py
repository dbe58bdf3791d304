"""Which constants a calibration fits, and how firmly it holds them."""

from collections.abc import Mapping, Sequence
from functools import cache

from hardware import ENGINES, SETTABLE, SUCCESSORS
from sim.calibration.fit import Map, fit_constants
from sim.calibration.measurement import Measurement
from sim.calibration.sensitivity import Sensitivity

PULL = 0.5
ROUNDS = 3
# TTFT is often far off for reasons that no constant holds, such as the waves in which requests are admitted. Beside a
# steadier figure it is therefore soon discounted, or the fit would bend step times to match it.
REACH, SIDE_REACH = 2.5, 0.7

# One constant for each way in which a server can be faster or slower than the defaults, with how far servers differ in
# it, as a standard deviation of its logarithm. They differ little in what the GPU reaches, and much in their hosts.
_SPREADS = {
    "weight_bandwidth": 0.12,
    "expert_spread": 0.15,
    "flops_16": 0.16,
    **dict.fromkeys(("unpacked_bandwidth", "kv_bandwidth", "kv_8bit_bandwidth", "expert_bandwidth"), 0.2),
    **dict.fromkeys(("flops_8", "flops_4", "flops_unpacked", "attention_flops"), 0.25),
    **dict.fromkeys(("sublayer_us", "routing_us", "expert_flops"), 0.3),
    "activation_passes": 0.4,
    **dict.fromkeys(("link_bandwidth", "pcie_bandwidth", "network_bandwidth"), 0.45),
    **dict.fromkeys(("pcie_latency_us", "kv_unpack_flops", "weight_unpack_ps"), 0.8),
    **{f"{engine}_prefill_launch_us": 0.8 for engine in ENGINES},
    **dict.fromkeys(("request_ms", "lag_steps"), 1.0),
    **dict.fromkeys(("sequence_us", "overlapped_sequence_us"), 1.5),
}
_LEAST_EFFECT = 0.01


def fit_few(
    measurements: Sequence[Measurement], start: Mapping[str, float], free: Sequence[str], map_runs: Map
) -> dict[str, float]:
    """Rounded as they will be saved, so that what is checked is what is used."""
    values = fit_constants(
        measurements,
        start=start,
        free=free,
        spreads=_SPREADS,
        pull=PULL,
        rounds=ROUNDS,
        reach=REACH,
        side_reach=SIDE_REACH,
        map_runs=map_runs,
    )
    return {**start, **{name: float(f"{values[name]:.4g}") for name in free}}


def free_constants(runs: Sequence[Sensitivity], constants: Mapping[str, float]) -> list[str]:
    """Those that these runs feel, which leaves out other engines, other precisions and parts that are not there."""
    # An earlier calibration keeps the constants that it was fitted with.
    unused = {new if old in constants else old for old, new in SUCCESSORS.items()}
    names = (name for name in _SPREADS if name not in unused)
    return [name for name in names if any(_effect(run, constants, name) > _LEAST_EFFECT for run in runs)]


def _effect(run: Sensitivity, constants: Mapping[str, float], name: str) -> float:
    """The largest change in a figure as the constant crosses the middle half of its range."""
    low, high = SETTABLE[name].low, SETTABLE[name].high

    def figures(share: float) -> dict[str, float]:
        trial = {**constants, name: low * (high / low) ** share}
        return run.predict(cache(lambda deployment: deployment.priced(trial)))

    one, other = figures(0.25), figures(0.75)
    return max((abs(other[field] / value - 1) for field, value in one.items() if value), default=0)
