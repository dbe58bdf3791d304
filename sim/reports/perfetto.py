"""A run in the Trace Event Format, which Perfetto opens: a process for each replica, and a thread for each slot."""

import json
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl

from schedulers import PS_PER_S
from sim.engine.clients import start_s
from sim.reports.over_time import OverTime, panels
from sim.reports.stays import PS_PER_US, lanes, stay_table
from sim.result import Result

FORMAT_VERSION = 1
MOST_STEPS = 500_000
_CLUSTER = 1
_ROWS_A_WRITE = 20_000
_US_PER_S = PS_PER_S / PS_PER_US


def write_timeline(result: Result, path: Path) -> None:
    about = {"format_version": FORMAT_VERSION, "start_s": start_s(result.outcomes.requests)}
    first = {"ph": "M", "name": "process_name", "pid": _CLUSTER, "args": {"name": "Cluster"}}
    with path.open("wb") as file:
        file.write(f'{{"displayTimeUnit":"ms","otherData":{json.dumps(about)},"traceEvents":[\n'.encode())
        for events in _events(result):
            for part in events.iter_slices(_ROWS_A_WRITE):
                file.write(part.write_ndjson().encode().replace(b"\n", b",\n"))
        file.write(f"{json.dumps(first)}\n]}}\n".encode())


def _events(result: Result) -> Iterator[pl.DataFrame]:
    stays = stay_table(result).sort("replica", "start", "end")
    steps = result.steps if result.step_log else None
    names = pl.concat([stays["replica"], *([] if steps is None else [steps["replica"]])]).unique()
    in_order = sorted(names, key=lambda name: (name.rpartition("/")[0], len(name), name))
    replicas = pl.DataFrame({"replica": in_order}, {"replica": pl.String}).with_row_index("pid", _CLUSTER + 1)
    yield _named(replicas, "process_name", pl.col("replica"), "pid")
    yield from _cluster_events(result)
    if len(stays):
        yield from _request_events(result, stays.join(replicas, "replica", maintain_order="left"))
    if steps is not None:
        yield from _step_events(result, steps, replicas)


def _cluster_events(result: Result) -> Iterator[pl.DataFrame]:
    run = OverTime(result)
    for panel in panels(run):
        for name, values in panel.lines.items():
            ts = np.linspace(0, run.span_ps / PS_PER_US, len(values), endpoint=False).astype(np.int64)
            rows = pl.DataFrame({"pid": _CLUSTER, "ts": ts, "value": values.astype(float)}, nan_to_null=True)
            # An idle pool has a batch of 0, but a span with no arrivals has not missed its target.
            rows = rows.fill_null(0) if panel.target is None else rows.drop_nulls()
            title = f"{panel.title}: {name}" if len(panel.lines) > 1 else panel.title
            yield _counter(rows, title, panel.unit, pl.col("value").round_sig_figs(6))
    outcomes = result.outcomes
    ended = result.requests.with_columns(ts=np.rint((outcomes.arrival_ps + outcomes.e2el_ps) / PS_PER_US))
    failed = ended.filter(pl.col("status") != "completed").with_columns(pid=_CLUSTER, tid=_CLUSTER)
    yield _named(failed.head(1), "thread_name", pl.lit("failed requests"), "pid", "tid")
    yield failed.select(
        "pid", "tid", pl.col("ts").cast(pl.Int64), ph=pl.lit("i"), s=pl.lit("t"), name="status", args=_facts(failed)
    )


