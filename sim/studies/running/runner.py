"""Runs searches side by side. Each sees only its own verdicts, so answers do not depend on where or when they ran."""

from collections import defaultdict, deque
from collections.abc import Generator, Iterable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import islice
from os import PathLike
from pathlib import Path
from pickle import dumps, loads
from queue import Empty, SimpleQueue
from time import process_time
from types import TracebackType
from typing import Any, Self, TypedDict
from warnings import warn

from sim.metrics.records import Progress
from sim.scenario.errors import ScenarioError
from sim.scenario.model import Scenario
from sim.studies.running.inputs import Inputs
from sim.studies.running.job import Job, LastTrace, run_job
from sim.studies.running.objects import pickled
from sim.studies.running.saved import SavedRuns
from sim.studies.running.trial import Trial, Verdict
from sim.studies.running.workers import LocalWorkers, Workers, local_cores

_NOT_PORTABLE = "a policy or one of its options cannot be pickled"

type Search[T] = Generator[list[Trial], list[Verdict], T]
"""Yields the trials that it wants next, and is sent their verdicts."""

# Worker processes take about half a second to start.
WORTH_WORKERS_S = 1.0
REQUEST_S, RUN_S = 25e-6, 5e-3
MOST_RESTARTS = 3
TICK_S = 0.2


class RunOptions(TypedDict, total=False):
    workers: int | None
    """Processes on this machine. Default: one for each core, once the study is large enough to pay for them."""
    dask: Any
    """A Dask scheduler's address, or a `distributed.Client`."""
    checkpoint: str | PathLike[str] | None
    """A file that keeps the finished runs. Default: one in the user's cache, which goes when the study ends."""
    progress: Progress | None
    """Told how many runs are done, and how many have been asked for so far."""


