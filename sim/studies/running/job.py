"""A trial as it is run, in this process or in a worker's."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from pickle import loads

from sim.metrics.records import Progress
from sim.run import scenario_requests
from sim.scenario.errors import ScenarioError
from sim.studies.running.trial import Trial, Verdict, run_trial
from workloads import Requests


@dataclass(frozen=True)
class Job:
    key: str
    """A digest of all that decides its verdict."""
    trial: Trial
    files: Mapping[Path, str]
    """Each file that it needs, with its digest."""


class LastTrace:
    """Keeps a trace's requests from run to run, since reading a long one takes longer than running its peak."""

    def __init__(self) -> None:
        self._kept: tuple[object, Requests] | None = None

    def requests(self, job: Job) -> Requests | None:
        scenario = job.trial.scenario
        if not (scenario.workload.trace or job.trial.excerpt_s or job.trial.lone_requests):
            return None
        key = scenario.workload, scenario.seed, job.files
        if not self._kept or self._kept[0] != key:
            self._kept = None
            self._kept = key, scenario_requests(scenario)
        return self._kept[1]


_WORKERS_TRACE = LastTrace()


def run_job(job: Job, trace: LastTrace, progress: Progress | None = None) -> Verdict:
    try:
        requests = trace.requests(job)
    except ScenarioError as error:
        return Verdict(None, str(error))
    with _fresh_imports({str(path) for path in job.files if path.suffix == ".py"}):
        return run_trial(job.trial, progress, requests)


def run_in_worker(job: Job) -> Verdict:
    with redirect_stdout(sys.stderr):  # A policy's prints must not spoil the answer.
        verdict = run_job(job, _WORKERS_TRACE)
    if verdict.result:  # Without the copies of the user's classes, since the client has the originals.
        return replace(verdict, result=replace(verdict.result, scenario=None, pools=[]))  # type: ignore[arg-type]
    return verdict


def run_pickled(payload: bytes) -> Verdict:
    return run_in_worker(loads(payload))


@contextmanager
def _fresh_imports(files: set[str]) -> Iterator[None]:
    """A policy imports the modules beside it as they are now, and not as an earlier run found them."""

    def take_out() -> dict[str, object]:
        modules = list(sys.modules.items()) if len(files) > 1 else []
        names = [name for name, module in modules if getattr(module, "__dict__", {}).get("__file__") in files]
        return {name: sys.modules.pop(name) for name in names if name != "__main__"}

    search_path, hidden = list(sys.path), take_out()
    try:
        yield
    finally:
        take_out()
        sys.modules.update(hidden)  # type: ignore[arg-type]
        sys.path[:] = search_path
