"""Writes an answer's files."""

from os import PathLike
from pathlib import Path

from sim.reports.displayed import FigureFormat, check_report_folder, save_with_report
from sim.reports.writing import Writer
from sim.reports.writing import write_together as write_together
from sim.result import Result
from sim.scenario.files import scenario_yaml
lazy from sim.reports.perfetto import write_timeline
lazy from sim.reports.tables import spreadsheet_safe

RUN_FILES = ("summary.json", "scenario.yaml", "requests.csv", "steps.csv", "tenants.csv", "timeline.json")


def check_folder(folder: Path, *, overwrite: bool) -> None:
    """Refuses a folder that cannot take the files, so that a long run need not be made to find out."""
    check_report_folder(folder, RUN_FILES, overwrite=overwrite)


def save_result(
    result: object,
    folder: str | PathLike[str],
    *,
    overwrite: bool = False,
    figure_format: FigureFormat = "svg",
    perfetto: bool = False,
) -> None:
    """Writes report.html and its figures for any answer: all the files or none, and over nothing unless asked.

    A run also gets summary.json, scenario.yaml, requests.csv and, where there are any, steps.csv and tenants.csv.
    `perfetto` adds its timeline.json.
    """
    others = dict.fromkeys(RUN_FILES) | _run_files(result, perfetto) if isinstance(result, Result) else {}
    save_with_report(result, Path(folder), others, figure_format=figure_format, overwrite=overwrite)


def _run_files(result: Result, perfetto: bool) -> dict[str, Writer]:
    writers: dict[str, Writer] = {
        "summary.json": lambda path: path.write_text(result.summary.model_dump_json(indent=2) + "\n", "utf-8"),
        "scenario.yaml": lambda path: path.write_text(scenario_yaml(result.scenario), "utf-8"),
        "requests.csv": lambda path: spreadsheet_safe(result.requests).write_csv(path),
    }
    if result.step_log:
        writers["steps.csv"] = lambda path: spreadsheet_safe(result.steps).write_csv(path)
    if result.outcomes.requests.tenant:
        writers["tenants.csv"] = lambda path: spreadsheet_safe(result.tenants).write_csv(path)
    if perfetto:
        writers["timeline.json"] = lambda path: write_timeline(result, path)
    return writers
