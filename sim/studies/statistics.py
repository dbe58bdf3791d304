"""Means over seeds, and their intervals."""

from collections.abc import Sequence
from math import sqrt

import numpy as np
lazy from scipy.special import stdtrit

from sim.metrics.fields import Summary, numeric_fields
from sim.scenario.errors import ScenarioError
from sim.studies.answers import Figures
from sim.studies.running.trial import Verdict

CONFIDENCE = 0.95
MAX_RUNS = 10_000


def check_seeds(seeds: int, runs_a_seed: int) -> None:
    if not 1 <= seeds <= MAX_RUNS / runs_a_seed:
        raise ScenarioError(f"seeds must be from 1 to {MAX_RUNS // runs_a_seed:,}")


def t_quantile(samples: int) -> float:
    """The standard errors on each side of a mean that make its interval."""
    return float(stdtrit(samples - 1, (1 + CONFIDENCE) / 2))


def margin(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) / sqrt(len(values)) * t_quantile(len(values)) if len(values) > 1 else 0.0


def mean_figures(verdicts: Sequence[Verdict]) -> Figures:
    """A figure that some run lacks is None."""
    return {
        name: None
        if None in values
        else values[0]
        if len(set(values)) == 1
        else sum(filter(None, values)) / len(values)
        for name, values in _columns(verdicts).items()
    }


def figure_margins(verdicts: Sequence[Verdict]) -> Figures:
    if len(verdicts) < 2:
        return {}
    columns = _columns(verdicts)
    errors = np.array(list(columns.values()), np.float64).std(axis=1, ddof=1) / sqrt(len(verdicts))
    margins = (errors * t_quantile(len(verdicts))).tolist()
    return {name: None if np.isnan(each) else each for name, each in zip(columns, margins, strict=True)}


def _columns(verdicts: Sequence[Verdict]) -> dict[str, list[float | None]]:
    numeric = [name for name in numeric_fields() if name != "format_version"]
    runs = [_numbers(verdict.summary, numeric) for verdict in verdicts if verdict.summary]
    names = dict.fromkeys(name for run in runs for name in run)
    return {name: [run.get(name, 0 if name.startswith("counter_") else None) for run in runs] for name in names}


def _numbers(summary: Summary, numeric: list[str]) -> Figures:
    return {name: getattr(summary, name) for name in numeric} | (summary.model_extra or {})
