"""Where jobs run: in processes on this machine, or on a Dask cluster."""

import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from threading import Thread
from time import sleep
from typing import Protocol

lazy from loky import ProcessPoolExecutor, cpu_count

from sim.studies.running.job import Job, run_pickled
from sim.studies.running.trial import Verdict

Pickle = Callable[[object], bytes]


class Workers(Protocol):
    def submit(self, job: Job, pickle: Pickle) -> Future[Verdict]: ...

    def close(self) -> None: ...


def local_cores() -> int:
    """Those that this process may use, within its container's quota."""
    return int(cpu_count())


class LocalWorkers:
    """Loky's processes do not import the user's script, which therefore needs no `__main__` guard."""

    def __init__(self, count: int) -> None:
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
        self._executor = ProcessPoolExecutor(count, initializer=_end_with, initargs=(os.getpid(),), env=one_thread)
        self._executor.submit(int)  # They start with the first task, and can do so while jobs are prepared.

    def submit(self, job: Job, pickle: Pickle) -> Future[Verdict]:
        future: Future[Verdict] = Future()
        try:
            future = self._executor.submit(run_pickled, pickle(job))
        except BrokenExecutor as error:  # A worker died between jobs.
            future.set_exception(error)
        return future

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """A study that is killed cannot stop its workers."""

    def watch() -> None:
        while os.getppid() == parent:
            sleep(1)
        os._exit(1)

    if os.name == "posix":  # Elsewhere a launcher may stand between the two.
        Thread(target=watch, daemon=True).start()
