"""Requests as a native trace."""

from typing import Any

import numpy as np
import polars as pl

from workloads.errors import WorkloadError
from workloads.prefixes import Prefixes
from workloads.requests import Labels, Requests
from workloads.sessions import next_turns
from workloads.traces.formats import FORMATS


def native_table(requests: Requests) -> pl.DataFrame:
    """A turn that waits has the time at which it would be sent if answers took no time. A closed loop has no times."""
    _check_replayable(requests)
    earliest_s = requests.earliest_s()
    columns: dict[str, Any] = {
        "arrival_s": None if requests.arrival_s is None else earliest_s,
        "input_tokens": requests.input_tokens,
        "output_tokens": requests.output_tokens,
        "priority": requests.priority,
        "tenant": requests.tenant and requests.tenant.column(),
        "session": requests.session and requests.session.column(),
        "think_s": requests.think_s,
        **{f"slo_{name}": targets for name, targets in requests.targets.items()},
        "cached_tokens": requests.cached_tokens,
        **(_prefix_columns(requests.prefixes, requests.session) if requests.prefixes else {}),
    }
    table = pl.DataFrame({name: column for name, column in columns.items() if column is not None}, nan_to_null=True)
    return table if requests.arrival_s is None else table.sort("arrival_s", maintain_order=True)


def _check_replayable(requests: Requests) -> None:
    """A replay applies each of its keys to every row, so the tenants must agree on them."""
    if len(requests.users) + (requests.arrival_s is not None) > 1:
        mix = "a closed loop beside other tenants"
    elif requests.cached_tokens is not None and requests.prefixes:
        mix = "one tenant's cached_tokens beside another's prefixes"
    elif (
        requests.next_turn is not None
        and requests.session
        and not np.array_equal(requests.next_turn, next_turns(requests.session))
    ):
        mix = "sessions at their recorded times beside turns that wait for answers"
    elif requests.users and requests.stop_s:
        raise WorkloadError(
            "how many requests a closed loop sends in duration_s depends on the cluster; give num_requests in its place"
        )
    else:
        return
    raise WorkloadError(f"a trace cannot hold {mix}; write each tenant on its own")


def replay_keys(requests: Requests) -> dict[str, Any]:
    """The workload keys, beside `trace`, with which `native_table` gives these requests again."""
    block_tokens = requests.prefixes.ends if requests.prefixes else None
    keys = {
        "concurrency": sum(requests.users),
        "duration_s": requests.stop_s,
        "wait_for_answers": requests.next_turn is not None,
        "hash_block_tokens": isinstance(block_tokens, int)
        and block_tokens != FORMATS[0].hash_block_tokens
        and block_tokens,
        "columns": requests.cached_tokens is not None and {"cached_tokens": "cached_tokens"},
    }
    return {key: value for key, value in keys.items() if value}


def _prefix_columns(prefixes: Prefixes, session: Labels | None) -> dict[str, Any]:
    counts = np.diff(prefixes.offsets)
    if isinstance(prefixes.ends, int):
        spans = pl.DataFrame({"start": prefixes.offsets[:-1], "count": counts})
        return {
            "hash_ids": spans.select(pl.lit(pl.Series(prefixes.ids)).implode().list.slice("start", "count")).to_series()
        }
    # The session column stands for a row's last segment; one before it is the system prompt.
    others = counts - (False if session is None else session.codes >= 0)
    if others.max() > 1:
        raise WorkloadError(
            "a trace cannot hold one tenant's hash_ids beside another's prefixes; write each on its own"
        )
    if not (has_system := others == 1).any():
        return {}
    first = np.where(has_system, prefixes.offsets[:-1], 0)
    numbers = np.unique(prefixes.ids[first[has_system]], return_inverse=True)[1]
    nothing = pl.repeat(None, len(counts), dtype=pl.Int64, eager=True)
    return {
        "system_prompt": nothing.clone().scatter(np.flatnonzero(has_system), numbers),
        "system_prompt_tokens": nothing.scatter(np.flatnonzero(has_system), prefixes.ends[first[has_system]]),
    }
