"""The files of a study."""

import json
from os import PathLike
from pathlib import Path

from sim.reports.displayed import FigureFormat, check_report_folder, save_with_report
from sim.reports.writing import Writer
from sim.scenario.files import scenario_yaml
from sim.studies.answers import Capacity, Plan, Sweep
from sim.studies.compare import Comparison
lazy from sim.reports.tables import spreadsheet_safe

Study = Sweep | Capacity | Plan | Comparison
WINNER_FILE = "scenario.yaml"


def check_study_folder(kind: type, folder: Path, *, overwrite: bool) -> None:
    check_report_folder(folder, [*_names(kind), *([WINNER_FILE] if kind is Plan else [])], overwrite=overwrite)


def save_study(
    study: Study, folder: str | PathLike[str], *, figure_format: FigureFormat = "svg", overwrite: bool = False
) -> None:
    """Writes NAME.json, NAME.csv, report.html and its figures, and a plan's winner as scenario.yaml."""
    writers: list[Writer] = [
        lambda path: path.write_text(json.dumps(study.as_data(), indent=2) + "\n", "utf-8"),
        lambda path: spreadsheet_safe(study.table).write_csv(path),
    ]
    files = dict(zip(_names(type(study)), writers, strict=True))
    if isinstance(study, Plan) and (winner := study.winner):  # With none, a scenario.yaml stays: it may be the input.
        files[WINNER_FILE] = lambda path: path.write_text(scenario_yaml(winner.scenario), "utf-8")
    save_with_report(study, Path(folder), files, figure_format=figure_format, overwrite=overwrite)


def _names(kind: type) -> list[str]:
    stem = kind.__name__.lower()
    return [f"{stem}.json", f"{stem}.csv"]
