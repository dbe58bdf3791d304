"""All that a scenario's result depends on besides its own values: files, a user's objects, and the simulator."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import file_digest, sha256
from importlib.metadata import version
from importlib.util import cache_from_source
from os.path import isabs, isfile
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hardware import HardwareError, find_model
from schedulers import Plugin, PluginError, find_plugin
from sim.scenario.errors import ScenarioError
from sim.scenario.model import Scenario
from sim.studies.running.objects import PACKAGES, object_digest
from sim.studies.running.saved import cache_folder
from sim.studies.running.sources import with_imports

Keys = tuple[str, ...]

_MODEL_FILES = ("config.json", "hf_quant_config.json")


@cache
def simulator_digest() -> str:
    root, digest = Path(__file__).parents[3], sha256()
    for package in PACKAGES:
        for path in sorted(path for path in (root / package).rglob("*") if path.suffix in (".py", ".json")):
            digest.update(path.relative_to(root).as_posix().encode() + path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


class Inputs:
    """Reads each file once in a study, and notices if it changes meanwhile."""

    def __init__(self) -> None:
        self.has_objects = False
        self.is_portable = True
        """False once an object is met that cannot be pickled, and so neither sent to a worker nor recognised again."""
        self._release = [simulator_digest(), sys.version, *map(version, ("numpy", "polars", "simpy"))]
        self._files: dict[str, dict[Path, str]] = {}
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._objects: dict[int, tuple[object, str]] = {}
        self._resolved: dict[str, object] = {}

    def resolve(self, scenario: Scenario) -> Scenario:
        """Looks up what only this machine may be able to find: a Hugging Face id, and `module:Class`."""
        edits = {}

        def visit(value: Any, keys: Keys) -> None:
            if not isinstance(value, str) or "options" in keys:
                return
            is_module = keys[-1] == "policy" and ":" in value and ".py:" not in value
            if is_module or (keys[-1] in ("model", "draft") and "/" in value and not isabs(value)):  # noqa: PTH117
                if value not in self._resolved:
                    self._resolved[value] = value  # The run says what is wrong with it.
                    with suppress(HardwareError, PluginError, OSError):
                        self._resolved[value] = find_plugin(value, Plugin, {}) if is_module else _fetched(value)
                edits[keys] = self._resolved[value]

        map_leaves(scenario, visit)
        return Scenario.from_data(map_leaves(scenario, lambda v, keys: edits.get(keys, v))) if edits else scenario

    def describe(self, scenario: Scenario) -> tuple[str, dict[Path, str]]:
        """Text that differs whenever the result could, and the digest of each file that the scenario needs."""
        files: dict[Path, str] = {}

        def visit(value: Any, keys: Keys) -> object:
            if isinstance(value, str | Path):
                files.update(self._files_of(str(value), keys))
                return str(value)
            return value if value is None or isinstance(value, int | float) else self._digest(value)

        tree = map_leaves(scenario, visit)
        return repr([self._release, tree, sorted(files.items())]), files

    def check_unchanged(self) -> None:
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise ScenarioError(f"{path} changed while the study ran; run it again")

    def _files_of(self, text: str, keys: Keys) -> dict[Path, str]:
        if not (path := file_named(text, keys)):
            return {}
        if text not in self._files:
            self._files[text] = {}
            for file in _with_companions(path, keys):
                if file == path and "options" not in keys:  # A policy may write to its other files.
                    self._stamps[file] = _stamp(file)
                if file.suffix == ".py":  # Python would miss an edit of the same size within the same second.
                    with suppress(OSError):
                        Path(cache_from_source(str(file))).unlink()
                with suppress(OSError), file.open("rb") as content:
                    self._files[text][file] = file_digest(content, "sha256").hexdigest()
        return self._files[text]

    def _digest(self, value: object) -> str:
        self.has_objects = True
        if id(value) not in self._objects:
            digest = object_digest(value)
            self.is_portable &= digest is not None
            self._objects[id(value)] = value, digest or str(id(value))
        return self._objects[id(value)][1]


def map_leaves(value: Any, visit: Callable[[Any, Keys], object], keys: Keys = ()) -> Any:
    """A scenario as nested mappings and lists, with each value replaced."""
    if isinstance(value, BaseModel) and type(value).__module__.partition(".")[0] in PACKAGES:
        value = {key: item for key, item in value if item is not None}
    if type(value) is dict:
        return {key: map_leaves(item, visit, (*keys, str(key))) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(item, visit, (*keys, str(index))) for index, item in enumerate(value))
    return visit(value, keys)


def file_named(text: str, keys: Keys) -> Path | None:
    """Paths are absolute by now, except among a policy's options."""
    if "options" in keys:
        return Path(text).absolute() if isfile(text) else None  # noqa: PTH113
    if not isabs(text) or "where" in keys:  # noqa: PTH117
        return None
    return Path(text.rpartition(":")[0] if ".py:" in text else text)


def _with_companions(path: Path, keys: Keys) -> Iterator[Path]:
    if path.is_dir() or path.name == _MODEL_FILES[0]:
        yield from ((path if path.is_dir() else path.parent) / name for name in _MODEL_FILES)
    elif path.suffix == ".py" and "options" not in keys:
        yield from with_imports([path], path.parent)
    else:
        yield path


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size
    return None


def _fetched(repository: str) -> str:
    """A folder under the model's own name, which summaries take from it."""
    find_model(repository)
    from huggingface_hub import try_to_load_from_cache

    folder = cache_folder() / "models" / repository
    folder.mkdir(parents=True, exist_ok=True)
    for name in _MODEL_FILES:
        if isinstance(path := try_to_load_from_cache(repository, name), str):
            content = Path(path).read_bytes()
            if not (folder / name).exists() or (folder / name).read_bytes() != content:
                shutil.copyfile(path, folder / name)
    return str(folder) if (folder / _MODEL_FILES[0]).exists() else repository
