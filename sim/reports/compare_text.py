"""A comparison as one table."""

from rich.console import Group, RenderableType

from sim.reports.text import columns, figure, plain
from sim.studies.compare import Comparison, Row

_LARGE = 0.25


def comparison_text(comparison: Comparison, workload: str) -> Group:
    basis = {"seeds": "paired over {} seeds", "block_bootstrap": "from a paired bootstrap over {} blocks of time"}
    lines = [_cells(row, comparison.row(row.metric, comparison.baseline)) for row in comparison.rows]
    headers = ["Figure", "Variant", "Value", "Difference", "", f"{comparison.confidence:.0%} interval", "Verdict"]
    parts: list[RenderableType] = [
        plain(comparison.answer, "bold"),
        "",
        plain(workload),
        plain(f"Differences from {comparison.baseline}, {basis[comparison.method].format(comparison.samples)}"),
        "",
        columns(headers, lines, labels=2),
    ]
    if comparison.method == "seeds" and any(_is_large_but_unclear(row, comparison) for row in comparison.rows):
        parts += ["", plain("A large difference is within noise; more --seeds or longer runs would settle it")]
    if comparison.overloaded:
        names = "; ".join(comparison.overloaded)
        parts += ["", plain(f"Overloaded, so its latencies depend on the run's length: {names}", "bold red")]
    if comparison.notes:
        parts += ["", *(plain(note, "yellow") for note in comparison.notes)]
    return Group(*parts)


def _is_large_but_unclear(row: Row, comparison: Comparison) -> bool:
    baseline = comparison.row(row.metric, comparison.baseline).value or 0
    return row.verdict == "within noise" and abs(row.difference or 0) > _LARGE * abs(baseline)


def _cells(row: Row, baseline: Row) -> list[str]:
    if row is baseline:
        return [row.metric, row.variant, figure(row.value)]
    change = f"{row.difference / baseline.value:+,.1%}" if row.difference and baseline.value else ""
    interval = "" if row.ci_low is None else f"{_signed(row.ci_low)} to {_signed(row.ci_high)}"
    return ["", row.variant, figure(row.value), _signed(row.difference), change, interval, row.verdict]


def _signed(value: float | None) -> str:
    return ("+" if value and value > 0 else "") + figure(value)
