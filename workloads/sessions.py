"""Conversations: which request follows which, and what they have in common."""

import numpy as np
from numpy.typing import NDArray

from workloads.prefixes import Ints, Prefixes
from workloads.requests import Labels, Requests


def next_turns(session: Labels) -> Ints:
    """The next row of each row's session, or -1."""
    order = np.argsort(session.codes, kind="stable")
    codes = session.codes[order]
    continued = (codes[:-1] == codes[1:]) & (codes[1:] >= 0)
    next_turn = np.full(len(order), -1)
    next_turn[order[:-1][continued]] = order[1:][continued]
    return next_turn


def first_turns(previous: Ints) -> Ints:
    """Where each row's chain begins, given the row before each, or the row itself where there is none."""
    for _ in range(len(previous).bit_length()):  # Each pass doubles the turns covered.
        if np.array_equal(further := previous[previous], previous):
            break
        previous = further
    return previous


def shared_prefixes(requests: Requests, system_prompt: NDArray[np.int32], system_tokens: Ints) -> Prefixes | None:
    """Segments for each row's system prompt (its number, or -1) and for its session.

    A turn extends the previous one's prompt if it is longer, and its answer too if it is long enough to hold both.
    Otherwise the history was cut or rewritten, and it shares only its system prompt.
    """
    count, prompts = len(requests), requests.input_tokens
    has_system = (system_prompt >= 0) & (system_tokens > 0)
    named, previous = prompts + requests.output_tokens, np.arange(count)
    in_session = np.zeros(count, dtype=np.bool_)
    if requests.session is not None:
        in_session = requests.session.codes >= 0
        next_turn = next_turns(requests.session)
        rows = np.flatnonzero((next_turn >= 0) & (prompts[next_turn] > prompts))
        previous[next_turn[rows]] = rows
        without_answer = rows[prompts[next_turn[rows]] < named[rows]]
        named[without_answer] = prompts[without_answer]
    return Prefixes.of_segments(
        ids=np.column_stack([-1 - system_prompt, first_turns(previous)]),
        ends=np.column_stack([system_tokens, named]),
        present=np.column_stack([has_system, in_session]),
    )
