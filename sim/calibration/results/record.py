"""A JSON object or a table's row, whose faults are reported with their place and key."""

from collections.abc import Mapping
from functools import lru_cache
from math import inf, nan
from typing import Any

import numpy as np

from sim.metrics.arrays import Floats
from sim.scenario.errors import ScenarioError
from workloads.traces import formats

SMALLEST, LARGEST = 1e-9, 1e12
_NOTHING = {"", "-", "n/a", "na", "nan", "none", "null"}


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Drops case and punctuation, so that `Mean TPOT (ms)` matches `mean_tpot_ms`; but `arrivals` is no `arrival_s`."""
    name = name.replace("%", "percent")  # A share is no count.
    return "arrivalprocess" if name.strip().casefold() == "arrivals" else formats.fold(name)


def is_blank(value: object) -> bool:
    return value is None or value != value or (isinstance(value, str) and value.strip().lower() in _NOTHING)


class Record:
    """Keys match whatever their case and punctuation. Dots go into nested objects, and of several keys any will do."""

    def __init__(self, values: Mapping[str, Any], place: str, path: str = "") -> None:
        self.values, self.place, self._path = values, place, path
        self._folded = {fold(key): value for key, value in values.items()}

    def has(self, *keys: str) -> bool:
        """Whether there is such a key or column, even an empty one."""
        return any(fold(key) in self._folded for key in keys)

    def get(self, *keys: str) -> Any:
        return self._find(keys)[1]

    def text(self, *keys: str) -> str | None:
        value = self.get(*keys)
        return None if value is None else f"{value:g}" if isinstance(value, float) else str(value).strip()

    def part(self, *keys: str) -> Record:
        key, value = self._find(keys)
        if not isinstance(value, Mapping | None):
            raise self.fault(key, "an object")
        return Record(value or {}, self.place, f"{self._path}{key}.")

    def parts(self, key: str) -> list[Record]:
        items = self.get(key) or []
        if not isinstance(items, list) or not all(isinstance(item, Mapping) for item in items):
            raise self.fault(key, "a list of objects")
        return [Record(item, self.place, f"{self._path}{key}[{index}].") for index, item in enumerate(items)]

    def number(self, *keys: str, endless: bool = False) -> float | None:
        key, value = self._find(keys)
        if value is None:
            return None
        try:
            number = nan if isinstance(value, bool) else float(value)
        except TypeError, ValueError, OverflowError:
            number = nan
        if not (0 <= number <= LARGEST or (endless and number == inf)):
            raise self.fault(key, "a number, 0 or more, with no unit")
        return number if number >= SMALLEST else 0.0  # Rounding noise, which nothing can be divided by.

    def required(self, *keys: str) -> float:
        if (number := self.number(*keys)) is None:
            raise self.error(f"{self._path}{keys[0]} is missing or empty; fill it in")
        return number

    def count(self, *keys: str) -> int | None:
        number = self.number(*keys)
        if number is not None and number % 1:
            raise self.fault(self._find(keys)[0], "a whole number")
        return None if number is None else int(number)

    def numbers(self, key: str, size: int | None = None) -> Floats:
        """A list with a number for each request. An inner list counts as its sum."""
        try:
            numbers = np.array([sum(map(float, x)) if isinstance(x, list) else float(x) for x in self.get(key)])
        except TypeError, ValueError, OverflowError:
            numbers = np.array([nan])
        if not (np.abs(numbers) <= LARGEST).all() or size not in (None, len(numbers)):
            raise self.fault(key, "a list with a number for each request")
        return numbers

    def fault(self, key: str, expected: str) -> ScenarioError:
        return self.error(f"{self._path}{key} is {str(self.get(key))[:40]!r}; it should be {expected}")

    def error(self, problem: str) -> ScenarioError:
        return ScenarioError(f"{self.place}: {problem}")

    def _find(self, keys: tuple[str, ...]) -> tuple[str, Any]:
        for key in keys:
            outer, _, inner = key.partition(".")
            value = self.part(outer).get(inner) if inner else self._folded.get(fold(key))
            if not is_blank(value):
                return key, value
        return keys[0], None
