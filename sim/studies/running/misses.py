"""How a run missed its SLO, in words, and where it did worst."""

from math import floor

import numpy as np

from schedulers import PS_PER_S
from sim.metrics.slo import window_means
from sim.reports.text import figure, percent
from sim.result import Result
from sim.studies.answers import Window
from workloads.requests import TARGETS


def why_missed(result: Result) -> str | None:
    summary, slo = result.summary, result.scenario.slo
    if summary.slo_met is None:
        arrived = summary.completed + summary.failed
        if not arrived:
            return "no request arrives within the measurement window"
        served = summary.completed / arrived
        return None if served >= slo.attainment else f"{percent(1 - served)} of requests fail{_rejections(result)}"
    reasons = []
    for name in (summary.slo_missed or "").split(", ") if not summary.slo_met else ():
        if name == "attainment":
            worst = summary.worst_window_attainment
            share = f"{_share(summary.slo_attainment if worst is None else worst)} of requests"
            where = "" if worst is None else " in the worst window"
            reasons.append(f"{share}{where} are in target, not {100 * slo.attainment:g}% ({_misses(result)})")
        elif name not in slo.limits:
            reasons.append(f"{name} misses its targets")
        elif (value := getattr(summary, name)) is None or value > slo.limits[name]:
            reasons.append(f"{name} is {'unknown' if value is None else figure(value)}, not {slo.limits[name]:,.4g}")
        else:
            cause = "counting failed requests" if summary.failed else "in its worst window"
            reasons.append(f"{name} is over {slo.limits[name]:,.4g}, {cause}")
    return "; ".join(reasons) or None


def _misses(result: Result) -> str:
    outcomes, slo = result.outcomes, result.scenario.slo
    judged, parts = outcomes.judged(slo), []
    if failed := (~outcomes.completed[judged]).mean():
        parts.append(f"{percent(failed)} fail{_rejections(result)}")
    for latency, name in zip(("ttft", "tpot", "e2el"), TARGETS, strict=True):
        own, values = outcomes.requests.targets.get(name, np.array(np.nan)), outcomes.latency_ms(latency)
        late = judged & (values > np.where(np.isnan(own), getattr(slo, name) or np.inf, own))
        if late.any():
            typical = figure(float(np.median(values[late])))
            parts.append(f"{percent(late.sum() / judged.sum())} miss {name}, typically at {typical}")
    return "; ".join(parts)


def _rejections(result: Result) -> str:
    return f": {max(result.rejections, key=result.rejections.__getitem__)}" if result.rejections else ""


def why_a_peak_missed(result: Result, window_s: float | None, busy_requests: int) -> str | None:
    worst = worst_window(result, window_s, busy_requests) if busy_requests else None
    if worst and round(worst.slo_attainment, 12) < result.scenario.slo.attainment:
        return f"{_share(worst.slo_attainment)} of requests are in target in the busy window from {worst.from_s:,.0f} s"
    return None


def _share(share: float | None) -> str:
    """Never rounds a miss up to its target."""
    return f"{floor(1e4 * (share or 0)) / 100:.4g}%"


def worst_window(result: Result, window_s: float | None, fewest_requests: int) -> Window | None:
    outcomes, slo = result.outcomes, result.scenario.slo
    judged = outcomes.judged(slo)
    if not (window_s and judged.any()):
        return None
    opens_ps, counts, shares = window_means(outcomes.arrival_ps[judged], outcomes.met(slo)[judged], window_s)
    too_quiet = counts < min(fewest_requests, int(counts.max()))
    worst = np.lexsort((-counts, shares, too_quiet))[0]
    from_s = float(opens_ps[worst]) / PS_PER_S
    return Window(from_s, from_s + window_s, int(counts[worst]), float(shares[worst]))
