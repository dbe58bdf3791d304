"""Dates as people write them, turned into seconds from the earliest."""

import re
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from workloads.trace_options import DateOrder
from workloads.traces.problems import refuse
from workloads.traces.tables import evaluate

Seconds = NDArray[np.float64]

_ISO_START = re.compile(
    r"\d{4}-\d\d-\d\d(?P<joint>[ T])\d\d:\d\d:\d\d(?P<fraction>\.\d{1,9})?(?P<zone>Z|[+-]\d\d:\d\d|)"
)
_CENTURY = "20"
_TICKS_A_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}

_COMPACT = r"^([0-9]{4})([0-9]{2})([0-9]{2})T([0-9]{2})([0-9]{2})([0-9]{2})"
_YEAR_LAST = r"^(.+?) +([0-9]{1,2}:[0-9]{2}.*?) ([0-9]{4})$"
_ZONE_ABBREVIATION = re.compile(r":\d\d\S*\s+(?:[AP]M\s+)?(?!UTC|GMT|[AP]M)([A-Z]{2,5})\b")
_STAMP = (
    r"(?i)^(?<day>.+?)(?:(?:T|:|_|,?\s+(?:(?:at|@)\s+)?)"
    r"(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])(?::(?<second>[0-5][0-9])(?:[.,](?<fraction>[0-9]+))?)?"
    r"\s*(?:(?<half>[ap])\.?m\.?)?\s*(?<utc>Z|UTC|GMT)?"
    r"(?:(?<sign>[+-])(?<zone_hour>[01]?[0-9])(?::?(?<zone_minute>[0-5][0-9]))?"
    # After the offset, Go and JavaScript name the zone, and Go adds its monotonic clock.
    r"(?:\s+(?:[A-Z]{2,5}|[+-][0-9]+|\(.*\)))?(?:\s+m=\S+)?)?)?$"
)
_WEEKDAY_OR_ORDINAL = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", re.IGNORECASE)
_PLAIN_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_ORDERED_DAYS: dict[DateOrder, tuple[str, ...]] = {
    "day_first": ("%d %m %Y", "%d %m %y"),
    "month_first": ("%m %d %Y", "%m %d %y"),
    "year_first": ("%y %m %d",),
}
_NOT_A_DATE = "write a date such as 2024-05-12 09:30:00.25+00:00"


def parse_dates(cells: pl.Series, order: DateOrder | None, time_zone: str | None) -> Seconds:
    """Seconds from the earliest of `cells`, which hold text or datetimes."""
    if isinstance(cells.dtype, pl.Datetime):
        refuse(cells, cells.is_null(), _NOT_A_DATE)
        moments = cells if cells.dtype.time_zone or not time_zone else _localise(cells, cells, time_zone)
        return _ticks_from_earliest(moments.to_physical(), _TICKS_A_SECOND[cells.dtype.time_unit])
    if time_zone is None and (seconds := _parse_uniform_iso(cells)) is not None:
        return seconds
    return _parse_any_spelling(cells.str.strip_chars(), order, time_zone)


def _from_earliest(whole_s: pl.Series, fraction_s: pl.Series) -> Seconds:
    # Whole seconds are subtracted first, since a float of Unix time resolves only a quarter of a microsecond.
    seconds = pl.col("whole") - pl.lit(whole_s.min()) + pl.col("fraction")
    parts = pl.LazyFrame({"whole": whole_s, "fraction": fraction_s})
    earliest = parts.select(seconds.min()).collect().item()
    return parts.select((seconds - earliest).round(9)).collect().to_series().to_numpy()


def _ticks_from_earliest(ticks: pl.Series, ticks_a_second: float) -> Seconds:
    values = ticks.to_numpy()
    seconds: Seconds = np.subtract(values, values.min(), out=np.empty(len(values)), dtype=np.int64, casting="unsafe")
    seconds /= ticks_a_second
    return seconds


def _parse_uniform_iso(cells: pl.Series) -> Seconds | None:
    """The fast path: ISO 8601 with one zone throughout. Polars is quick only at fixed widths."""
    starts = [_ISO_START.fullmatch(cell or "") for cell in cells.head(3)]
    if not all(starts) or not cells[0].startswith(_CENTURY):
        return None
    first = max(filter(None, starts), key=lambda start: len(start[0]))
    clock, zone, digits = f"%Y-%m-%d{first['joint']}%H:%M:%S", first["zone"], len(first["fraction"] or ".") - 1
    stamp = pl.first()
    if zeros := "0" * (-digits % 3):  # The fixed widths are 3, 6 and 9 digits.
        stamp = stamp.str.replace(zone, zeros + zone, literal=True) if zone else stamp + zeros
    ticks = _nanoseconds(cells, stamp, f"{clock}.%{digits + len(zeros)}f{zone}" if digits else clock + zone)
    if ticks.has_nulls():
        others = ticks.is_null().arg_true()
        ticks.scatter(others, _nanoseconds(cells[others], pl.first(), f"{clock}%.f{zone}"))
    return None if ticks.has_nulls() else _ticks_from_earliest(ticks, 1e9)


