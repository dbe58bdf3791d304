"""What policies, routers and queue orders share, and how a scenario's name for one becomes an object."""

import importlib
import inspect
import sys
from annotationlib import Format
from collections import Counter
from collections.abc import Callable, Mapping
from copy import deepcopy
from difflib import get_close_matches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from schedulers import base
from schedulers.base import PluginError, PolicyError
from schedulers.sequence import Sequence


class Plugin:
    """The engine makes a fresh one for each use, sets the attributes below, and then calls `start`."""

    Options: ClassVar[type[base.Options]] = base.Options
    oracle: ClassVar[bool] = False
    """Declare True to be allowed `output_tokens`, which a real scheduler cannot know."""
    options: Any
    """The scenario's options, as an instance of the class's `Options`."""
    counters: Counter[str]
    """Anything that it wants to count. The totals appear in the results."""
    rng: np.random.Generator
    """Its own seeded random stream."""
    _longest_output: int

    def start(self) -> None:
        """Sets up its state, before the first request."""

    def output_tokens(self, seq: Sequence | None = None) -> int:
        """For oracles: the tokens that a request will generate in all, or the most that any request will."""
        if not self.oracle:
            raise PolicyError(self, None, "it read a true output length without declaring `oracle = True`")
        return seq._output_tokens if seq else self._longest_output

    def overrides(self, hook: str) -> bool:
        """Whether a hook differs from the default one, which the engine then need not call."""
        default = next(
            vars(cls)[hook] for cls in reversed(type(self).__mro__) if issubclass(cls, Plugin) and hook in vars(cls)
        )
        return getattr(getattr(self, hook), "__func__", None) is not default


# Marks a saved scenario whose plugin had state that no file holds.
AN_OBJECT = " (an object)"


def find_plugin[P: Plugin](choice: object, kind: type[P], built_in: Mapping[str, type[P]]) -> type[P] | P:
    """Resolves a built-in's name, `file.py:Class` or `module:Class`. A class or an object stands for itself."""
    noun = kind.__name__.lower()
    found = choice
    if isinstance(choice, str):
        source, _, name = choice.rpartition(":")
        if name.endswith(AN_OBJECT):
            raise PluginError(f"{choice} cannot be made again from a file; name its class, and give it options")
        if not source:
            return built_in[check_name(choice, noun, built_in)]
        module = _run_file(Path(source)) if source.endswith(".py") else _import(source)
        if not hasattr(module, name):
            defined = [
                k for k, v in vars(module).items() if isinstance(v, type) and issubclass(v, kind) and v is not kind
            ]
            raise PluginError(f"{source} has no class {name}; it has {', '.join(defined) or f'no {noun} at all'}")
        found = getattr(module, name)
    if not (isinstance(found, kind) or (isinstance(found, type) and issubclass(found, kind))):
        raise PluginError(f"{choice} is not a {noun}: derive it from servesim.{kind.__name__}")
    _check_class(found if isinstance(found, type) else type(found), kind)
    if isinstance(found, type) and not _takes(found, 0):
        raise PluginError(f"{found.__name__}() cannot be made without arguments; take settings through Options")
    return found


def _check_class[P: Plugin](cls: type[P], kind: type[P]) -> None:
    """Catches the slips that would otherwise surface as a traceback inside the engine, or not at all."""
    for name, default in inspect.getmembers(kind, inspect.isfunction):
        parameters = list(inspect.signature(default).parameters)
        own = inspect.getattr_static(cls, name)
        if getattr(own, "__isabstractmethod__", False) or (
            inspect.isfunction(own) and not _takes(own, len(parameters))
        ):
            raise PluginError(f"{cls.__name__} must define {name}({', '.join(parameters)})")
    for name in ("cost", "limits", "counters", "rng", "queue_order"):
        if hasattr(cls, name):
            raise PluginError(f"{cls.__name__} defines {name}, which the engine sets; give it another name")


def _takes(function: Callable[..., object], arguments: int) -> bool:
    try:
        inspect.signature(function, annotation_format=Format.FORWARDREF).bind(*range(arguments))
    except TypeError:
        return False
    return True


def check_name(name: str, noun: str, built_in: Mapping[str, object]) -> str:
    key = name.strip().lower().replace("-", "_")
    if key in built_in:
        return key
    near = get_close_matches(key, built_in, n=1)
    hint = f" Did you mean {near[0]}?" if near else ""
    raise PluginError(f"unknown {noun} '{name}'.{hint} Use one of {', '.join(built_in)}, or my_file.py:MyClass")


def make_plugin[P: Plugin](source: type[P] | P, options: base.Options, seed: list[int], **attributes: object) -> P:
    plugin = source() if isinstance(source, type) else deepcopy(source)
    for name, value in {
        **attributes,
        "options": options,
        "counters": Counter(),
        "rng": np.random.default_rng(seed),
    }.items():
        object.__setattr__(plugin, name, value)  # Even on a frozen dataclass.
    plugin.start()
    return plugin


def _run_file(path: Path) -> ModuleType:
    """Runs the file anew each time, so that neither an edit nor its globals outlast a run."""
    if not path.is_file():
        raise PluginError(f"there is no file {path}")
    module = module_from_spec(spec_from_file_location(f"servesim_user_{path.stem}", path))  # type: ignore[arg-type]
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:  # For the files beside it.
        sys.path.append(str(path.parent))
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _import(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise PluginError(f"'{name}' is neither a module's name nor a file that ends in .py")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise PluginError(f"there is no module {name}; install it, or name its file as {name}.py") from None
