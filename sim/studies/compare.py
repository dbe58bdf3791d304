"""Several policies or deployments on the same requests, with paired differences and their confidence intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import isfinite, sqrt
from statistics import fmean, stdev
from typing import Any, Literal, Unpack

from pydantic_core import to_jsonable_python
lazy from polars import DataFrame

from sim.metrics.fields import Summary, numeric_fields
from sim.reports.displayed import Displayed
from sim.reports.field_names import field_label
from sim.reports.text import figure
from sim.result import Result
from sim.run import scenario_requests
from sim.scenario.errors import ScenarioError, suggestion
from sim.scenario.model import Scenario
from sim.studies.answers import FORMAT_VERSION, table_of
from sim.studies.bootstrap import BlockBootstrap
from sim.studies.grid import Vary, combinations
from sim.studies.pace import is_replayed
from sim.studies.running.runner import Runner, RunOptions
from sim.studies.running.trial import Trial
from sim.studies.statistics import CONFIDENCE, check_seeds, t_quantile

DEFAULT_METRICS = (
    "output_throughput", "mean_ttft_ms", "p99_ttft_ms", "mean_tpot_ms", "p99_itl_ms", "mean_e2el_ms", "p99_e2el_ms",
    "slo_attainment", "cost_per_million_output_tokens",
)  # fmt: skip

Verdict = Literal["baseline", "higher", "lower", "within noise", "identical", "no interval"]


@dataclass(frozen=True)
class Row:
    """One figure of one variant: its mean over the seeds, and its difference from the baseline's."""

    metric: str
    variant: str
    value: float | None
    verdict: Verdict
    difference: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None


