"""What every part of this package shares: its error, its settings base and the look-up of presets."""

from collections.abc import Mapping
from difflib import get_close_matches

from pydantic import BaseModel, ConfigDict

GIB = 2**30


class HardwareError(ValueError):
    """A model or GPU that cannot be simulated as described."""


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def find_preset[T](kind: str, name: str, presets: Mapping[str, T], otherwise: str) -> T:
    key = name.strip().lower().replace("_", "-").replace(" ", "-")
    if key in presets:
        return presets[key]
    near = [known for known in presets if key and known.startswith(key)] or get_close_matches(key, presets, n=2)
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise HardwareError(f"unknown {kind} '{name}'.{hint} Use a preset from `servesim list`, or {otherwise}")
