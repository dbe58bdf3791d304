"""The keys that say how to read a trace file."""

from typing import Literal, Self
lazy from zoneinfo import available_timezones

from pydantic import Field, field_validator, model_validator

from workloads.fields import Seconds, Section, TokenCount

TimeUnit = Literal["s", "ms", "us", "ns", "days"]
DateOrder = Literal["day_first", "month_first", "year_first"]
DecimalMark = Literal["point", "comma"]
Value = bool | int | float | str
NameOrIgnored = str | Literal[False]


class Columns(Section):
    """The file's own name for each column. Dots lead into nested objects, as in `usage.prompt_tokens`.

    `false` ignores an optional column.
    """

    arrival: str | None = Field(None, description="When the request was sent.")
    end: str | None = Field(None, description="When it was answered; `latency` then gives its arrival.")
    latency: str | None = Field(None, description="From its arrival to its last token.")
    input_tokens: str | None = Field(None, description="Prompt tokens, cached ones included.")
    output_tokens: str | None = Field(None, description="Output tokens.")
    cached_tokens: str | None = Field(None, description="Prompt tokens that the server found cached.")
    hash_ids: NameOrIgnored | None = Field(None, description="An id for each block of the prompt.")
    session: NameOrIgnored | None = Field(None, description="The conversation that the request belongs to.")
    system_prompt: NameOrIgnored | None = Field(
        None, description="A name for the start that the prompt shares with others."
    )
    system_prompt_tokens: NameOrIgnored | None = Field(None, description="The length of that start.")
    think_s: NameOrIgnored | None = Field(
        None, description="Seconds from the session's previous answer to the request."
    )
    tenant: NameOrIgnored | None = Field(None, description="Who sent the request.")
    priority: NameOrIgnored | None = Field(None, description="The smallest goes first.")
    slo_ttft_ms: NameOrIgnored | None = Field(None, description="The request's own target for its first token.")
    slo_tpot_ms: NameOrIgnored | None = Field(None, description="Its own target for its time per output token.")
    slo_e2e_ms: NameOrIgnored | None = Field(None, description="Its own target for its last token.")

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        if self.end is not None and (self.latency is None or self.arrival is not None):
            raise ValueError("`end` and `latency` together take the place of `arrival`; give those two, or `arrival`")
        return self


class Condition(Section):
    """What a cell must be for its row to be kept."""

    min: float | None = Field(None, description="At least this number.")
    max: float | None = Field(None, description="At most this number.")
    exclude: Value | list[Value] | None = Field(None, description="None of these values.")
    empty: bool | None = Field(None, description="Whether the cell has no value.")


class TraceOptions(Section):
    columns: Columns | None = Field(None, description="The trace's columns, where no known format names them.")
    where: dict[str, Value | list[Value] | Condition] | None = Field(
        None,
        description="Keeps the rows whose cell in each column is the value, is in the list or meets the condition.",
    )
    from_s: Seconds | None = Field(None, description="Keeps the rows from this many seconds after the first on.")
    until_s: Seconds | None = Field(None, description="Keeps the rows before this many seconds after the first.")
    benchmark_run: int | None = Field(None, ge=1, description="Which run to read from a file of benchmark results.")
    hash_block_tokens: TokenCount | None = Field(
        None, description="Prompt tokens that each of the trace's `hash_ids` stands for. Default: the format's."
    )
    time_unit: TimeUnit | None = Field(None, description="The unit of a trace's numeric times. Default: the format's.")
    latency_unit: TimeUnit | None = Field(None, description="The unit of `columns.latency`.")
    time_zone: str | None = Field(None, description="The zone of a trace's dates that state none, such as UTC.")
    date_order: DateOrder | None = Field(None, description="How to read a date such as 01/02/2024 in a trace.")
    decimal_mark: DecimalMark | None = Field(None, description="How to read a number such as 1,234 in a trace.")

    @field_validator("where", mode="before")
    @classmethod
    def _check_where(cls, where: object) -> object:
        if isinstance(where, dict) and (names := [name for name in where if where[name] is None]):
            raise ValueError(f"{names[0]} has no value; to keep the rows where it is empty, write {{empty: true}}")
        return where

    @field_validator("time_zone")
    @classmethod
    def _check_time_zone(cls, name: str | None) -> str | None:
        if name is not None and name != "UTC" and name not in available_timezones():
            raise ValueError(f"unknown time zone {name!r}; use UTC or a name such as Europe/Berlin")
        return name

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.until_s is not None and self.until_s <= (self.from_s or 0):
            raise ValueError("`until_s` must be later than `from_s`; both count from the trace's first request")
        return self

    def mapped_columns(self) -> dict[str, str]:
        return {role: name for role, name in self.columns or () if isinstance(name, str)}

    def ignored_roles(self) -> set[str]:
        return {role for role, name in self.columns or () if name is False}