@dataclass(frozen=True)
class Comparison(Displayed):
    baseline: str
    method: Literal["seeds", "block_bootstrap"]
    samples: int
    """How many seeds, or blocks of time, the intervals rest on."""
    confidence: float
    overloaded: list[str]
    rows: list[Row]
    summaries: dict[str, list[Summary]]
    """Each variant's runs, by seed."""
    notes: list[str] = field(default_factory=list)

    @property
    def answer(self) -> str:
        """In one sentence."""
        baselines = {row.metric: row.value or 0 for row in self.rows if row.verdict == "baseline"}
        clear = [row for row in self.rows if row.verdict in ("higher", "lower")]
        if not clear:
            return f"No figure differs clearly from {self.baseline}'s."
        row = max(clear, key=lambda row: abs(row.difference or 0) / (abs(row.value or 0) + abs(baselines[row.metric])))
        return (
            f"The largest clear difference is in {field_label(row.metric)}: {figure(row.value)} with {row.variant}, "
            f"against {figure(baselines[row.metric])} with {self.baseline}."
        )

    @property
    def table(self) -> DataFrame:
        """The rows of comparison.csv."""
        return table_of(map(vars, self.rows))

    def as_data(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return {"format_version": FORMAT_VERSION, "answer": self.answer, **to_jsonable_python(self)}

    def row(self, metric: str, variant: str) -> Row:
        return {(row.metric, row.variant): row for row in self.rows}[metric, variant]


def variants(base: Scenario | Callable[[dict[str, object]], Scenario], vary: Vary) -> dict[str, Scenario]:
    """Every combination of the values of some dotted keys, each under a name made of its values.

    `base` is a scenario, or a function that makes one from overrides.
    """
    return {
        name: base.with_overrides(overrides) if isinstance(base, Scenario) else base(overrides)
        for name, overrides in combinations(vary).items()
    }


def compare(
    scenarios: Mapping[str, Scenario], *, seeds: int = 5, metrics: Sequence[str] = (), **options: Unpack[RunOptions]
) -> Comparison:
    """The first is the baseline, and its seed the first of `seeds` in a row.

    Where the seed does not change the requests, as with a trace, each runs once and blocks of time are resampled.
    """
    _check(scenarios, seeds, metrics)
    baseline, first = next(iter(scenarios.items()))
    requests = scenario_requests(first)
    resampled = seeds == 1 or is_replayed(first, requests)
    summaries: dict[str, list[Summary]] = {name: [] for name in scenarios}
    results, noted = {}, defaultdict[str, dict[str, None]](dict)
    each_seed = range(first.seed, first.seed + (1 if resampled else seeds))
    for name, summary, notes, result in _runs(scenarios, each_seed, len(requests), options, whole=resampled):
        summaries[name].append(summary)
        for note in notes:
            noted[note][name] = None
        if result:
            results[name] = result
    bootstrap = BlockBootstrap(results, baseline) if resampled else None
    samples = bootstrap.blocks if bootstrap else seeds

    rows = []
    for metric, name in product(_metrics(metrics, summaries), scenarios):
        own, base = _values(summaries[name], metric), _values(summaries[baseline], metric)
        if name == baseline or not (own and base):
            rows.append(
                Row(metric, name, fmean(own) if own else None, "baseline" if name == baseline else "no interval")
            )
        else:
            differences = [a - b for a, b in zip(own, base, strict=True)]
            error = bootstrap.standard_error(name, metric) if bootstrap else stdev(differences) / sqrt(seeds)
            rows.append(_row(metric, name, fmean(own), fmean(differences), error, samples))
    overloaded = [name for name, runs in summaries.items() if 2 * sum(run.overloaded for run in runs) >= len(runs)]
    notes = [
        note if len(names) == len(scenarios) else f"{note} (in {'; '.join(names)})" for note, names in noted.items()
    ]
    return Comparison(
        baseline, "block_bootstrap" if resampled else "seeds", samples, CONFIDENCE, overloaded, rows, summaries, notes
    )


def _runs(
    scenarios: Mapping[str, Scenario], seeds: range, size: int, options: RunOptions, *, whole: bool
) -> Iterator[tuple[str, Summary, list[str], Result | None]]:
    runs = list(product(scenarios, seeds))
    trials = [
        Trial(scenarios[name].with_overrides({"seed": seed}), keeps_result=whole, size=size) for name, seed in runs
    ]
    with Runner(**options) as runner:
        verdicts = runner.run(trials)
    for (name, _), trial, verdict in zip(runs, trials, verdicts, strict=True):
        if verdict.summary is None:
            raise ScenarioError(f"{name}: {verdict.reason}")
        result = verdict.result and replace(verdict.result, scenario=trial.scenario)
        yield name, verdict.summary, verdict.notes, result


def _row(metric: str, variant: str, value: float, difference: float, standard_error: float, samples: int) -> Row:
    if samples < 2 or not isfinite(standard_error):
        return Row(metric, variant, value, "no interval", difference)
    margin = standard_error * t_quantile(samples)
    verdict: Verdict = "within noise" if abs(difference) <= margin else "higher" if difference > 0 else "lower"
    if max(abs(difference), margin) <= 1e-12 * abs(value):
        verdict = "identical"
    return Row(metric, variant, value, verdict, difference, difference - margin, difference + margin)


def _check(scenarios: Mapping[str, Scenario], seeds: int, metrics: Sequence[str]) -> None:
    if len(scenarios) < 2:
        raise ScenarioError("give two or more things to compare: several scenario files, or --vary KEY=A,B")
    check_seeds(seeds, len(scenarios))
    (baseline, first), *others = scenarios.items()
    for name, scenario in others:
        if scenario.workload != first.workload and not scenario_requests(first).same_as(
            scenario_requests(scenario.with_overrides({"seed": first.seed}))
        ):
            raise ScenarioError(f"{baseline} and {name} have different requests; a comparison needs one workload")
    _check_metrics([metric for metric in metrics if not metric.startswith(("counter_", "pool_", "tenant_"))], [])


def _check_metrics(metrics: Sequence[str], extra_fields: list[str]) -> None:
    known = numeric_fields() + extra_fields
    for metric in metrics:
        if metric not in known:
            raise ScenarioError(f"{metric} is not a result field; {suggestion(metric, known)}")


def _metrics(asked: Sequence[str], summaries: dict[str, list[Summary]]) -> list[str]:
    """Failures are always shown, since latencies leave them out."""
    _check_metrics(asked, [name for runs in summaries.values() for run in runs for name in run.model_extra or ()])
    shown = list(asked) or [m for m in DEFAULT_METRICS if any(_values(runs, m) for runs in summaries.values())]
    any_failed = any(summary.failed for runs in summaries.values() for summary in runs)
    return list(dict.fromkeys([*(["failed"] if any_failed else []), *shown]))


def _values(runs: list[Summary], metric: str) -> list[float]:
    """Empty unless every run has the figure."""
    values = [getattr(summary, metric, 0 if metric.startswith("counter_") else None) for summary in runs]
    return [] if None in values else [float(value or 0) for value in values]
