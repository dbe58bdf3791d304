"""Runs that are long enough to show a deployment's steady state, measured without their warm-up and drain."""

from collections.abc import Callable, Iterator
from math import ceil, inf, log2

import numpy as np

from schedulers import PS_PER_S
from sim.engine.clients import start_s
from sim.engine.operations.lifecycle import RECOVERY_S
from sim.metrics.arrays import Floats
from sim.metrics.fields import PERCENTILES, Summary, split_latency_field
from sim.metrics.outcomes import Outcomes
from sim.result import Result
from sim.run import scenario_requests
from sim.scenario.errors import ScenarioError
from sim.scenario.model import Scenario
from sim.scenario.operations import ANY_TENANT, RateLimit
from sim.studies.pace import Pace, loads
from sim.studies.running.lengthening import repeated, with_count
from workloads import Requests

Simulate = Callable[[Scenario, Requests], Result]

FEWEST_REQUESTS = 4000
MOST_REQUESTS = 10_000_000
# Requests beyond the SLO's percentile that a run should have, and the most that it is lengthened to for them.
TAIL_REQUESTS, MOST_FOR_THE_TAIL = 60, 100_000
# Shares of the arrivals' span between which a run is measured.
OPENS, CLOSES = 0.25, 0.9
# The span, in mean times that a request is served for. What piles up in it is then about 1% of what arrives.
LIFETIMES = 20
# A run that has been lengthened is not made again for less than this factor.
_NEARLY = 1.2
# The start-ups of new replicas that a warm-up must have time for.
SCALINGS = 3
FEWEST_COPIES = 4
# The random failures that a run should see, the fewest that say anything, and the most requests spent on seeing them.
FAILURES, FEWEST_FAILURES, MOST_FOR_FAILURES = 10, 2, 50_000
MOST_FOR_INCIDENTS = 1_000_000
SMALL_BUCKET = 100


def fewest_requests(scenario: Scenario) -> int:
    """What it takes to judge this SLO."""
    percents = [PERCENTILES.get(parts[0], 0) for name in scenario.slo.limits if (parts := split_latency_field(name))]
    tail = min((1 - share for share in (scenario.slo.attainment, *(p / 100 for p in percents)) if share < 1), default=1)
    return max(FEWEST_REQUESTS, min(round(TAIL_REQUESTS / tail), MOST_FOR_THE_TAIL))


