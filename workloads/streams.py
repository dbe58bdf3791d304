"""A random stream for each thing drawn, so that changing one leaves the others."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """Workloads own the numbers below 100."""

    ARRIVALS = 0
    INPUT_TOKENS = 1
    OUTPUT_TOKENS = 2
    TRACE_ROWS = 3
    TURNS = 4
    FOLLOWUP_TOKENS = 5
    THINK_TIMES = 6
    SYSTEM_PROMPTS = 7


@dataclass(frozen=True)
class Streams:
    seed: int
    tenant: str = ""

    def __call__(self, stream: Stream) -> np.random.Generator:
        """The stream from its start. A tenant's depends on its name, and not on the other tenants."""
        return np.random.default_rng([self.seed, stream.value, *map(ord, self.tenant)])
