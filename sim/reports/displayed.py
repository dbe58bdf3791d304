"""An answer as a page, as figures and in a notebook. Nothing slow is imported until one is asked for."""

import re
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Literal

lazy from matplotlib.figure import Figure

from sim.reports.writing import Writer, check_free, write_together
from sim.scenario.errors import ScenarioError
lazy from sim.reports.page import Page

FigureFormat = Literal["svg", "png"]
FIGURE_FORMATS = ("svg", "png")

# For each kind of answer, the module of sim.reports.pages whose `page` describes it.
_PAGES = {
    "CalibrationReport": "calibration",
    "Capacity": "capacity",
    "Comparison": "comparison",
    "Demo": "demo",
    "Inspection": "inspection",
    "Plan": "plan",
    "Result": "run",
    "Sweep": "sweep",
    "Workload": "workload",
}


class Displayed:
    def figures(self) -> dict[str, Figure]:
        """The report's figures, by name, as new matplotlib figures."""
        return {chart.name: chart.figure() for chart in page_of(self).charts}

    def to_html(self) -> str:
        """The report, as one self-contained page."""
        return page_of(self).html()

    def save_report(
        self, folder: str | PathLike[str], *, figure_format: FigureFormat = "svg", overwrite: bool = False
    ) -> None:
        """Writes report.html, and a file for each figure."""
        save_with_report(self, Path(folder), figure_format=figure_format, overwrite=overwrite)

    def _repr_html_(self) -> str:
        return page_of(self).html(whole=False)


def page_of(answer: object) -> Page:
    modules = [_PAGES[kind.__name__] for kind in type(answer).__mro__ if kind.__name__ in _PAGES]
    if not modules:
        raise TypeError(f"a {type(answer).__name__} has no report; these do: {', '.join(_PAGES)}")
    describe: Callable[[object], Page] = import_module(f"sim.reports.pages.{modules[0]}").page
    return describe(answer)


def report_files(answer: object, figure_format: FigureFormat = "svg", stem: str = "report") -> dict[str, Writer]:
    """Writers for `write_together`: report.html, and report-NAME.svg for each figure."""
    if figure_format not in FIGURE_FORMATS:
        raise ScenarioError(f"figures cannot be written as {figure_format!r}; choose svg or png")
    page = page_of(answer)
    files = {f"{stem}.html": page.html().encode()} | {
        f"{stem}-{chart.name}.{figure_format}": chart.svg if figure_format == "svg" else chart.figure().image("png")
        for chart in page.charts
    }
    return {name: _writer(content) for name, content in files.items()}


def check_report_folder(folder: Path, others: Iterable[str] = (), *, overwrite: bool, stem: str = "report") -> None:
    """Refuses a folder that cannot take a report and those other files, before the work is done."""
    check_free(folder, [*others, f"{stem}.html"], overwrite=overwrite)


def save_with_report(
    answer: object,
    folder: Path,
    others: Mapping[str, Writer | None] | None = None,
    *,
    figure_format: FigureFormat = "svg",
    overwrite: bool = False,
    stem: str = "report",
) -> None:
    """Writes a report and other files, all or none. A file whose writer is None is one that this answer lacks."""
    check_report_folder(folder, others or (), overwrite=overwrite, stem=stem)
    files = {**dict.fromkeys(_earlier_figures(folder, stem)), **(others or {})}
    files |= report_files(answer, figure_format, stem)
    check_free(folder, files, overwrite=overwrite)
    write_together(folder, {name: write for name, write in files.items() if write})
    for name in (name for name, write in files.items() if not write):  # They would pass for this answer's.
        (folder / name).unlink(missing_ok=True)


def _earlier_figures(folder: Path, stem: str) -> list[str]:
    """Only those that the earlier page lists, so that no file of the user's is taken for one."""
    page = folder / f"{stem}.html"
    names = re.findall(r'<figure id="(\w+)">', page.read_text("utf-8", "replace")) if page.is_file() else []
    return [f"{stem}-{name}.{suffix}" for name in names for suffix in FIGURE_FORMATS]


def _writer(content: bytes) -> Writer:
    return lambda path: path.write_bytes(content)
