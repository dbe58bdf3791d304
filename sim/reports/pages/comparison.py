"""The page of a comparison."""

from dataclasses import replace
from functools import partial

from matplotlib.axes import Axes

from sim.reports.compare_text import comparison_text
from sim.reports.field_names import name_and_unit
from sim.reports.page import Chart, Page, tables_of
from sim.reports.style import BLUE, GREY, INK, ORANGE, Sheet, finish, named_rows, new_grid, shown
from sim.reports.text import figure
from sim.studies.compare import Comparison, Row

MOST_VARIANTS = 16
MOST_METRICS = 12
_LOOKS = {
    "Baseline": GREY,
    "Higher": ORANGE,
    "Lower": BLUE,
    "No clear difference": "#C9CED6",
}


def page(comparison: Comparison) -> Page:
    metrics = list(dict.fromkeys(row.metric for row in comparison.rows if row.value is not None))
    caption = (
        f"Whiskers are the {comparison.confidence:.0%} interval of each difference from the baseline: one that reaches "
        "the baseline's line is within noise."
    )
    if len(comparison.summaries) > MOST_VARIANTS or len(metrics) > MOST_METRICS:
        caption += f" Only the first {MOST_VARIANTS} variants and {MOST_METRICS} figures are drawn."
    draw = partial(_draw, comparison, metrics[:MOST_METRICS])
    overloads = (f"{name} is overloaded, so its latencies depend on the run's length" for name in comparison.overloaded)
    without_notes = comparison_text(replace(comparison, notes=[]), "")
    return Page(
        "compare",
        comparison.answer,
        notes=[*overloads, *comparison.notes],
        charts=[Chart("differences", f"Against {comparison.baseline}", caption, draw)] if metrics else [],
        details=[t for t in tables_of(without_notes) if t.rows != [[comparison.answer]]],
    )


def _draw(comparison: Comparison, metrics: list[str]) -> Sheet:
    names = list(comparison.summaries)[:MOST_VARIANTS]
    columns = 3 if max(map(len, names)) < 20 else 2
    sheet, panels = new_grid(len(metrics), columns, row_height=0.95 + 0.3 * len(names), sharey=True)
    for axes, metric in zip(panels, metrics, strict=True):
        _draw_metric(axes, [row for row in comparison.rows if row.metric == metric][: len(names)])
        named_rows(axes, [shown(name, 40) for name in names])
        title, unit = name_and_unit(metric)
        finish(axes, shown(title, 30), unit, x_ticks=4)
    sheet.key({label: {"facecolor": colour} for label, colour in _LOOKS.items()})
    return sheet


def _draw_metric(axes: Axes, rows: list[Row]) -> None:
    baseline, reach = rows[0].value, 0.0
    for place, row in enumerate(rows):
        value = end = row.value or 0
        axes.barh(place, value, 0.66, color=_LOOKS.get(row.verdict.capitalize(), _LOOKS["No clear difference"]))
        if row.ci_low is not None and row.ci_high is not None and baseline is not None:
            axes.plot([baseline + row.ci_low, end := baseline + row.ci_high], [place] * 2, "|-", color=INK, linewidth=1)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
        axes.annotate(figure(row.value), (end, place), (5, 0), textcoords="offset points", va="center", bbox=backing)
        reach = max(reach, end)
    if baseline is not None:
        axes.axvline(baseline, color=GREY, linewidth=0.8, linestyle=":")
    axes.set_xlim(min(0, *(row.value or 0 for row in rows)), 1.35 * reach or 1)