def _request_events(result: Result, stays: pl.DataFrame) -> Iterator[pl.DataFrame]:
    parts = stays.select("pid", "start", "end").partition_by("pid")
    slots = [lanes(part["start"].to_numpy(), part["end"].to_numpy()) + 1 for part in parts]
    # Viewers take a thread's id to be unique across processes, and the first ones are the processes' own.
    before = accumulate((int(own.max()) for own in slots[:-1]), initial=100_000)
    tids = [own + threads for own, threads in zip(slots, before, strict=True)]
    stays = stays.with_columns(slot=np.concatenate(slots), tid=np.concatenate(tids))
    threads = stays.filter(pl.col("tid").is_first_distinct())
    title = pl.format("slot {}", pl.col("slot").cast(pl.String).str.zfill(4))
    yield _named(threads, "thread_name", title, "pid", "tid")
    requests = result.requests.with_columns(queued_ms=(result.outcomes.queue_ps / 1e9).round(3)).drop("id", "replica")
    moved = pl.col("prefill_replica") == pl.col("replica") if "prefill_replica" in requests.columns else pl.lit(False)
    prefill = pl.when(moved).then(pl.lit("prefill and KV transfer")).otherwise(pl.lit("prefill"))
    for part in stays.iter_slices(_ROWS_A_WRITE):
        rows = part.hstack(requests[part["id"]])
        for name, begins, ends in ((prefill, "start", "first_token"), (pl.lit("decode"), "first_token", "end")):
            span = pl.col(ends) - pl.col(begins)
            yield rows.filter(span > 0).select(
                "pid", "tid", ph=pl.lit("X"), name=name, ts=begins, dur=span, args=_facts(rows)
            )
    yield _queue_lengths(stays)


def _queue_lengths(stays: pl.DataFrame) -> pl.DataFrame:
    waited = stays.select("pid", "arrival", "start").filter(pl.col("start") > pl.col("arrival"))
    changes = pl.concat([waited.select("pid", ts="arrival", by=1), waited.select("pid", ts="start", by=-1)])
    changes = changes.sort("pid", "ts").with_columns(queued=pl.col("by").cum_sum())
    is_last_at_its_time = pl.any_horizontal(pl.col("pid", "ts").diff(-1).ne_missing(0))
    return _counter(changes.filter(is_last_at_its_time), "Queued", "requests", pl.col("queued"))


def _step_events(result: Result, steps: pl.DataFrame, replicas: pl.DataFrame) -> Iterator[pl.DataFrame]:
    title = "steps" if len(steps) <= MOST_STEPS else f"steps, among the run's first {MOST_STEPS:,} of {len(steps):,}"
    begins, ends = (_microseconds(pl.col(name) - start_s(result.outcomes.requests)) for name in ("start_s", "end_s"))
    steps = steps.head(MOST_STEPS).join(replicas, "replica", maintain_order="left").with_columns(tid="pid", ts=begins)
    yield _named(replicas.with_columns(tid="pid"), "thread_name", pl.lit(title), "pid", "tid")
    widths = {pool.name: pool.limits.decode_width for pool in result.pools}
    width = pl.col("replica").str.replace(r"/\d+$", "").replace_strict(widths, return_dtype=pl.Int64)
    prefills = pl.col("tokens") != pl.col("sequences") * width
    kind = pl.when(prefills).then(pl.lit("step with prefill")).otherwise(pl.lit("decode step"))
    yield steps.select(
        "pid", "tid", "ts", ph=pl.lit("X"), dur=ends - begins, args=pl.struct("tokens", "sequences", "blocks_used"),
        name=kind,
    )  # fmt: skip
    for column, name, unit in (("sequences", "Batch size", "sequences"), ("blocks_used", "KV in use", "blocks")):
        yield _counter(steps.filter(pl.col(column).diff().over("pid").ne_missing(0)), name, unit, pl.col(column))


def _named(rows: pl.DataFrame, kind: str, name: pl.Expr, *ids: str) -> pl.DataFrame:
    return rows.select(*ids, ph=pl.lit("M"), name=pl.lit(kind), args=pl.struct(name=name))


def _counter(rows: pl.DataFrame, name: str, unit: str, value: pl.Expr) -> pl.DataFrame:
    return rows.select("pid", "ts", ph=pl.lit("C"), name=pl.lit(name), args=pl.struct(value.alias(f"({unit})")))


def _facts(rows: pl.DataFrame) -> pl.Expr:
    shown = ("id", "tenant", "input_tokens", "generated_tokens", "cached_tokens", "preemptions", "queued_ms")
    return pl.struct(name for name in shown if name in rows.columns)


def _microseconds(seconds: pl.Expr) -> pl.Expr:
    return (seconds * _US_PER_S).round().cast(pl.Int64)
