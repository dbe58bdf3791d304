"""What the commands that make many runs share: where the runs go, and where the answer does."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from rich.console import RenderableType

from servesim.console import show, working
from servesim.flags import AsJSON, with_flags_of
from servesim.report_flags import FiguresAs
from sim.reports.study_files import Study, check_study_folder, save_study
from sim.studies.running.runner import RunOptions

_RUNNING = "Running"


@dataclass(frozen=True)
class StudyFlags:
    as_json: AsJSON = False
    out: Annotated[Path | None, typer.Option(help="A folder for the report, and the answer as JSON and CSV.")] = None
    figures: FiguresAs = "svg"
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier answer in --out.")] = False
    workers: Annotated[
        int | None, typer.Option(help="Processes to run on. Default: one a core.", rich_help_panel=_RUNNING)
    ] = None
    dask: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.", rich_help_panel=_RUNNING)
    ] = None
    checkpoint: Annotated[
        Path | None, typer.Option(help="A file that keeps finished runs for later studies.", rich_help_panel=_RUNNING)
    ] = None

    def answer[S: Study](
        self, kind: type[S], study: Callable[[RunOptions], S], text: Callable[[S], RenderableType], file: object = None
    ) -> None:
        if self.out:
            check_study_folder(kind, self.out, overwrite=self.overwrite)
        with working("runs", file, "Interrupted. The same command resumes from the runs that finished.") as progress:
            answer = study(
                RunOptions(workers=self.workers, dask=self.dask, checkpoint=self.checkpoint, progress=progress)
            )
        try:
            if self.out:
                save_study(answer, self.out, figure_format=self.figures, overwrite=self.overwrite)
        finally:  # A full disk must not cost the answer.
            show(answer.as_data() if self.as_json else answer, lambda: text(answer), as_json=self.as_json)


with_study_flags = with_flags_of(StudyFlags, "flags")
