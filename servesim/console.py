"""The command line's output: answers on standard output, progress and errors on standard error."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from time import monotonic

from pydantic_core import to_json
from rich.console import Console, RenderableType
lazy from rich.progress import MofNCompleteColumn, Progress, TextColumn

from servesim import PolicyError, ScenarioError

QUIET_START_S = 0.5
_ENGINE_PACKAGES = ("hardware", "schedulers", "servesim", "sim", "workloads", "simpy", "typer", "click", "importlib")


def show(answer: object, text: Callable[[], RenderableType], *, as_json: bool) -> None:
    if as_json:
        print(to_json(answer, indent=2, ensure_ascii=True).decode())
    else:
        Console(highlight=False, width=None if sys.stdout.isatty() else 120).print(text())


@contextmanager
def working(unit: str, file: object = None, resuming: str = "") -> Iterator[Callable[[int, int], None]]:
    """Yields what to tell of progress, which a terminal shows after a while. Errors get the file's name."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # A policy's prints must not spoil the answer.
        began, bar = monotonic(), None

        def report(done: int, total: int) -> None:
            nonlocal bar
            if bar is None and monotonic() - began > QUIET_START_S and sys.stderr.isatty():
                columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn(unit))
                bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
                bar.add_task("Simulating", total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done, total=total)

        try:
            yield report
        except KeyboardInterrupt:
            print(resuming, end="\n" * bool(resuming), file=sys.stderr)
            raise
        except ScenarioError as error:
            raise ScenarioError(f"{file}: {error}" if file else str(error)) from None


@contextmanager
def short_errors() -> Iterator[None]:
    """Bad input exits with 2 and its message. An exception in a user's file exits with 1 and that file's traceback."""
    try:
        yield
    except (ScenarioError, PolicyError) as error:
        print(f"error: {error}", file=sys.stderr)
        if isinstance(error, PolicyError) and (frames := _users_frames(error)):
            print(*traceback.format_list(frames[-1:]), end="", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        frames = _users_frames(error)
        if not frames and not isinstance(error, SyntaxError):
            raise
        report = traceback.TracebackException.from_exception(error)
        report.stack = traceback.StackSummary.from_list(frames)
        print(*report.format(), sep="", end="", file=sys.stderr)
        sys.exit(1)


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The frames of a traceback without the engine's."""
    frames = []
    for (frame, _), summary in zip(
        traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=True
    ):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _ENGINE_PACKAGES and package not in sys.stdlib_module_names:
            frames.append(summary)
    return frames
