"""Rates that change over time, as factors of `rate`."""

from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, Tag, model_validator

from workloads.fields import Duration, Factor, Seconds, Section, chosen_by

Floats = NDArray[np.float64]
Corners = list[tuple[float, float]]

_DAY_SEGMENTS = 1440
_STEP_S = 1e-12  # A narrower segment is a step.


class Shape(Section):
    """A factor that runs straight from corner to corner.

    Its integral is the steady time: how long the unscheduled rate would take to send as many requests.
    """

    def corners(self) -> Corners:
        """Times from 0, each with its factor. The last factor holds from then on."""
        raise NotImplementedError

    def first_change_s(self) -> float:
        """When the factor first moves; 0 if it never does."""
        return next((at_s for (at_s, factor), (_, later) in pairwise(self.corners()) if later != factor), 0)

    def peak_s(self) -> float:
        """When the factor first reaches its highest."""
        return max(self.corners(), key=lambda corner: corner[1])[0]

    def _segments(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Each segment's start, its factor and steady time there, and its slope."""
        start_s, factor = np.array(self.corners(), dtype=np.float64).T
        width_s = np.diff(start_s)
        slope = np.divide(np.diff(factor), width_s, out=np.zeros(len(width_s)), where=width_s > _STEP_S)
        steady_s = np.cumsum(width_s * (factor[:-1] + factor[1:]) / 2)
        return start_s, factor, np.append(0.0, steady_s), np.append(slope, 0.0)

    def steady_s(self, time_s: float) -> float:
        start_s, factor, steady_s, slope = self._segments()
        at = np.searchsorted(start_s, time_s, side="right") - 1
        into_s = time_s - start_s[at]
        return float(steady_s[at] + into_s * (factor[at] + slope[at] * into_s / 2))

    def real_s(self, steady: Floats) -> Floats:
        """The inverse of `steady_s`; infinite where the factor has fallen to 0 for good."""
        start_s, factor, steady_s, slope = self._segments()
        at = np.searchsorted(steady_s, steady, side="right") - 1
        left = steady - steady_s[at]
        mean_factor = (factor[at] + np.sqrt(np.maximum(factor[at] ** 2 + 2 * slope[at] * left, 0))) / 2
        with np.errstate(over="ignore"):  # A factor next to 0 is as good as 0.
            into_s = np.divide(left, mean_factor, out=np.where(left > 0, np.inf, 0.0), where=mean_factor > 0)
        return np.asarray(start_s[at] + into_s)


class Ramp(Shape):
    """A steady rise or fall."""

    shape: Literal["ramp"] = Field("ramp", description="The schedule's name.")
    over_s: Duration = Field(description="How long the ramp takes.")
    from_factor: Factor = Field(0, description="The factor at the start.")
    to_factor: Factor = Field(1, description="The factor at the end, and from then on.")

    def corners(self) -> Corners:
        return [(0, self.from_factor), (self.over_s, self.to_factor)]


class Spike(Shape):
    """Another rate for a while."""

    shape: Literal["spike"] = Field("spike", description="The schedule's name.")
    at_s: Seconds = Field(description="When the spike starts.")
    for_s: Duration = Field(description="How long it lasts.")
    factor: Factor = Field(description="The factor meanwhile.")

    def corners(self) -> Corners:
        end_s = self.at_s + self.for_s
        return [(0, 1), (self.at_s, 1), (self.at_s, self.factor), (end_s, self.factor), (end_s, 1)]


class Day(Shape):
    """A cosine that starts at its trough, repeats, and averages `rate`."""

    shape: Literal["day"] = Field("day", description="The schedule's name.")
    peak_factor: float = Field(ge=1, le=2, description="The factor at the peak. The trough is as far below 1.")
    period_s: Duration = Field(86_400, description="The length of a day.")

    def corners(self) -> Corners:
        phase = np.linspace(0, 1, _DAY_SEGMENTS + 1)
        factor = 1 - (self.peak_factor - 1) * np.cos(2 * np.pi * phase)
        return list(zip(phase * self.period_s, factor, strict=True))

    def steady_s(self, time_s: float) -> float:
        into_s = time_s % self.period_s
        return time_s - into_s + super().steady_s(into_s)

    def real_s(self, steady: Floats) -> Floats:
        into_s = steady % self.period_s
        return steady - into_s + np.minimum(super().real_s(into_s), self.period_s)


class Points(Shape):
    """Straight lines through given points. Two at one time make a step."""

    shape: Literal["points"] = Field("points", description="The schedule's name.")
    points: list[tuple[Seconds, Factor]] = Field(min_length=1, description="Pairs of seconds and factor, in order.")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        for (earlier_s, _), (later_s, _) in pairwise(self.points):
            if later_s < earlier_s:
                raise ValueError(f"the point at {later_s:g} s follows the one at {earlier_s:g} s; put them in order")
        return self

    def corners(self) -> Corners:
        return [(0, self.points[0][1]), *self.points]


Schedule = Annotated[
    Annotated[Ramp, Tag("<ramp>")]
    | Annotated[Spike, Tag("<spike>")]
    | Annotated[Day, Tag("<day>")]
    | Annotated[Points, Tag("<points>")],
    chosen_by("shape", "give a mapping with `shape`: ramp, spike, day or points"),
]
