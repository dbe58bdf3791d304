"""Requests drawn from distributions."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from workloads.arrivals import Arrivals
from workloads.distributions import draw_seconds
from workloads.errors import WorkloadError
from workloads.lengths import Length, draw_lengths
from workloads.limits import MAX_REQUESTS, MAX_TOKENS
from workloads.load import DEFAULT_NUM_REQUESTS, Load
from workloads.prefixes import Ints, offsets_of
from workloads.requests import Labels, Requests
from workloads.sessions import shared_prefixes
from workloads.streams import Stream, Streams
lazy from workloads.traces import read_trace

_CONVERSATIONS_A_USER = 8
_DEFAULT_CONVERSATIONS_A_USER = 4
_DEFAULT_REQUESTS_A_USER = 10
_MEAN_SAMPLE = 2**17


@dataclass(frozen=True)
class Job:
    """A load, and what the workload around it decides."""

    load: Load
    streams: Streams
    duration_s: float | None
    scale: int
    starts_at_zero: bool = True

    def arrivals(self, mean_turns: float) -> Arrivals:
        return Arrivals(self.load, self.streams, mean_turns, self.starts_at_zero)


def generate(job: Job) -> Requests:
    """A conversation's rows are adjacent. There may be none at all, if the duration is short."""
    load = job.load
    turns, start_s = _conversations(job)
    first_rows = offsets_of(turns)[:-1]
    requests = _lengths(job, int(turns.sum()))
    if load.turns is not None:
        requests = _as_conversations(job, requests, turns, first_rows)
    if load.turns is not None or load.system_prompt_tokens is not None:
        requests = _with_prefixes(job, requests, turns)
    if requests.input_tokens.max(initial=0) > MAX_TOKENS:
        raise WorkloadError(f"a prompt grows past the limit of {MAX_TOKENS:,} tokens; lower workload.turns or a length")
    return sent_from(requests, first_rows, start_s, load.concurrency)


def sent_from(requests: Requests, first_rows: Ints, start_s: NDArray[np.float64] | None, users: int | None) -> Requests:
    """Has the first turns sent at `start_s`, or by a closed loop of `users`."""
    if users is not None:
        loop = np.full(len(requests), -1, dtype=np.int32)
        loop[first_rows] = 0
        if len(first_rows) < users:
            requests = requests.noted(
                f"Only {len(first_rows):,} of the {users:,} users ever send; the others need more requests"
            )
        return replace(requests, arrival_s=None, users=(users,), loop=loop)
    arrival_s = np.full(len(requests), np.nan)
    arrival_s[first_rows] = start_s
    return replace(requests, arrival_s=arrival_s)


def _conversations(job: Job) -> tuple[Ints, NDArray[np.float64] | None]:
    """Each conversation's turns, and its start unless the loop is closed."""
    load = job.load

    def draw_turns(count: int) -> Ints:
        return draw_lengths(load.turns or 1, job.streams(Stream.TURNS), count)

    mean_turns = _mean(load.turns) if load.turns else 1
    if job.duration_s is None or load.num_requests is not None:
        a_user = max(_DEFAULT_REQUESTS_A_USER, math.ceil(_DEFAULT_CONVERSATIONS_A_USER * mean_turns))
        count = load.num_requests or min(max(DEFAULT_NUM_REQUESTS, a_user * (load.concurrency or 0)), MAX_REQUESTS)
        ends = draw_turns(count).cumsum()
        turns = np.diff(ends[: np.searchsorted(ends, count)], prepend=0, append=count)
        return turns, None if load.concurrency else job.arrivals(mean_turns).first(len(turns))
    if load.concurrency is None:
        start_s = job.arrivals(mean_turns).within(job.duration_s)
        count = len(start_s)
    else:
        modest = max(math.ceil(DEFAULT_NUM_REQUESTS / mean_turns), _CONVERSATIONS_A_USER * load.concurrency)
        start_s, count = None, modest * job.scale
    if count > MAX_REQUESTS or (turns := draw_turns(count)).sum() > MAX_REQUESTS:
        raise WorkloadError(f"that takes more than {MAX_REQUESTS:,} requests, the limit; lower workload.duration_s")
    return turns, start_s


@lru_cache(maxsize=256)  # Tenants often share one.
def _mean(length: Length) -> float:
    """Rounding and bounds move the mean, so it is measured, on a stream that no seed changes."""
    return float(draw_lengths(length, np.random.default_rng(0), _MEAN_SAMPLE).mean())


def _lengths(job: Job, count: int) -> Requests:
    load, streams = job.load, job.streams
    if load.lengths_from is not None:
        pool = read_trace(load.lengths_from, load).requests
        rows = streams(Stream.TRACE_ROWS).integers(len(pool), size=count)
        inputs, outputs, left_out = pool.input_tokens[rows], pool.output_tokens[rows], pool.left_out
    else:
        assert load.input_tokens is not None
        assert load.output_tokens is not None
        inputs = draw_lengths(load.input_tokens, streams(Stream.INPUT_TOKENS), count)
        outputs, left_out = draw_lengths(load.output_tokens, streams(Stream.OUTPUT_TOKENS), count), {}
    return Requests(
        input_tokens=inputs, output_tokens=outputs.clip(max=load.max_tokens or MAX_TOKENS), left_out=left_out
    )


def _as_conversations(job: Job, requests: Requests, turns: Ints, first_rows: Ints) -> Requests:
    """Each prompt holds the conversation so far, answers included."""
    load, count = job.load, len(requests)
    added = requests.input_tokens
    if load.followup_tokens is not None:
        added = draw_lengths(load.followup_tokens, job.streams(Stream.FOLLOWUP_TOKENS), count)
        added[first_rows] = requests.input_tokens[first_rows]
    before = offsets_of(added + requests.output_tokens)[:-1]
    next_turn = np.arange(1, count + 1)
    next_turn[first_rows + turns - 1] = -1
    think_s = draw_seconds(load.think_s or 0, job.streams(Stream.THINK_TIMES), count)
    think_s[first_rows] = 0
    notes = []
    if len(turns) < count and load.rate:
        notes = [f"{len(turns):,} conversations; later turns wait for answers, so the rate sent can be lower"]
    elif len(turns) == count and (keys := load.given("think_s", "followup_tokens")):
        notes = [f"No conversation has a second turn, so `{keys[0]}` has no effect"]
    elif (load.concurrency or 0) > 1 and isinstance(load.think_s, float | int) and not np.ptp(requests.output_tokens):
        notes = ["Users start together and stay in waves; real ones differ, so give think_s a distribution"]
    return replace(
        requests,
        input_tokens=before - np.repeat(before[first_rows], turns) + added,
        next_turn=next_turn,
        think_s=think_s,
        session=Labels(np.repeat(np.arange(len(turns), dtype=np.int32), turns), list(map(str, range(len(turns))))),
        notes=notes,
    )


def _with_prefixes(job: Job, requests: Requests, turns: Ints) -> Requests:
    tokens = np.full(len(requests), job.load.system_prompt_tokens or 0)
    chosen = job.streams(Stream.SYSTEM_PROMPTS).integers(job.load.system_prompts or 1, size=len(turns), dtype=np.int32)
    requests = replace(requests, input_tokens=requests.input_tokens + tokens)
    return replace(requests, prefixes=shared_prefixes(requests, np.repeat(chosen, turns), tokens))
