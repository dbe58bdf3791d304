"""Fits a few constants to a user's own results, and checks them on results that the fit did not see."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from hardware import SETTABLE, Calibration
from sim.calibration import choice, doubts
from sim.calibration.measurement import Measurement
from sim.calibration.replay import KINDS, Bench, ScenarioSource, measure
from sim.calibration.report import CalibrationReport, CheckedPoint, FittedConstant, HoldOut, MedianError, Prediction
from sim.calibration.results.point import BenchmarkPoint
from sim.calibration.sensitivity import Sensitivity, sensitivity
from sim.metrics.fields import Summary
from sim.metrics.records import Progress
from sim.reports.text import counted
from sim.run import scenario_requests, simulate
from sim.scenario.deployment import DeployedPool, deploy
from sim.scenario.errors import ScenarioError
lazy from sim.calibration.results.formats import read_points

MOST_LEFT_OUT_SINGLY, FOLDS = 8, 4
_NEAR_BOUND = 1.01
_LEAST_PROMPT_RATIO = 2

Results = str | PathLike[str] | BenchmarkPoint
Split = tuple[list[Measurement], list[Measurement]]
"""What is fitted to, and what the fit is then checked on."""


def read_benchmark(file: str | PathLike[str]) -> list[BenchmarkPoint]:
    """The points of a result file of `vllm bench serve`, SGLang, GuideLLM or AIPerf, a CSV, or a per-request run."""
    return read_points(Path(file))


def calibrate(
    scenario: ScenarioSource,
    results: Results | Iterable[Results],
    *,
    overrides: Mapping[str, object] | None = None,
    hold_out: bool = True,
    progress: Progress | None = None,
) -> CalibrationReport:
    """Fits a scenario's cost model to result files, or to points from `read_benchmark`. It writes nothing.

    A scenario that is given as a file, or by `overrides` alone, needs no workload. `hold_out=False` saves the time of
    the extra fits that check the calibration.
    """
    bench = Bench.of(scenario, overrides or {})
    pools = deploy(bench.scenario)
    start = _starting_constants(pools)
    sources = [results] if isinstance(results, str | PathLike | BenchmarkPoint) else results
    points = [
        p for source in sources for p in ([source] if isinstance(source, BenchmarkPoint) else read_benchmark(source))
    ]
    doubts.refuse_mixed_deployments(points)
    with TemporaryDirectory() as scratch:
        runner = _Runner(progress, total=len(points) * (choice.ROUNDS + 1))
        cases, unused = _repeat(bench, points, start, Path(scratch), runner)
        measurements = [case.measurement for case in cases]
        method, splits = _splits(cases) if hold_out else ("none", [])
        runner.total = runner.done + len(cases) * choice.ROUNDS + (0 if splits else len(cases))
        runner.total += sum(len(seen) * choice.ROUNDS + len(unseen) for seen, unseen in splits)
        free = choice.free_constants([case.run for case in cases], start)
        fit = partial(choice.fit_few, start=start, free=free, map_runs=runner.map)
        constants = fit(measurements)
        trials = [(fit(seen), unseen) for seen, unseen in splits] or [(constants, measurements)]
        after = {id(m): (m, runner.summary(m, values)) for values, unseen in trials for m in unseen}
        if method == "second_half":
            ((half, summary),) = after.values()
            checked = [_checked(half, cases[0].load, half.summary_of(simulate(half.with_constants(start))), summary)]
        else:
            checked = [_checked(c.measurement, c.load, c.run.summary, after[id(c.measurement)][1]) for c in cases]
    fitted = {name: FittedConstant(start[name], constants[name], _is_at_bound(name, start, constants)) for name in free}
    errors, deployment = _median_errors(checked), _describe(pools)
    files = ", ".join(dict.fromkeys(Path(case.point.name.partition(", ")[0]).name for case in cases))
    return CalibrationReport(
        deployment,
        method,
        checked,
        errors,
        fitted,
        unused,
        warnings=[
            *doubts.mismatches(points, pools),
            *doubts.surprises(checked),
            *doubts.poor_fit(checked, errors, fitted),
        ],
        notes=[*_scenario_notes(pools), *_point_notes(cases)],
        calibration=Calibration(fitted_to=f"{deployment}; {len(cases)} of the points in {files}", constants=constants),
    )


@dataclass(frozen=True)
class _Case:
    point: BenchmarkPoint
    measurement: Measurement
    run: Sensitivity
    load: str
    prompts: tuple[float, ...]
    """The lengths of a short and of a long one."""
    notes: list[str]


@dataclass
class _Runner:
    """Counts runs of the simulator, for the progress bar."""

    progress: Progress | None
    total: int
    done: int = 0

    def map(self, run: Callable[[Any], Any], measurements: Iterable[Any]) -> Iterator[Any]:
        for measurement in measurements:
            yield run(measurement)
            self.count()

    def summary(self, measurement: Measurement, constants: Mapping[str, float]) -> Summary:
        result = simulate(measurement.with_constants(constants))
        self.count()
        return measurement.summary_of(result)

    def count(self) -> None:
        self.done += 1
        if self.progress:
            self.progress(self.done, self.total)


def _starting_constants(pools: Sequence[DeployedPool]) -> dict[str, float]:
    engine = pools[0].config.engine
    start = pools[0].config.cost.resolved_constants(engine)
    for pool in pools:
        if reason := pool.why_it_does_not_fit():
            raise ScenarioError(f"pools.{pool.name}: {reason}")
        if pool.config.cost.kind != "roofline":
            raise ScenarioError(f"pools.{pool.name}.cost.kind: only a roofline has constants to fit; remove the kind")
        if key := next((key for key in ("failures", "autoscale") if getattr(pool.config, key)), None):
            raise ScenarioError(
                f"pools.{pool.name}.{key}: a fit needs the replicas that were up during the benchmark; "
                f"calibrate with a fixed number and no {key}, then name the file in this scenario"
            )
        if pool.config.cost.resolved_constants(engine) != start:
            raise ScenarioError(f"pools.{pool.name}.cost: one calibration serves all pools; give them the same cost")
    return start


def _repeat(
    bench: Bench, points: Sequence[BenchmarkPoint], start: Mapping[str, float], scratch: Path, runner: _Runner
) -> tuple[list[_Case], list[str]]:
    """Runs each point with the constants as they are. Also says which points cannot be used, and why."""
    cases: list[_Case] = []
    unused = []
    for index, point in enumerate(points):
        try:
            reason = point.unusable or doubts.other_decoding(point, bench.scenario)
            reason = reason or bench.why_hits_would_mislead(point)
            case = reason or _case(bench, point, start, scratch / f"{index}.csv")
        except ScenarioError as error:
            raise ScenarioError(f"{point.name}: {error}") from None
        runner.count()
        if isinstance(case, str):
            unused.append(f"{point.name}: {case}")
        elif twin := next((c for c in cases if (c.load, c.point.figures) == (case.load, point.figures)), None):
            unused.append(f"{point.name}: it is a copy of {twin.point.name}")
        else:
            cases.append(case)
    if not cases:
        raise ScenarioError("\n".join(["there is no result to calibrate on", *unused[:5]]))
    return cases, unused


def _case(bench: Bench, point: BenchmarkPoint, start: Mapping[str, float], scratch: Path) -> _Case | str:
    measurement, assumed = bench.repeat(point, scratch)
    run = sensitivity(measurement, start)
    if lost := run.summary.failed + run.summary.truncated:
        return (
            f"the scenario rejects or cuts short {lost:,} of its requests; "
            "check max_model_len, the KV cache, admission and client.timeout_s"
        )
    if not any(getattr(run.summary, field) for field in measurement.figures):
        return "it has no measured figure"
    workload, requests = measurement.scenario.workload, scenario_requests(measurement.scenario)
    rate = workload.rate or (point.load and point.load.rate)
    if workload.concurrency:
        pace = counted(workload.concurrency, "user")
    else:
        pace = f"{rate:.3g}/s" if rate else f"{len(requests):,} {'at once' if workload.arrivals else 'timed'}"
    load = f"{pace}, {requests.input_tokens.mean():.0f}+{requests.output_tokens.mean():.0f}"
    prompts = tuple(np.quantile(requests.input_tokens, [0.1, 0.9]).tolist())
    return _Case(point, measurement, run, load, prompts, [*point.notes, *assumed])


def _splits(cases: Sequence[_Case]) -> tuple[HoldOut, list[Split]]:
    """Repeats of one load are left out together, since each would give the others away."""
    if len(cases) == 1 and (halves := cases[0].point.halves()):
        first, second = (measure(half, cases[0].measurement.scenario) for half in halves)
        return "second_half", [([first], [second])]
    loads = list(dict.fromkeys(case.load for case in sorted(cases, key=lambda c: c.run.summary.mean_batch_size or 0)))
    if len(loads) == 1:
        return "none", []
    folds = len(loads) if len(loads) <= MOST_LEFT_OUT_SINGLY else FOLDS
    return "leave_one_out" if folds == len(loads) else "folds", [
        ([c.measurement for c in cases if c.load not in out], [c.measurement for c in cases if c.load in out])
        for out in (loads[fold::folds] for fold in range(folds))
    ]


def _checked(measurement: Measurement, load: str, before: Summary, after: Summary) -> CheckedPoint:
    figures = {
        kind: Prediction(field, measured, getattr(before, field), getattr(after, field))
        for kind, fields in KINDS.items()
        for field, measured in measurement.figures.items()
        if field in fields and getattr(before, field) and getattr(after, field)
    }
    return CheckedPoint(measurement.name, load, figures)


def _median_errors(points: Sequence[CheckedPoint]) -> dict[str, MedianError]:
    return {
        kind: MedianError(
            median(abs(figure.before / figure.measured - 1) for figure in figures),
            median(abs(figure.after / figure.measured - 1) for figure in figures),
        )
        for kind in KINDS
        if (figures := [point.figures[kind] for point in points if kind in point.figures])
    }


def _is_at_bound(name: str, start: Mapping[str, float], constants: Mapping[str, float]) -> bool:
    """A constant that began there and stayed says nothing of the results."""
    low, high = SETTABLE[name].low * _NEAR_BOUND, SETTABLE[name].high / _NEAR_BOUND
    return constants[name] < low <= start[name] or start[name] <= high < constants[name]


def _describe(pools: Sequence[DeployedPool]) -> str:
    parts = [f"{pool.gpus} x {pool.shard.gpu.name} with {pool.config.engine} at tp {pool.shard.tp}" for pool in pools]
    return f"{pools[0].shard.model.name} in {pools[0].shard.weight_dtype} on {' and '.join(parts)}"


def _scenario_notes(pools: Sequence[DeployedPool]) -> Iterator[str]:
    if any(pool.config.cost.calibration for pool in pools):
        yield "The fit starts from the scenario's calibration, which may already have seen these results"
    if any(pool.config.speculative for pool in pools):
        yield "The scenario's acceptance_rate is taken as measured; an error in it passes into the constants"
    if any(pool.config.cost.extra_step_ms for pool in pools):
        yield "The fit counts the scenario's extra_step_ms, which the new file does not hold; keep it when you name it"
    if any(pool.config.cost.constants for pool in pools):
        yield "The scenario's cost.constants would replace those of the new file; remove them when you name it"


def _point_notes(cases: Sequence[_Case]) -> Iterator[str]:
    # At one length, a prefill's fixed cost cannot be told from its cost a token, and the check would not show it.
    prompts = [length for case in cases for length in case.prompts]
    if max(prompts) < _LEAST_PROMPT_RATIO * min(prompts):
        yield f"Prompts are replayed at about {median(prompts):,.0f} tokens; measure another length to predict one"
    for note in dict.fromkeys(note for case in cases for note in case.notes):
        first, *others = (case.point.name for case in cases if note in case.notes)
        yield f"{first}{f' and {len(others)} more' if others else ''}: {note}"