def _nanoseconds(cells: pl.Series, stamp: pl.Expr, spelling: str) -> pl.Series:
    moments = stamp.str.to_datetime(spelling, time_unit="ns", strict=False, cache=False)
    # Nanoseconds since 1970 wrap around for a date centuries away, such as a placeholder.
    return evaluate(cells, pl.when(pl.first().str.starts_with(_CENTURY)).then(moments.to_physical()))


def _parse_any_spelling(cells: pl.Series, order: DateOrder | None, time_zone: str | None) -> Seconds:
    parts = _split(cells)
    zoned = parts["offset_s"].is_not_null()
    orders = [order] if order else list(_ORDERED_DAYS)
    days = [_parse_days(parts["day"], candidate, stated=order is not None) for candidate in orders]
    likeliest = min(days, key=pl.Series.null_count)
    if (unread := likeliest.is_null() | parts["clock_s"].is_null()).any():
        refuse(cells, unread, _advice_for(cells.filter(unread)[0] or ""))
    if time_zone is None and zoned.any():
        refuse(cells, ~zoned, "other rows state a time zone and this one does not; set workload.time_zone, such as UTC")

    readings = []
    for day in days:
        if day.has_nulls():
            continue
        local_s = day.cast(pl.Int64) * 86_400 + parts["clock_s"]
        utc_s = local_s
        if time_zone is not None:
            unzoned = pl.from_epoch(local_s.set(zoned, None), "s")
            utc_s = _localise(cells, unzoned, time_zone).dt.epoch("s")
        readings.append(_from_earliest((local_s - parts["offset_s"]).zip_with(zoned, utc_s), parts["fraction_s"]))
    # Within a single day, say, the order makes no difference.
    for other in readings[1:]:
        advice = "the order of its parts is ambiguous; set workload.date_order to day_first, month_first or year_first"
        refuse(cells, pl.Series(other != readings[0]), advice)
    return readings[0]


def _advice_for(stamp: str) -> str:
    if not (zone := _ZONE_ABBREVIATION.search(stamp)):
        return _NOT_A_DATE
    return (
        f"zone abbreviations such as {zone[1]} can be ambiguous and are not read; "
        "write a date with an offset such as +01:00, or with none and set workload.time_zone"
    )


def _split(cells: pl.Series) -> pl.DataFrame:
    """Each stamp's day as text, and its clock, fraction and offset from UTC in seconds."""

    def number(group: str) -> pl.Expr:
        return pl.col(group).cast(pl.Int64).fill_null(0)

    half = pl.col("half").str.to_lowercase()
    hour = (
        pl.when(half.is_null())
        .then(number("hour"))
        .when(number("hour") <= 12)
        .then(number("hour") % 12 + 12 * (half == "p").cast(pl.Int64))
    )
    offset_s = number("zone_hour") * 3600 + number("zone_minute") * 60
    stamps = cells.str.replace(_COMPACT, "${1}-${2}-${3}T${4}:${5}:${6}").str.replace(_YEAR_LAST, "${1} ${3} ${2}")
    return (
        stamps.str.extract_groups(_STAMP)
        .struct.unnest()
        .select(
            "day",
            clock_s=hour * 3600 + number("minute") * 60 + number("second"),
            fraction_s=("." + pl.col("fraction")).cast(pl.Float64).fill_null(0.0),
            offset_s=pl.when(pl.col("sign") == "-")
            .then(-offset_s)
            .when(pl.col("sign").is_not_null() | pl.col("utc").is_not_null())
            .then(offset_s),
        )
    )


def _parse_days(texts: pl.Series, order: DateOrder, *, stated: bool) -> pl.Series:
    """A trace has few distinct days, so Python can afford to try each spelling on each, up to the first failure."""
    distinct = texts.drop_nulls().unique(maintain_order=True).to_list()
    days: dict[str, date | None] = dict.fromkeys(distinct)
    for text in distinct:
        days[text] = _parse_day(text, order if stated else _customary_order(text, order))
        if days[text] is None:
            break
    return texts.replace_strict(days, default=None, return_dtype=pl.Date)


def _customary_order(text: str, candidate: DateOrder) -> DateOrder:
    """Dots put the day first, and a two-digit year leads only before dashes."""
    return "day_first" if "." in text or (candidate == "year_first" and "-" not in text) else candidate


def _parse_day(text: str, order: DateOrder) -> date | None:
    words = " ".join(re.findall(r"[^\s,./-]+", _WEEKDAY_OR_ORDINAL.sub("", text)))
    for spelling in _PLAIN_DAYS + _ORDERED_DAYS[order]:
        with suppress(ValueError):
            return datetime.strptime(words, spelling).date()
    return None


def _localise(cells: pl.Series, moments: pl.Series, time_zone: str) -> pl.Series:
    localised = moments.dt.replace_time_zone(time_zone, ambiguous="null", non_existent="null")
    advice = f"a clock change in {time_zone} skips or repeats that time; write its offset, such as +01:00"
    refuse(cells, localised.is_null() & moments.is_not_null(), advice)
    return localised