def run_until_steady(scenario: Scenario, count: int, simulate: Simulate, own: Requests | None) -> tuple[Result, bool]:
    """Lengthens a run of `count` requests as far as it takes. Also says whether the backlog stayed level."""
    scenario = _scaled_up(scenario)
    workload, seconds_a_request = scenario.workload, None
    trace = own or scenario_requests(scenario) if workload.trace else None
    users = workload.concurrency or 0
    count = len(trace) if trace else count
    if users:  # A short run first, since a closed loop's span is not known ahead.
        pilot = simulate(*_lengthened(scenario, trace, max(count // 4, 4 * users), None))
        sent = len(pilot.outcomes.arrival_ps)
        seconds_a_request = _span_s(pilot.outcomes) / (sent - users)
        count = max(count, LIFETIMES * users, round(sent * shortfall(scenario, pilot.outcomes)))
    elif workload.duration_s and any(load.concurrency for load in loads(scenario)):
        sent = len(simulate(scenario, scenario_requests(scenario)).outcomes.arrival_ps)
        seconds_a_request, count = workload.duration_s / sent, max(count, sent)
    shorter = None
    while True:
        if count > MOST_REQUESTS:
            raise ScenarioError(
                f"a steady state takes over {MOST_REQUESTS:,} requests to show; scale the fleet and its load down"
            )
        longer, requests = _lengthened(
            scenario, trace, count, seconds_a_request and seconds_a_request * (count - users)
        )
        result = simulate(longer, requests)
        if spent := _spent_buckets(scenario, result.outcomes):
            scenario = scenario.with_overrides({"admission.rate_limits": scenario.admission.rate_limits | spent})
            continue
        needed = shortfall(scenario, result.outcomes)
        if needed <= (_NEARLY if shorter else 1):
            return result, _keeps_up(result, is_steady=requests is not trace)
        if _is_hopeless(result, shorter):  # Its batches are still filling, which is no sign of overload.
            return result, (result.summary.load_factor or 0) <= 1
        shorter = result.summary
        count = round(count * 2 ** (ceil(4 * log2(1.15 * needed)) / 4))


def through_its_incidents(scenario: Scenario, outcomes: Outcomes) -> Scenario | None:
    """A longer load, if this one ended before a steady state or before each incident had shown its effect."""
    span_s, rate = _span_s(outcomes), sum(load.rate or 0 for load in loads(scenario))
    steady_s = span_s * shortfall(scenario, outcomes)
    incidents = (each for pool in scenario.pools.values() if pool.failures for each in pool.failures.schedule)
    ends_s = [steady_s, *(each.at_s + min(each.duration_s or inf, 3 * steady_s) for each in incidents)]
    end_s = max((end_s for end_s in ends_s if end_s * rate < MOST_FOR_INCIDENTS), default=0)
    return with_count(scenario, ceil(end_s * rate)) if end_s > _NEARLY * span_s else None


def _scaled_up(scenario: Scenario) -> Scenario:
    """Spare replicas go after a cool-down. The backlog of a pool that starts too small can outlast any warm-up."""
    if scenario.controller and scenario.controller.policy != "target_tracking":
        return scenario
    pools = scenario.pools.items()
    edits = {f"pools.{name}.replicas": pool.autoscale.max_replicas for name, pool in pools if pool.autoscale}
    return scenario.with_overrides(edits) if edits else scenario


def shortfall(scenario: Scenario, outcomes: Outcomes) -> float:
    """How many times as long the run would have to be; 1 or less if it is long enough."""
    done, measure, span_s = outcomes.completed, scenario.measure, _span_s(outcomes)
    if not (done.any() and span_s):
        return 0
    served_s = (outcomes.e2el_ps - outcomes.queue_ps)[done] / PS_PER_S
    needs_s: list[float] = [LIFETIMES * served_s.mean(), np.percentile(served_s, 99) / OPENS]
    rules = filter(None, (pool.autoscale for pool in scenario.pools.values()))
    # The replicas that a pool starts with stay for a cool-down, whether or not its rule would have added them.
    needs_s += [max(SCALINGS * rule.startup_s, rule.cooldown_s + rule.startup_s) / OPENS for rule in rules]
    # A rate limit turns nobody away until its burst is spent.
    for _, limit, excess in _limits_passed(scenario, outcomes):
        needs_s.append(limit.bucket / max(excess, limit.rate / LIFETIMES) / OPENS)
    if not scenario.workload.trace:
        needs_s.append((measure.warmup_s + (measure.duration_s or measure.warmup_s)) / CLOSES)
        needs_s.append((scenario.slo.window_s or 0) / (CLOSES - OPENS))
    affordable_s = span_s * MOST_FOR_FAILURES / len(done)
    if (failing := failures_a_second(scenario)) * affordable_s > FEWEST_FAILURES:
        needs_s.append(min(FAILURES / failing, affordable_s))
    if (sessions := outcomes.requests.session) and not outcomes.by_the_clock.all():
        # Later turns add to the load until as many conversations end as begin.
        _, first, session_of = np.unique(sessions.codes, return_index=True, return_inverse=True)
        ages_ps = (outcomes.arrival_ps - outcomes.arrival_ps[first][session_of]) * (sessions.codes >= 0)
        needs_s.append(np.percentile(ages_ps, 90) / PS_PER_S / OPENS)
    return float(max(needs_s) / span_s)


def _spent_buckets(scenario: Scenario, outcomes: Outcomes) -> dict[str, RateLimit]:
    """A load above its limit keeps the bucket nearly empty, so a small one does the same and drains sooner."""
    passed = _limits_passed(scenario, outcomes)
    return {
        name: RateLimit(rate=limit.rate, burst=SMALL_BUCKET) for name, limit, _ in passed if limit.bucket > SMALL_BUCKET
    }


def _limits_passed(scenario: Scenario, outcomes: Outcomes) -> Iterator[tuple[str, RateLimit, float]]:
    """The tenants that send above their rate limits, and by how many requests a second."""
    limits, requests, span_s = scenario.admission.rate_limits, outcomes.requests, _span_s(outcomes)
    if not (limits and span_s):
        return
    sent = {ANY_TENANT: len(requests)}
    if tenants := requests.tenant:
        sent = dict(zip([ANY_TENANT, *tenants.names], np.bincount(tenants.codes + 1).tolist(), strict=False))
    for name, count in sent.items():
        if (limit := limits.get(name) or limits.get(ANY_TENANT)) and count > limit.rate * span_s:
            yield name, limit, count / span_s - limit.rate


def failures_a_second(scenario: Scenario) -> float:
    """At random, over all replicas."""
    return sum(
        pool.replicas / (failures.mtbf_s + (failures.recovery_s or RECOVERY_S))
        for pool in scenario.pools.values()
        if (failures := pool.failures) and failures.mtbf_s
    )


def _span_s(outcomes: Outcomes) -> float:
    return float(outcomes.clock_span_ps or outcomes.arrival_ps[-1]) / PS_PER_S


def _lengthened(
    scenario: Scenario, trace: Requests | None, count: int, span_s: float | None
) -> tuple[Scenario, Requests]:
    if trace is None:
        scenario = with_count(scenario, count, span_s)
        requests, opens, closes = scenario_requests(scenario), OPENS, CLOSES
    elif count <= len(trace) and trace.arrival_s is not None:
        return scenario, trace
    else:  # Whole copies are measured, so that every part of the trace has its weight.
        copies = max(FEWEST_COPIES, ceil(count / len(trace)))
        requests = repeated(trace, copies, Pace(scenario, trace).rate)
        opens, closes = ceil(OPENS * copies) / copies, 1 - 1 / copies
        span_s = span_s and span_s * len(requests) / count
    if requests.arrival_s is not None:
        span_s = float(np.nanmax(requests.arrival_s)) - start_s(requests)
    if not span_s:
        return scenario.with_overrides({"measure": {}}), requests
    warmup_s = max(opens * span_s, min(0 if trace else scenario.measure.warmup_s, 0.8 * span_s))
    measure = {"warmup_s": warmup_s, "duration_s": closes * span_s - warmup_s}
    return scenario.with_overrides({"measure": measure}), requests


def _is_hopeless(result: Result, shorter: Summary | None) -> bool:
    """A short run flatters, so one that fails badly need not be lengthened.

    A cold cache or fleet does the opposite, so there it must also have done no better than a shorter one.
    """
    summary, requests = result.summary, result.outcomes.requests
    load, missed = summary.load_factor or 0, _missed(summary)
    is_overloaded, is_late = load > 1.05, missed > 2 * (1 - result.scenario.slo.attainment) + 0.03
    if requests.users or requests.session or summary.prefix_hit_rate or result.scenario.has_operations:
        is_overloaded = load > 2 or bool(is_overloaded and shorter and load >= (shorter.load_factor or 0))
        is_late = bool(is_late and shorter and missed >= _missed(shorter) and not failures_a_second(result.scenario))
    return is_overloaded or is_late


def _missed(summary: Summary) -> float:
    return 0 if summary.slo_attainment is None else 1 - summary.slo_attainment


def _keeps_up(result: Result, *, is_steady: bool) -> bool:
    """Stricter than a run's `overloaded`, which gives the deployment the benefit of the doubt."""
    outcomes, load = result.outcomes, result.summary.load_factor or 0
    if load and not result.scenario.workload.trace:  # These arrivals were by chance a little quicker or slower.
        load *= sum(each.rate or 0 for each in loads(result.scenario)) * _span_s(outcomes) / len(outcomes.requests)
    if load > 1 or result.summary.overloaded:
        return False
    counted = outcomes.completed & outcomes.by_the_clock
    if not is_steady or counted.sum() < FEWEST_COPIES:
        return True
    arrival_ps = outcomes.arrival_ps[counted]

    def quarters(latency_ps: Floats) -> list[np.typing.NDArray[np.intp]]:
        ended = np.sort(arrival_ps + latency_ps[counted]).searchsorted(arrival_ps, side="right")
        return np.array_split(arrival_ps.searchsorted(arrival_ps) - ended, 4)

    # A stable queue keeps coming back down to where it was.
    waiting, in_flight = quarters(outcomes.ttft_ps), quarters(outcomes.e2el_ps)
    return bool(waiting[3].min() <= np.median(waiting[1]) + 1 and in_flight[3].min() <= in_flight[1].max() + 1)
