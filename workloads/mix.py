"""Several tenants' requests as one workload."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workloads.config import Tenant, WorkloadConfig
from workloads.load import DEFAULT_NUM_REQUESTS
from workloads.prefixes import Prefixes, offsets_of
from workloads.requests import TARGETS, Labels, Requests

# Tenants share no prefixes, so each one's ids are moved this far from the last one's.
_ID_SPACING = 2**44


def tenant_loads(config: WorkloadConfig) -> dict[str, Tenant]:
    """The tenants, with their presets' keys and their parts of `rate`, `num_requests` and `max_tokens`."""
    assert config.tenants is not None
    total_rate = sum(tenant.rate or 0 for tenant in config.tenants.values())
    counts = {}
    if config.duration_s is None:
        rates = {name: tenant.rate or 0 for name, tenant in config.tenants.items() if tenant.takes_a_share}
        counts = _apportion(config.num_requests or max(DEFAULT_NUM_REQUESTS, len(rates)), rates)
    return {
        name: tenant.with_preset().model_copy(
            update={
                "rate": tenant.rate and tenant.rate * ((config.rate or total_rate) / total_rate),
                "num_requests": counts.get(name, tenant.num_requests),
                "max_tokens": min(filter(None, (tenant.max_tokens, config.max_tokens)), default=None),
            }
        )
        for name, tenant in config.tenants.items()
    }


def _apportion(total: int, rates: Mapping[str, float]) -> dict[str, int]:
    """In proportion to the rates, so that the tenants end at about the same time. Each gets at least one."""
    counts, rate_left = {}, sum(rates.values())
    for name in sorted(rates, key=rates.__getitem__):
        counts[name] = max(1, round(total * rates[name] / rate_left))
        total, rate_left = total - counts[name], rate_left - rates[name]
    return counts


def with_tenant_keys(requests: Requests, tenant: Tenant) -> Requests:
    """A row's own target beats its tenant's."""
    targets = dict(requests.targets)
    for name, target in tenant.slo or ():
        if target is not None:
            targets[name] = np.nan_to_num(targets.get(name, np.full(len(requests), np.nan)), nan=target)
    priority = requests.priority if tenant.priority is None else np.full(len(requests), tenant.priority)
    note = "The trace's own tenant column is ignored; `where` can pick its rows" if requests.tenant else ""
    return replace(requests, targets=targets, priority=priority).noted(note)


def merge(tenants: Mapping[str, Requests]) -> Requests:
    parts = list(tenants.values())
    sizes = [len(part) for part in parts]

    def joined(columns: Sequence[NDArray[Any] | None], fill: Any) -> Any:
        if all(column is None for column in columns):
            return None
        return np.concatenate([np.full(n, fill) if c is None else c for c, n in zip(columns, sizes, strict=True)])

    def renumbered(columns: Sequence[NDArray[Any] | None], counts: Sequence[int], dtype: type[np.integer]) -> Any:
        """Indices into something of which each tenant has `counts`, as indices into all of them."""
        starts = accumulate(counts, initial=0)
        moved = [c if c is None else np.where(c < 0, -1, c + at) for c, at in zip(columns, starts, strict=False)]
        return None if (column := joined(moved, -1)) is None else column.astype(dtype)

    sessions = [part.session.names if part.session else [] for part in parts]
    session_codes = renumbered(
        [p.session.codes if p.session else None for p in parts], list(map(len, sessions)), np.int32
    )
    session_names = [f"{tenant}/{name}" for tenant, names in zip(tenants, sessions, strict=True) for name in names]
    targets = {name: joined([part.targets.get(name) for part in parts], np.nan) for name in TARGETS}
    merged = Requests(
        arrival_s=joined([part.arrival_s for part in parts], np.nan),
        users=tuple(users for part in parts for users in part.users),
        loop=renumbered([part.loop for part in parts], [len(part.users) for part in parts], np.int32),
        next_turn=renumbered([part.next_turn for part in parts], sizes, np.int64),
        think_s=joined([part.think_s for part in parts], 0.0),
        input_tokens=np.concatenate([part.input_tokens for part in parts]),
        output_tokens=np.concatenate([part.output_tokens for part in parts]),
        priority=joined([part.priority for part in parts], 0),
        tenant=Labels(np.repeat(np.arange(len(parts), dtype=np.int32), sizes), list(tenants)),
        session=None if session_codes is None else Labels(session_codes, session_names),
        targets={name: column for name, column in targets.items() if column is not None},
        cached_tokens=joined([part.cached_tokens for part in parts], 0),
        prefixes=_joined_prefixes(parts),
        left_out=dict(sum((Counter(part.left_out) for part in parts), Counter[str]())),
        notes=[f"{tenant}: {note}" for tenant, part in tenants.items() for note in part.notes],
    )
    closed = np.repeat([part.loop is not None for part in parts], sizes)
    return merged.select(np.lexsort((np.concatenate([_places(part) for part in parts]), closed)))


def _places(requests: Requests) -> NDArray[np.float64]:
    """Sort keys that keep a tenant's rows in order. Closed loops interleave, so that more rows only add to the end."""
    if requests.loop is None:
        assert requests.arrival_s is not None
        return np.fmax.accumulate(requests.arrival_s)
    started = np.cumsum(requests.loop >= 0)
    places: NDArray[np.float64] = (started - 1) / started[-1]
    return places


def _joined_prefixes(parts: Sequence[Requests]) -> Prefixes | None:
    present = {index: part.prefixes for index, part in enumerate(parts) if part.prefixes}
    if not present:
        return None
    block_sizes = {each.ends if isinstance(each.ends, int) else 0 for each in present.values()}
    counts = [np.diff(part.prefixes.offsets) if part.prefixes else np.zeros(len(part), np.int64) for part in parts]
    return Prefixes(
        ids=np.concatenate([each.ids + index * _ID_SPACING for index, each in present.items()]),
        offsets=offsets_of(np.concatenate(counts)),
        named=np.concatenate(
            [part.prefixes.named if part.prefixes else np.zeros(len(part), np.int64) for part in parts]
        ),
        ends=(len(block_sizes) == 1 and block_sizes.pop())
        or np.concatenate([each.segment_ends() for each in present.values()]),
    )
