"""From a workload's configuration to its requests."""

from dataclasses import replace

import numpy as np

from workloads.config import WorkloadConfig
from workloads.errors import WorkloadError
from workloads.generate import Job, generate
from workloads.limits import MAX_ARRIVAL_S, MAX_REQUESTS, MAX_SPAN_S, MAX_SPAN_YEARS, YEAR_S
from workloads.load import Load
from workloads.mix import merge, tenant_loads, with_tenant_keys
from workloads.replay import replay
from workloads.requests import Requests
from workloads.streams import Streams

_NEARLY = 0.9  # The last arrival of a load that stops at its peak comes a little before it.


def build_requests(config: WorkloadConfig, seed: int, scale: int = 1) -> Requests:
    """Generate or read the requests. The configuration and the seed decide them; bad input raises WorkloadError.

    How many requests a closed loop sends in `duration_s` is not known ahead. It gets a modest number times `scale`,
    and a larger `scale` only adds rows at the end.
    """
    if config.tenants is None:
        requests = _build(Job(config.with_preset(), Streams(seed), config.duration_s, scale))
    else:
        requests = _build_mix(config, seed, scale)
    if not len(requests):
        raise WorkloadError("no request arrives within workload.duration_s; raise it, or the rate")
    waits_for_answers = requests.loop is not None or requests.next_turn is not None
    return replace(requests, stop_s=config.duration_s) if waits_for_answers else requests


def _build_mix(config: WorkloadConfig, seed: int, scale: int) -> Requests:
    loads, rows, has_begun = tenant_loads(config), 0, False
    jobs: dict[str, Job] = {}
    parts: dict[str, Requests] = {}

    def build(name: str, job: Job) -> Requests:
        nonlocal rows
        try:
            part = _build(job, from_zero=True)
        except WorkloadError as error:
            raise WorkloadError(f"tenant {name}: {error}") from None
        if (rows := rows + len(part) - len(parts.get(name, ()))) > MAX_REQUESTS:
            raise WorkloadError(f"the tenants have more than {MAX_REQUESTS:,} requests, the limit; shorten the run")
        return part if len(part) else replace(part, notes=["no request arrives within duration_s"])

    for name, tenant in loads.items():
        jobs[name] = Job(tenant, Streams(seed, name), config.duration_s, scale, starts_at_zero=not has_begun)
        parts[name] = part = build(name, jobs[name])
        has_begun |= part.arrival_s is None or bool((part.arrival_s[:1] == 0).any())
    if config.duration_s is None:  # A tenant that was given no end must not fall silent before the others.
        endless = {name for name, tenant in (config.tenants or {}).items() if tenant.takes_a_share}
        end_s = max((_last_arrival_s(part) for name, part in parts.items() if name not in endless), default=0)
        for name in (name for name in loads if name in endless and _last_arrival_s(parts[name]) < end_s):
            load = loads[name].model_copy(update={"num_requests": None})
            parts[name] = build(name, replace(jobs[name], load=load, duration_s=end_s))
    return merge({name: with_tenant_keys(part, loads[name]) for name, part in parts.items()})


def _last_arrival_s(requests: Requests) -> float:
    return 0 if requests.arrival_s is None else float(np.nanmax(requests.arrival_s))


def _build(job: Job, *, from_zero: bool = False) -> Requests:
    """`from_zero` moves a trace's recorded times to start at 0."""
    load = job.load
    requests = generate(job) if load.trace is None else replay(job)
    if requests.arrival_s is None or not len(requests):
        return requests
    start_s = 0.0 if load.given("rate", "arrivals") else float(requests.arrival_s[0])
    if from_zero:
        requests, start_s = replace(requests, arrival_s=requests.arrival_s - start_s), 0.0
    if job.duration_s is not None:
        in_time = requests.earliest_s() - start_s < job.duration_s
        if not in_time.all():
            requests = requests.select(np.flatnonzero(in_time))
        elif load.trace is not None and requests.next_turn is None:
            requests = requests.noted("The trace ends before duration_s")
    if len(requests):
        _check_span(requests, load)
        if load.schedule and (change_s := load.schedule.first_change_s()) > _last_arrival_s(requests):
            return requests.noted(f"The load ends before its schedule changes the rate, at {change_s:,g} s")
        if load.schedule and _NEARLY * (peak_s := load.schedule.peak_s()) > _last_arrival_s(requests):
            return requests.noted(f"The load ends before its schedule peaks, at {peak_s:,g} s")
    return requests


def _check_span(requests: Requests, load: Load) -> None:
    arrival_s = requests.earliest_s()
    last_s = float(arrival_s[-1] if requests.next_turn is None else arrival_s.max())
    if last_s == np.inf and load.schedule:
        raise WorkloadError(
            f"the schedule falls to 0 after {np.isfinite(arrival_s).sum():,} of {len(requests):,} requests; "
            "give workload.duration_s in place of num_requests"
        )
    if (span_s := last_s - float(arrival_s[0])) > MAX_SPAN_S:
        if load.trace is None or load.rate is not None:
            fix = "raise workload.rate or lower workload.num_requests"
        else:
            fix = f"check the times in {load.trace} and workload.time_unit, or raise workload.speedup"
        if load.think_s is not None:
            fix += ", and check workload.think_s"
        raise WorkloadError(
            f"the arrivals span {span_s / YEAR_S:,.1f} years, past the limit of {MAX_SPAN_YEARS}; {fix}"
        )
    if last_s > MAX_ARRIVAL_S:
        raise WorkloadError(
            f"{load.trace}: the last arrival is at {last_s:.3g} s, past the limit of {MAX_ARRIVAL_S:g}; "
            "check workload.time_unit and workload.speedup"
        )
