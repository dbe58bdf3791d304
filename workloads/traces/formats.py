"""The known trace formats, and how a file's columns select one."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import lru_cache

from workloads.requests import TARGETS
from workloads.trace_options import TimeUnit
from workloads.traces.problems import TraceError, excerpt

OPTIONAL_ROLES = ["priority", "tenant", "session", "hash_ids", "system_prompt", "system_prompt_tokens", "think_s"]
OPTIONAL_ROLES += [f"slo_{target}" for target in TARGETS]


@dataclass(frozen=True)
class TraceFormat:
    name: str
    columns: Mapping[str, str]
    """The column for each role. The roles are the keys of `workload.columns`, with `request` and `parent`."""
    time_unit: TimeUnit | None
    """The unit of numeric times; None for a format that writes dates."""
    latency_unit: TimeUnit | None = None
    hash_block_tokens: int = 16
    markers: tuple[str, ...] = ()
    """Columns of which one must be present, to tell this format from a later one with the same names."""
    unit_needs_hash_ids: bool = False
    """Others use these names with other time units, so only the size of the hash blocks vouches for the unit."""
    unused: tuple[str, ...] = ()
    """Its other columns, where it has files without times."""

    @property
    def time_role(self) -> str:
        return "end" if "end" in self.columns else "arrival"

    @property
    def lengths(self) -> list[str]:
        return [self.columns["input_tokens"], self.columns["output_tokens"]]

    @property
    def main_columns(self) -> list[str]:
        return [self.columns[self.time_role], *self.lengths]


def _columns(arrival: str, input_tokens: str, output_tokens: str, **others: str) -> dict[str, str]:
    """Any format may also have the native format's optional columns."""
    main = {"arrival": arrival, "input_tokens": input_tokens, "output_tokens": output_tokens}
    return main | {name: name for name in OPTIONAL_ROLES} | others


# The first match wins.
FORMATS = (
    TraceFormat("native", _columns("arrival_s", "input_tokens", "output_tokens"), "s"),
    TraceFormat("Azure", _columns("TIMESTAMP", "ContextTokens", "GeneratedTokens"), None),
    TraceFormat(
        "BurstGPT",
        _columns("Timestamp", "Request tokens", "Response tokens", session="Session ID", latency="Elapsed time"),
        "s",
        latency_unit="s",
    ),
    TraceFormat(
        "Qwen Bailian",
        _columns("timestamp", "input_length", "output_length", request="chat_id", parent="parent_chat_id"),
        "s",
        markers=("parent_chat_id",),
    ),
    TraceFormat(
        "Mooncake",
        _columns("timestamp", "input_length", "output_length"),
        "ms",
        hash_block_tokens=512,
        unit_needs_hash_ids=True,
    ),
    TraceFormat(
        "Vidur",
        _columns("arrived_at", "num_prefill_tokens", "num_decode_tokens"),
        "s",
        unused=("num_total_tokens", "pd_ratio"),
    ),
    TraceFormat("SplitwiseSim", _columns("arrival_timestamp", "prompt_size", "token_size"), "s"),
    TraceFormat("vLLM and SGLang benchmark", _columns("start_times", "input_lens", "output_lens"), "s"),
)

_UNIT_WORDS: Mapping[TimeUnit, tuple[str, ...]] = {
    "s": ("s", "sec", "secs", "seconds"),
    "ms": ("ms", "msec", "millis", "milliseconds"),
    "us": ("us", "usec", "micros", "microseconds"),
    "ns": ("ns", "nsec", "nano", "nanos", "nanoseconds"),
}


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Drop a column name's case, spaces and punctuation, so that `Input Tokens` matches `input_tokens`."""
    return "".join(filter(str.isalnum, name)).casefold()


def mapped_formats(mapping: Mapping[str, str]) -> list[TraceFormat]:
    """The formats with the scenario's names in place of their own. A mapped column's unit is the one in its name."""
    formats = []
    for known in FORMATS:
        each = replace(known, columns={**known.columns, **mapping})
        if each.time_role in mapping:
            each = replace(each, time_unit=_unit_in(mapping[each.time_role]), unit_needs_hash_ids=False)
        formats.append(replace(each, latency_unit=_unit_in(mapping["latency"])) if "latency" in mapping else each)
    return formats


def _unit_in(name: str) -> TimeUnit | None:
    name = re.sub("[\u00b5\u03bc]", "_u", name)  # The micro sign, and the Greek letter that looks like it.
    # The whole last word goes first, since `mS` in camel case would end in seconds.
    for word_pattern in (r"[^\W\d_]+", r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+"):
        last_word = "".join(re.findall(word_pattern, name)[-1:]).lower()
        if unit := next((unit for unit, words in _UNIT_WORDS.items() if last_word in words), None):
            return unit
    return None


def known_columns(names: Iterable[str], formats: Sequence[TraceFormat]) -> int:
    """The most main columns that any one format finds among `names`."""
    folded = set(map(fold, names))
    return max(len(_present(candidate.main_columns, folded)) for candidate in formats)


def recognise(names: Sequence[str], formats: Sequence[TraceFormat]) -> TraceFormat:
    """The format that has these columns. Only the lengths are required."""
    folded = set(map(fold, names))
    nearest = max(
        (each for each in formats if not each.markers or _present(each.markers, folded)),
        key=lambda each: (len(_present(each.lengths, folded)), len(_present(each.main_columns, folded))),
    )
    if missing := [name for name in nearest.lengths if fold(name) not in folded]:
        roles = [role for role in ("input_tokens", "output_tokens") if nearest.columns[role] in missing]
        raise TraceError(
            f"{no_such_column(missing, names)}; name the columns {', '.join(nearest.main_columns)} "
            f"(the {nearest.name} format), or give yours in {' and '.join(f'workload.columns.{r}' for r in roles)}"
        )
    return nearest


def no_such_column(missing: Sequence[str], names: Sequence[str]) -> str:
    near = get_close_matches(missing[0], names, n=1, cutoff=0.8)
    hint = f" (is it {excerpt(near[0])}?)" if near else ""
    return f"no {' or '.join(missing)} column among {excerpt(', '.join(names), 200)}{hint}"


def _present(names: Iterable[str], folded: set[str]) -> list[str]:
    return [name for name in names if fold(name) in folded]
