"""Distributions of whole numbers: prompt and output lengths, and turns."""

from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, Tag

from workloads.distributions import Distribution, Exponential, Lognormal, Uniform
from workloads.fields import Section, TokenAverage, TokenCount, chosen_by, format_number
from workloads.limits import MAX_TOKENS


class FixedLength(Section):
    """The same length for every request."""

    dist: Literal["fixed"] = Field("fixed", description="The distribution's name.")
    value: TokenCount = Field(description="The length, in tokens.")


class UniformLength(Uniform):
    """Every length from `min` to `max`, both included, equally often."""

    min: TokenCount = Field(description="The shortest length, in tokens.")
    max: TokenCount = Field(description="The longest length, in tokens.")

    def _unbounded(self, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
        return rng.integers(self.min, self.max, size=count, endpoint=True).astype(np.float64)


class _Bounded(Distribution):
    min: TokenCount | None = Field(None, description="Shorter draws are raised to this.")
    max: TokenCount | None = Field(None, description="Longer draws are lowered to this.")


class LognormalLength(_Bounded, Lognormal):
    """Lengths whose logarithm is normal."""

    mean: TokenAverage | None = Field(None, description="The mean before bounds, in tokens; or give `median`.")
    median: TokenAverage | None = Field(None, description="The median, in tokens; or give `mean`.")


class ExponentialLength(_Bounded, Exponential):
    """Memoryless lengths."""

    mean: TokenAverage = Field(description="The mean before bounds, in tokens.")


Length = Annotated[
    Annotated[TokenCount, Tag("<number>")]
    | Annotated[FixedLength, Tag("<fixed>")]
    | Annotated[UniformLength, Tag("<uniform>")]
    | Annotated[LognormalLength, Tag("<lognormal>")]
    | Annotated[ExponentialLength, Tag("<exponential>")],
    chosen_by("dist", "give a whole number, or a mapping with `dist`: fixed, uniform, lognormal or exponential"),
]


def draw_lengths(length: Length, rng: np.random.Generator, count: int) -> NDArray[np.int64]:
    if isinstance(length, Distribution):
        return np.rint(length.draw(rng, count)).clip(1, MAX_TOKENS).astype(np.int64)
    return np.full(count, length if isinstance(length, int) else length.value, dtype=np.int64)


def describe_length(length: Length) -> str:
    if isinstance(length, Distribution):
        return length.describe()
    return format_number(length if isinstance(length, int) else length.value)
