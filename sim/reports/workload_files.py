"""Writes a workload as a figure or a native trace: whole or not at all, and over nothing unless asked."""

from os import PathLike
from pathlib import Path
from typing import Any

lazy import polars as pl

from sim.reports.files import write_together
from sim.scenario.errors import ScenarioError
from sim.studies.workload_profile import Workload, profile_workload
from workloads import WorkloadError
lazy from sim.reports.tables import spreadsheet_safe
lazy from sim.reports.workload_plot import workload_figure
lazy from workloads.traces import native_table, replay_keys

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
TRACE_SUFFIXES = (".csv", ".jsonl", ".parquet")


def check_file(path: Path, suffixes: tuple[str, ...], *, overwrite: bool) -> None:
    if path.suffix.lower() not in suffixes:
        raise ScenarioError(f"{path}: end the name with {', '.join(suffixes[:-1])} or {suffixes[-1]}")
    if path.exists() and not overwrite:
        raise ScenarioError(f"{path} already exists; choose another name, or pass --overwrite")


def plot_workload(workload: Workload, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Draws its rate, lengths, burstiness and best prefix hit rate."""
    check_file(path := Path(path), PLOT_SUFFIXES, overwrite=overwrite)
    write_together(path.parent, {path.name: workload_figure(workload, profile_workload(workload)).savefig})


def save_trace(workload: Workload, path: str | PathLike[str], *, overwrite: bool = False) -> dict[str, Any]:
    """Writes a native trace, and returns the `workload` section that replays it."""
    check_file(path := Path(path), TRACE_SUFFIXES, overwrite=overwrite)
    try:
        table = native_table(workload.requests)
    except WorkloadError as error:
        raise ScenarioError(f"{path}: {error}") from None

    def write_csv(target: Path) -> None:
        spaced_ids = pl.col(pl.List(pl.Int64)).cast(pl.List(pl.String)).list.join(" ")
        spreadsheet_safe(table).with_columns(pl.format("[{}]", spaced_ids)).write_csv(target)

    writers: dict[str, Any] = {".csv": write_csv, ".jsonl": table.write_ndjson, ".parquet": table.write_parquet}
    write_together(path.parent, {path.name: writers[path.suffix.lower()]})
    return {"trace": str(path), **replay_keys(workload.requests)}
