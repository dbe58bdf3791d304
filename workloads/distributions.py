"""Distributions of think times. Those of lengths narrow them to whole tokens."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, Tag, model_validator

from workloads.fields import Duration, LogSpread, Seconds, Section, chosen_by, format_number

_NORMAL_P90 = 1.2815515655446004


class Distribution(Section):
    min: Seconds | None = Field(None, description="Smaller draws are raised to this.")
    max: Seconds | None = Field(None, description="Larger draws are lowered to this.")

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"`min` ({self.min}) is above `max` ({self.max}); swap them")
        return self

    def draw(self, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
        """More draws begin with the same ones."""
        return self._unbounded(rng, count).clip(self.min or 0, self.max)

    def _unbounded(self, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
        raise NotImplementedError

    def describe(self) -> str:
        """Only its centre, so that a whole workload fits on a line."""
        return next(f"{key} {format_number(value)}" for key, value in self if value and key in ("mean", "median"))


class Uniform(Distribution):
    """Every value from `min` to `max` equally often."""

    dist: Literal["uniform"] = Field("uniform", description="The distribution's name.")
    min: Seconds = Field(description="The smallest value.")
    max: Seconds = Field(description="The largest value.")

    def _unbounded(self, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
        return rng.uniform(self.min, self.max, count)

    def describe(self) -> str:
        return f"uniform {format_number(self.min)}-{format_number(self.max)}"


class Lognormal(Distribution):
    """Values whose logarithm is normal."""

    dist: Literal["lognormal"] = Field("lognormal", description="The distribution's name.")
    mean: Duration | None = Field(None, description="The mean before bounds; or give `median`.")
    median: Duration | None = Field(None, description="The median; or give `mean`.")
    sigma: LogSpread | None = Field(None, description="The standard deviation of the natural logarithm; or give `p90`.")
    p90: Duration | None = Field(None, description="The 90th percentile, beside `median`; or give `sigma`.")

    @model_validator(mode="after")
    def _check_figures(self) -> Self:
        for pair in (("mean", "median"), ("sigma", "p90")):
            if len(self.given(*pair)) != 1:
                raise ValueError(f"a lognormal takes either `{pair[0]}` or `{pair[1]}`; give exactly one")
        if self.p90 is not None and (self.median is None or self.p90 < self.median):
            raise ValueError("`p90` needs a `median` that is no larger")
        return self

    def _unbounded(self, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
        log_centre = math.log(self.median or self.mean or 1)
        sigma = (math.log(self.p90) - log_centre) / _NORMAL_P90 if self.p90 else self.sigma or 0
        return rng.lognormal(log_centre - sigma**2 / 2 if self.mean else log_centre, sigma, count)


class Exponential(Distribution):
    """Memoryless values."""

    dist: Literal["exponential"] = Field("exponential", description="The distribution's name.")
    mean: Duration = Field(description="The mean before bounds.")

    def _unbounded(self, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
        return rng.exponential(self.mean, count)


ThinkTime = Annotated[
    Annotated[Seconds, Tag("<number>")]
    | Annotated[Uniform, Tag("<uniform>")]
    | Annotated[Lognormal, Tag("<lognormal>")]
    | Annotated[Exponential, Tag("<exponential>")],
    chosen_by("dist", "give seconds, or a mapping with `dist`: uniform, lognormal or exponential"),
]


def draw_seconds(time: float | Distribution, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
    return time.draw(rng, count) if isinstance(time, Distribution) else np.full(count, float(time))
