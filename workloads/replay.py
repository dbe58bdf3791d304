"""A trace's requests, at the pace that the scenario asks for."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workloads.distributions import draw_seconds
from workloads.errors import WorkloadError
from workloads.fields import format_number
from workloads.generate import Job, sent_from
from workloads.load import Load
from workloads.requests import Requests
from workloads.sessions import next_turns, shared_prefixes
from workloads.streams import Stream
lazy from workloads.traces import Recording, read_trace

# A span shorter than this is rounding noise, from which no rate can be worked out.
_NOISE_S = 1e-15


def replay(job: Job) -> Requests:
    assert job.load.trace is not None
    recording = read_trace(job.load.trace, job.load)
    requests = _with_prefix_reuse(recording, job.load.max_tokens)
    if requests.arrival_s is not None and requests.arrival_s[-1] < _NOISE_S:
        requests = replace(requests, arrival_s=np.zeros(len(requests)))
    if requests.arrival_s is None:
        load, note = _pace_without_times(recording, job)
        job, requests = replace(job, load=load), requests.noted(note)
    elif job.load.arrivals is None and (keys := job.load.given("burstiness", "schedule")):
        raise WorkloadError(
            f"{job.load.trace}: `{keys[0]}` would replace the trace's times; set `arrivals` too, or remove it"
        )
    load = job.load
    keeps_times = requests.arrival_s is not None and not load.given("arrivals", "concurrency")
    speedup = _speedup(requests, load) if keeps_times else 1
    if load.wait_for_answers:
        requests = _with_waiting_turns(requests, recording, job, speedup)
    if keeps_times:
        if users := (recording.own_pace or {}).get("concurrency"):
            requests = requests.noted(f"Its benchmark was a closed loop; `concurrency: {users}` repeats that")
        return _at_recorded_times(requests, load, speedup)
    first_rows = np.flatnonzero(~_waits(requests))
    start_s = None if load.concurrency else job.arrivals(len(requests) / len(first_rows)).first(len(first_rows))
    return sent_from(requests, first_rows, start_s, load.concurrency)


def _with_prefix_reuse(recording: Recording, max_tokens: int | None) -> Requests:
    requests = recording.requests
    if requests.cached_tokens is not None:
        requests = replace(requests, prefixes=None).noted("Prefix hits are the log's own, whatever the cache holds")
    elif requests.prefixes is None and (requests.session or recording.system_prompts):
        none = np.full(len(requests), -1, dtype=np.int32), np.zeros(len(requests), dtype=np.int64)
        requests = replace(requests, prefixes=shared_prefixes(requests, *recording.system_prompts or none))
        if requests.session:
            requests = requests.noted("Prefix reuse assumes that a session's longer prompt extends its last")
    elif requests.prefixes is None:
        cached = [name for name in recording.unread_columns if "cached" in name.lower()]
        requests = requests.noted(
            f"No prefix reuse; to replay the log's own hits, set columns.cached_tokens to {cached[0]!r}"
            if cached
            else "No prefix reuse: the trace has no hash_ids, session or cached tokens"
        )
    if max_tokens is None:
        return requests
    return replace(requests, output_tokens=np.minimum(requests.output_tokens, max_tokens))


def _pace_without_times(recording: Recording, job: Job) -> tuple[Load, str]:
    load = job.load
    if load.given("arrivals", "concurrency"):
        return load, ""
    if load.rate is not None:
        fix = "; if a column holds them, name it in columns.arrival" if recording.own_pace is None else ""
        return load, f"The trace has no times, so its arrivals are {'gamma' if load.burstiness else 'Poisson'}{fix}"
    if load.speedup is not None or job.duration_s is not None or recording.own_pace is None:
        raise WorkloadError(
            f"{load.trace}: no column of arrival times (arrival_s); name yours in workload.columns.arrival, "
            "or set workload.rate or workload.concurrency"
        )
    load = load.model_copy(update=recording.own_pace)
    if load.concurrency:
        return load, f"The trace has no times; as in its benchmark, {load.concurrency:,} are in flight"
    if load.rate:
        return load, f"The trace has no times; as in its benchmark, {format_number(load.rate)} arrive a second"
    return load, "The trace has no times, so all arrive at once; set rate or concurrency"


def _speedup(requests: Requests, load: Load) -> float:
    assert requests.arrival_s is not None
    if load.rate is None:
        return load.speedup or 1
    span_s = float(requests.arrival_s[-1] - requests.arrival_s[0])
    if span_s == 0:
        raise WorkloadError(
            f"{load.trace}: the requests all arrive together, so `rate` has no times to rescale; "
            "set workload.arrivals to poisson or constant"
        )
    return span_s * load.rate / (len(requests) - 1)


def _at_recorded_times(requests: Requests, load: Load, speedup: float) -> Requests:
    arrival_s = requests.arrival_s
    assert arrival_s is not None
    if load.rate is not None:
        arrival_s = arrival_s - arrival_s[0]
    if speedup != 1:
        arrival_s = arrival_s / speedup
    if load.wait_for_answers:
        arrival_s = np.where(_waits(requests), np.nan, arrival_s)
    return replace(requests, arrival_s=arrival_s)


def _waits(requests: Requests) -> NDArray[np.bool_]:
    waits = np.zeros(len(requests), dtype=np.bool_)
    if requests.next_turn is not None:
        waits[requests.next_turn[requests.next_turn >= 0]] = True
    return waits


def _with_waiting_turns(requests: Requests, recording: Recording, job: Job, speedup: float) -> Requests:
    load = job.load
    if requests.session is None:
        raise WorkloadError(f"{load.trace}: `wait_for_answers` needs sessions; name theirs in workload.columns.session")
    next_turn = next_turns(requests.session)
    rows = np.flatnonzero(next_turn >= 0)
    later, think_s, note = next_turn[rows], np.zeros(len(requests)), ""
    if load.think_s is not None:
        think_s[later] = draw_seconds(load.think_s, job.streams(Stream.THINK_TIMES), len(later))
        return replace(requests, next_turn=next_turn, think_s=think_s)
    if recording.think_s is not None:
        think_s[later] = np.nan_to_num(recording.think_s[later]) / speedup
        blank = np.isnan(recording.think_s[later])
        rows, later = rows[blank], later[blank]
    if requests.arrival_s is not None and len(later):
        gap_s = requests.arrival_s[later] - requests.arrival_s[rows]
        if recording.latency_s is None:
            note = "With no think_s or latency, a turn thinks for its whole recorded gap"
        else:
            gap_s = np.maximum(gap_s - recording.latency_s[rows], 0)
        think_s[later] = gap_s / speedup
    return replace(requests, next_turn=next_turn, think_s=think_s).noted(note)
