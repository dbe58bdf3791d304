"""Fits constants by turns: run the simulator, then adjust them on the steps that it recorded."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import log
from typing import Any

import numpy as np
lazy from scipy.optimize import least_squares

from hardware import CONSTANTS, FOLLOWS, SETTABLE
from sim.calibration.measurement import TOLERANCES, Measurement
from sim.calibration.sensitivity import Sensitivity, sensitivity
from sim.metrics.arrays import Floats

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_FITTED = tuple(name for name, constant in CONSTANTS.items() if constant.spread)


def fit_constants(
    measurements: Sequence[Measurement],
    *,
    start: Mapping[str, float] | None = None,
    free: Sequence[str] = _FITTED,
    spreads: Mapping[str, float] | None = None,
    pull: float = 10,
    rounds: int = 4,
    reach: float = 1,
    side_reach: float | None = None,
    map_runs: Map = map,
) -> dict[str, float]:
    """Returns every constant, with the `free` ones fitted within their ranges.

    `start` defaults to the priors. Moving a constant's logarithm from it by its spread costs as much as `pull` ordinary
    errors, which holds it there if the data say little. `spreads` replaces those of the priors, and `map_runs` may be
    an executor's `map`.

    An error counts for less beyond `reach` ordinary errors. A long reach keeps a few measurements that are all far from
    `start` from being taken for outliers. `side_reach` replaces it for all but each measurement's steadiest figure.
    """
    anchor = dict(start or {name: constant.prior for name, constant in CONSTANTS.items()})
    constants, spreads = anchor, spreads or {}
    widths = {name: spreads.get(name, SETTABLE[name].spread) for name in free}
    if given := [name for name in free if not (widths[name] and SETTABLE[name].low)]:
        raise ValueError(f"{given[0]} is set, not fitted; give its value in `start`")
    for _ in range(rounds):
        runs = list(map_runs(partial(sensitivity, constants=constants), measurements))
        constants = adjust(measurements, runs, constants, anchor, widths, pull, reach, side_reach or reach)
    return constants


def adjust(
    measurements: Sequence[Measurement],
    runs: Sequence[Sensitivity],
    constants: Mapping[str, float],
    anchor: Mapping[str, float],
    free: Mapping[str, float],
    pull: float,
    reach: float,
    side_reach: float,
) -> dict[str, float]:
    """`free` gives the spread of each constant that may move."""
    low, high = np.log([[SETTABLE[name].low, SETTABLE[name].high] for name in free]).T
    centre = np.log([min(max(anchor[name], SETTABLE[name].low), SETTABLE[name].high) for name in free])
    # Each row gives how far a constant has moved, less how far the one that it follows has, in its own spreads.
    strain = np.array(
        [[((other == name) - (other == FOLLOWS.get(name))) / free[name] for other in free] for name in free]
    )
    fitted = [
        (m, run, [f for f in m.figures if getattr(run.summary, f)]) for m, run in zip(measurements, runs, strict=True)
    ]
    measured = np.log([m.figures[field] for m, _, fields in fitted for field in fields])
    tolerances = np.array([TOLERANCES[field] for _, _, fields in fitted for field in fields])
    weights = np.array([m.weight for m, _, fields in fitted for _ in fields])
    reaches = np.array(
        [reach if field == _steadiest(run, fields) else side_reach for _, run, fields in fitted for field in fields]
    )
    deployments = {step.deployment: step.deployment for run in runs for step in run.steps} | {
        r.entry: r.entry for r in runs
    }
    # Hashing a deployment is slow, so each one's cost is looked up by identity.
    same = {id(d): deployments[d] for run in runs for d in (run.entry, *(step.deployment for step in run.steps))}

    def values(logs: Floats) -> dict[str, float]:
        return {**constants, **dict(zip(free, np.exp(logs).tolist(), strict=True))}

    def residuals(logs: Floats) -> Floats:
        trial = values(logs)
        built = {id(deployment): deployment.priced(trial) for deployment in deployments.values()}
        predicted = []
        for _, run, fields in fitted:
            figures = run.predict(lambda deployment: built[id(same[id(deployment)])])
            predicted += [log(figures[field]) for field in fields]
        errors = (predicted - measured) / tolerances
        # Cauchy's loss, since some measurements are of setups that their scenarios do not fully describe.
        robust = reaches * np.sign(errors) * np.sqrt(weights * np.log1p((errors / reaches) ** 2))
        return np.concatenate([robust, np.sqrt(pull) * strain @ (logs - centre)])

    first = np.clip(np.log([max(constants[name], SETTABLE[name].low) for name in free]), low + 1e-9, high - 1e-9)
    solution = least_squares(residuals, first, bounds=(low, high), x_scale=high - low, ftol=1e-3, max_nfev=15)
    return values(solution.x)


def _steadiest(run: Sensitivity, fields: Sequence[str]) -> str:
    """The throughput of a paced load is the client's, and says nothing of the server."""
    return min(fields, key=lambda field: (run.paced and field == "output_throughput", TOLERANCES[field]))
