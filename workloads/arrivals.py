"""Arrival processes of an open loop."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workloads.errors import WorkloadError
from workloads.limits import MAX_REQUESTS
from workloads.load import Load
from workloads.streams import Stream, Streams


@dataclass(frozen=True)
class Arrivals:
    """The times at which a load's conversations start. A single request is a conversation of one turn."""

    load: Load
    streams: Streams
    mean_turns: float = 1
    starts_at_zero: bool = True
    """Otherwise a random process starts after a gap, so that the tenants of a mix do not open with a burst."""

    def first(self, count: int) -> NDArray[np.float64]:
        """`count` times in seconds. A larger count begins with the same ones."""
        load, times = self.load, np.zeros(count)
        if load.rate is None:
            return times
        if load.arrivals == "constant":
            times[:] = np.arange(count)
        else:
            shape, rng = load.burstiness or 1, self.streams(Stream.ARRIVALS)
            drawn = times[int(self.starts_at_zero) :]
            np.cumsum(rng.standard_gamma(shape, len(drawn)) / shape, out=drawn)
        times /= load.rate / self.mean_turns
        if load.schedule is None:
            return times
        return np.maximum.accumulate(load.schedule.real_s(times))  # Rounding must not swap neighbours.

    def within(self, duration_s: float) -> NDArray[np.float64]:
        """The times before `duration_s`."""
        assert self.load.rate is not None
        steady_s = self.load.schedule.steady_s(duration_s) if self.load.schedule else duration_s
        expected = self.load.rate * steady_s
        if expected > MAX_REQUESTS:
            raise WorkloadError(
                f"that is about {expected:,.0f} requests, past the limit of {MAX_REQUESTS:,}; "
                "lower workload.duration_s or workload.rate"
            )
        count = math.ceil(1.05 * expected / self.mean_turns) + 100
        while (times := self.first(count))[-1] < duration_s:
            count *= 2
        return times[: np.searchsorted(times, duration_s)]