class Runner:
    def __init__(
        self,
        workers: int | None = None,
        dask: Any = None,
        checkpoint: str | PathLike[str] | None = None,
        progress: Progress | None = None,
    ) -> None:
        if workers is not None and not 1 <= workers <= 1024:
            raise ScenarioError("workers must be from 1 to 1,024")
        if workers and dask:
            raise ScenarioError("--workers counts this machine's processes; with --dask, the cluster decides")
        self._count, self._dask, self._progress = workers, dask, progress
        self._saved = SavedRuns(Path(checkpoint)) if checkpoint else None
        self._keeps_checkpoint = bool(checkpoint)
        self._inputs, self._trace = Inputs(), LastTrace()
        self._verdicts: dict[str, Verdict] = {}
        self._unfinished: dict[str, Job] = {}
        self._unsent: deque[Job] = deque()
        self._finished: SimpleQueue[tuple[Job, Workers, Future[Verdict]]] = SimpleQueue()
        self._workers: Workers | None = None
        self._began_s, self._restarts = process_time(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._workers:
            self._workers.close()
        if self._saved and not self._keeps_checkpoint and not (error and self._saved.has_runs):
            self._saved.path.unlink(missing_ok=True)

    def expect(self, work_s: float) -> None:
        """Starts worker processes if so much work would pay for them, or if their number was given."""
        if not (self._dask or self._workers) and (self._count or work_s > WORTH_WORKERS_S):
            self._count = self._count or local_cores()
            self._workers = LocalWorkers(self._count) if self._count > 1 else None

    def resolve(self, scenario: Scenario) -> Scenario:
        return self._inputs.resolve(scenario)

    def run(self, trials: Iterable[Trial]) -> list[Verdict]:
        def ask() -> Search[list[Verdict]]:
            return (yield list(trials))

        return self.search(ask())

    def search[T](self, search: Search[T]) -> T:
        return self.gather([search])[0]

    def gather[T](self, searches: Iterable[Search[T]]) -> list[T]:
        running = list(searches)
        answers: dict[int, T] = {}
        asked: dict[int, list[str]] = {}
        missing: dict[int, set[str]] = {}
        waiting: dict[str, list[int]] = defaultdict(list)
        ready = deque(range(len(running)))
        while len(answers) < len(running):
            if not ready:
                key = self._finish_one()
                for index in waiting.pop(key):
                    missing[index].remove(key)
                    ready.extend(() if missing[index] else [index])
                continue
            index = ready.popleft()
            try:
                search = running[index]
                trials = search.send([self._verdicts[k] for k in asked[index]]) if index in asked else next(search)
            except StopIteration as stop:
                answers[index] = stop.value
                continue
            asked[index] = [self._ask(trial) for trial in trials]
            missing[index] = {key for key in asked[index] if key not in self._verdicts}
            for key in missing[index]:
                waiting[key].append(index)
            ready.extend(() if missing[index] else [index])
        return [answers[index] for index in range(len(running))]

    def _ask(self, trial: Trial) -> str:
        trial = replace(trial, scenario=self._inputs.resolve(trial.scenario))
        was_portable = self._inputs.is_portable
        description, files = self._inputs.describe(trial.scenario)
        if was_portable and not (self._inputs.is_portable or self._dask):
            warn(f"{_NOT_PORTABLE}, so this study runs on one core and saves no runs", stacklevel=1)
        key = sha256(ascii([description, vars(trial) | {"scenario": None, "size": None}]).encode()).hexdigest()
        if not (self._saved or self._verdicts or self._unfinished):
            self._saved = SavedRuns.temporary(key)
        if key not in self._verdicts and key not in self._unfinished:
            if self._saved and (verdict := self._saved.get(key)):
                self._verdicts[key] = verdict
            else:
                self._unfinished[key] = job = Job(key, trial, files)
                self._unsent.append(job)
        return key

    def _finish_one(self) -> str:
        verdict = None
        while verdict is None:
            self._report()
            if self._uses_workers():
                job, verdict = self._from_workers()
            else:
                job = self._unsent.popleft()
                verdict = self._run_here(job)
        self._inputs.check_unchanged()
        if self._saved and self._inputs.is_portable:
            self._saved.add(job.key, verdict)
        self._verdicts[job.key], self._restarts = verdict, 0
        del self._unfinished[job.key]
        self._report()
        return job.key

    def _run_here(self, job: Job) -> Verdict:
        """On a copy of the user's classes, as in a worker, so that their state does not pass from run to run."""
        if self._inputs.has_objects and self._inputs.is_portable:
            with suppress(Exception):  # The original says whether the fault is its own or the copy's.
                return run_job(loads(pickled(job)), self._trace, self._report)
        return run_job(job, self._trace, self._report)

    def _uses_workers(self) -> bool:
        if self._dask:
            self._workers = self._workers or _dask_workers(self._dask)
            return True
        if not self._workers and len(self._unsent) > 1 and self._inputs.is_portable:
            next_up = islice(self._unsent, round(WORTH_WORKERS_S / RUN_S) + 1)
            ahead_s = sum(RUN_S + REQUEST_S * job.trial.size for job in next_up)
            self.expect(max(ahead_s, process_time() - self._began_s))
        return bool(self._workers) and (self._inputs.is_portable or len(self._unsent) < len(self._unfinished))

    def _from_workers(self) -> tuple[Job, Verdict | None]:
        """A job and its verdict, or none if it has to be run again."""
        workers = self._workers
        assert workers
        while self._unsent:
            self._send(self._unsent.popleft(), workers)
        job, sender, future = self._next_finished()
        if sender is not workers:
            return job, None
        if future.cancelled():
            raise ScenarioError("the Dask scheduler went away; run the study again to resume it")
        if (error := future.exception()) is None:
            return job, future.result()
        if isinstance(error, BrokenExecutor):
            self._restart(workers)
            return job, None
        if isinstance(error, ScenarioError):
            raise error
        message = f"a worker could not finish a run: {type(error).__name__}: {error}"
        if type(error).__name__ != "KilledWorker":
            run_job(job, self._trace)  # A fault in the user's policy is raised here, with its own traceback.
            message += ". It runs in this process, so use --workers 1, or name a policy as file.py:Class"
        raise ScenarioError(message) from None

    def _send(self, job: Job, workers: Workers) -> None:
        if not self._inputs.is_portable:
            raise ScenarioError(f"{_NOT_PORTABLE}, so it cannot be sent to a worker")
        future = workers.submit(job, pickled if self._inputs.has_objects else dumps)
        future.add_done_callback(lambda done: self._finished.put((job, workers, done)))

    def _next_finished(self) -> tuple[Job, Workers, Future[Verdict]]:
        while True:
            with suppress(Empty):
                return self._finished.get(timeout=TICK_S)
            self._report()

    def _restart(self, workers: Workers) -> None:
        workers.close()
        self._workers, self._restarts = None, self._restarts + 1
        if self._restarts > MOST_RESTARTS:
            raise ScenarioError("worker processes keep dying, perhaps for lack of memory; try fewer with --workers")
        self._workers, self._unsent = LocalWorkers(self._count or 1), deque(self._unfinished.values())

    def _report(self, *_: int) -> None:
        if self._progress:
            self._progress(len(self._verdicts), len(self._verdicts) + len(self._unfinished))


def _dask_workers(scheduler: object) -> Workers:
    try:
        from sim.studies.running.dask_workers import DaskWorkers
    except ImportError:
        raise ScenarioError("running on a Dask cluster needs Dask: pip install 'servesim[dask]'") from None
    return DaskWorkers(scheduler)
