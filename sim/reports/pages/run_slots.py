"""The requests on one replica, a row for each slot of its batch."""

from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from schedulers.policies.static import Static
from sim.metrics.arrays import Floats, Ints
from sim.reports.page import Chart
from sim.reports.pages.run_latency import QUEUED
from sim.reports.stays import lanes, stay_table
from sim.reports.style import BLUE, GREY, ORANGE, Sheet, count_axis, finish, new_sheet, shown
from sim.reports.text import percent
from sim.result import Result

IDLE = "#F3C4DC"
MOST_ROWS = 96
_FEWEST_REQUESTS, _TURNS_SHOWN, _MOST_BARS = 40, 3, 2500
_US_PER_S = 1e6


@dataclass(frozen=True)
class Slots:
    """A replica's requests in order of their starts. `held` is when each gave its slot up, which may follow `end`."""

    replica: str
    stays: pl.DataFrame
    padded: bool
    estimated: bool

    @classmethod
    def of(cls, result: Result) -> Slots:
        """The replica that decoded for the longest."""
        outcomes, done = result.outcomes, result.outcomes.completed
        index = np.bincount(outcomes.replica[done], (outcomes.e2el_ps - outcomes.ttft_ps + 1)[done]).argmax()
        replica = outcomes.replica_names[index]
        stays = (
            stay_table(result, np.flatnonzero(outcomes.replica == index))
            .filter(replica=replica)
            .sort("start", "end", descending=[False, True])
        )
        policy = next(pool.policy for pool in result.pools if pool.name == replica.rpartition("/")[0])
        if not isinstance(policy.options, Static.Options):
            return cls(replica, stays.with_columns(held="end"), padded=False, estimated=False)
        options, tokens = policy.options, result.outcomes.generated
        longest = int(tokens.max()) if options.padding == "run" else None
        stays = _pad(stays.with_columns(tokens=tokens[stays["id"].to_numpy()]), longest, streaming=options.streaming)
        return cls(replica, stays, padded=True, estimated=bool(longest) or not options.streaming)

    @property
    def idle_share(self) -> float:
        idle, held = self.stays.select((pl.col("held") - pl.col(c)).sum().alias(c) for c in ("end", "start")).row(0)
        return float(idle / (held or 1))

    def within(self, stretch: tuple[int, int]) -> tuple[pl.DataFrame, Ints]:
        """The requests that held a slot then, and the slot of each."""
        stays = self.stays.filter(pl.col("held") >= stretch[0], pl.col("start") <= stretch[1])
        return stays, lanes(stays["start"].to_numpy(), stays["held"].to_numpy())

    def stretch(self) -> tuple[int, int]:
        """From the middle of the run, long enough for each slot to be used a few times."""
        start, held = self.stays["start"].to_numpy(), self.stays["held"].to_numpy()
        middle = start[len(start) // 2]
        count = max(_FEWEST_REQUESTS, _TURNS_SHOWN * int(((start <= middle) & (held > middle)).sum()))
        if len(start) <= 1.5 * count:
            return int(np.min(self.stays["arrival"].to_numpy())), int(held.max())
        first = (len(start) - count) // 2
        last = first + count - 1
        return int(start[first]), int(held[last] if self.padded else max(start[last], np.median(held[first:last])))


def _pad(stays: pl.DataFrame, longest: int | None, *, streaming: bool) -> pl.DataFrame:
    """A static batch starts when the one before it has ended, and holds every slot until it ends itself."""
    start, first, end, tokens = map(pl.col, ("start", "first_token", "end", "tokens"))
    stays = stays.with_columns(batch=(start >= end.cum_max().shift(fill_value=0)).cum_sum())
    held, most = end.max().over("batch"), tokens.max().over("batch")
    if not streaming:  # All are answered at the end, so an output's length has to tell when it was ready.
        stays = stays.with_columns(
            held=held, first_token=start, end=start + (end - start) * tokens // (longest or most)
        )
    elif longest:  # It runs on past its own longest output, at about the same pace.
        pace = ((end - first).sum() / (tokens - 1).sum().clip(1)).over("batch")
        stays = stays.with_columns(held=held + (pace * (longest - most)).cast(pl.Int64), following=start.shift(-1))
        following = pl.col("following").last().over("batch")
        stays = stays.with_columns(held=pl.min_horizontal("held", following))
    else:
        stays = stays.with_columns(held=held)
    return stays.sort("start", "end", descending=[False, True])


def slots_chart(result: Result) -> Chart:
    slots = Slots.of(result)
    caption = "Each bar is a request, in one slot of one replica's batch. "
    if slots.padded:
        caption += (
            "A static batch holds every slot until its longest output ends, whoever is waiting: on this replica, slots "
            f"were held but idle for {'about ' * slots.estimated}{percent(slots.idle_share)} of their time."
        )
    else:
        caption += "A slot can go to the next request as soon as it is free; white is a slot that nothing used."

    if result.summary.preemptions:
        caption += " A preempted request keeps its row while it waits."
    if result.summary.migrations or result.summary.retries:
        caption += " One that moved, or was sent again, is drawn only where it ended, as if it had waited there."
    return Chart("slots", "Requests in the batch's slots", caption, partial(_draw, slots))


def _draw(slots: Slots) -> Sheet:
    stretch = slots.stretch()
    # The records do not say how long a request waited at a decode replica.
    heights = [0.7] * bool((slots.stays["arrival"] < slots.stays["start"]).any())
    heights.append(float(np.clip(0.2 * slots.within(stretch)[1].max(), 1, 4)))
    sheet, panels = new_sheet(
        len(heights), height=sum(heights) + 0.55 * len(heights) + 0.3, sharex=True, height_ratios=heights
    )
    if len(panels) > 1:
        _draw_waiting(panels[0], slots, stretch)
    draw_slots(panels[-1], slots, stretch, f"In the batch of {shown(slots.replica)}")
    sheet.align_ylabels()
    return sheet


def _draw_waiting(axes: Axes, slots: Slots, stretch: tuple[int, int]) -> None:
    at_us = np.linspace(*stretch, 800)
    arrived, started = (
        np.sort(slots.stays[name].to_numpy()).searchsorted(at_us, "right") for name in ("arrival", "start")
    )
    axes.fill_between(at_us / _US_PER_S, arrived - started, step="post", facecolor=QUEUED, edgecolor=GREY, lw=0.5)
    axes.set_ylim(0, 1.1 * max(2, int((arrived - started).max())))
    count_axis(axes, 3)
    finish(axes, "Waiting to be admitted", y_label="requests")


def draw_slots(axes: Axes, slots: Slots, stretch: tuple[int, int], title: str) -> None:
    stays, lane = slots.within(stretch)
    rows = int(lane.max()) + 1
    every = max(ceil(rows / MOST_ROWS), ceil(len(lane) / _MOST_BARS))
    stays, lane = stays.filter(lane % every == 0), lane[lane % every == 0]
    hair_s = (stretch[1] - stretch[0]) / _US_PER_S / 1200
    withheld = slots.padded and (stays["first_token"] == stays["start"]).all() and slots.estimated
    for label, begins, ends, colour in (
        ("Prefill", "start", "first_token", ORANGE),
        ("Computing" if withheld else "Decode", "first_token", "end", BLUE),
        ("Finished, but holding its slot", "end", "held", IDLE),
    ):
        left, right = (stays[name].to_numpy().clip(*stretch) / _US_PER_S for name in (begins, ends))
        if (seen := right > left).any():
            low = lane[seen] + 0.5 + 0.1 * every
            # A hair's gap shows where one request ends and the next begins.
            gap = 0 if slots.padded or ends != "end" else np.minimum(hair_s, (right - left)[seen] / 2)
            bars = _rectangles(left[seen], right[seen] - gap, low, low + 0.8 * every)
            axes.add_artist(PathPatch(bars, facecolor=colour, linewidth=0, label=label, snap=False))
    axes.set(xlim=(stretch[0] / _US_PER_S, max(stretch[1], stretch[0] + 1) / _US_PER_S), ylim=(0.4, rows + every - 0.4))
    count_axis(axes, 5)
    axes.grid(False)
    y_label = "slot" + f" (one in {every} is drawn)" * (every > 1)
    finish(axes, title, "Time from the first arrival (s)", y_label, x_ticks=8)


def _rectangles(left: Floats, right: Floats, low: Floats, high: Floats) -> Path:
    corners = np.array([(left, low), (right, low), (right, high), (left, high)])
    return Path.make_compound_path_from_polys(corners.transpose(2, 0, 1))
