"""A user's classes and objects, from a notebook, a script or a module of their own, as bytes and as a digest."""

import io
import re
import sys
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Iterator
from contextlib import contextmanager
from dis import get_instructions
from functools import lru_cache, partial
from hashlib import sha256
from importlib.machinery import PathFinder
from operator import getitem
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, ModuleType, UnionType
from typing import Any, TypeAliasType, TypeVar

import cloudpickle
from pydantic import BaseModel

from sim.studies.running.sources import with_imports

PACKAGES = ("hardware", "workloads", "schedulers", "sim", "servesim")
# What Python and pydantic derive from a class's body. It differs from process to process.
_DERIVED = (
    "__annotat", "__pydantic", "_abc_", "__dict__", "__weakref__", "__signature__", "__slotnames__",
    "__abstractmethods__",
)  # fmt: skip
_CACHED: Any = type(lru_cache(len))
_ADDRESS = re.compile(r" at 0x\w+")


def pickled(value: object) -> bytes:
    """Each load gives a fresh copy of the user's classes and their globals, and needs none of the user's modules."""
    return _dumped(_Sender, value)


def object_digest(value: object) -> str | None:
    """Of its code and state, and of all that they refer to. None if it cannot be pickled."""
    try:
        pickled(value)
        return sha256(_dumped(_Describer, value)).hexdigest()
    except Exception:  # Pickling runs the user's own `__reduce__`, which may raise anything.
        return None


def _dumped(pickler: type[_Sender], value: object) -> bytes:
    content = io.BytesIO()
    with _users_modules_by_value():
        pickler(content).dump(value)
    return content.getvalue()


class _Sender(cloudpickle.Pickler):  # type: ignore[misc]
    """Settles what Python and pydantic put off, since a worker lacks the module that would settle it later."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LazyImportType):
            return getitem, ((value.resolve(),), 0)
        if isinstance(value, ForwardRef):
            return ForwardRef, (value.__forward_arg__,)
        if isinstance(value, TypeAliasType) and _is_local(value):
            return partial(TypeAliasType, type_params=value.__type_params__), (value.__name__, value.__value__)
        if isinstance(value, _CACHED) and _is_local(value):  # It would be sent as a bare name.
            return _cached, (value.__wrapped__, value.cache_parameters())
        if not (isinstance(value, type | FunctionType) and _is_local(value)):
            return super().reducer_override(value)
        if isinstance(value, type) and issubclass(value, BaseModel):
            value.model_rebuild(raise_errors=False)
        with _annotations_settled(value):
            reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            # Without cloudpickle's id for the class, loading makes a new one, even where the original lives.
            make, (*arguments, _, extra), *state = reduced
            return make, (*arguments, None, extra), *state
        return reduced


class _Describer(_Sender):
    """Writes the same bytes for the same code in another process."""

    def persistent_id(self, value: Any) -> object:
        """Processes differ in which equal strings are one object, and in the order of a set of them."""
        if type(value) is str:
            return int.from_bytes(ascii(value).encode())
        is_unordered = type(value) in (set, frozenset) and all(type(item) is str for item in value)
        return [type(value).__name__, *sorted(value)] if is_unordered else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, TypeVar):
            return list, ((value.__name__, value.__bound__, value.__constraints__),)
        if isinstance(value, CodeType):
            return list, (self.dispatch_table[CodeType](value)[1],), _imported_sources(value)
        reduced = super().reducer_override(value)
        if not isinstance(value, type | FunctionType) or value.__module__ == "builtins" or value is UnionType:
            return reduced
        if reduced is NotImplemented:  # Installed, and so known by its name; an upgrade changes its file.
            file = getattr(sys.modules.get(value.__module__), "__file__", None)
            source = sha256(Path(file).read_bytes()).hexdigest() if file else ""
            return str, (f"{value.__module__} {value.__qualname__} {source}",)
        if isinstance(value, FunctionType):
            return reduced
        body = {name: item for name, item in vars(value).items() if not name.startswith(_DERIVED)}
        annotations = get_annotations(value, format=Format.FORWARDREF)
        return list, (value.__qualname__, value.__bases__), (body, annotations, _declared(value))


def _declared(cls: type) -> list[object]:
    """A pydantic model's fields, and what each of its validators applies to."""
    if not issubclass(cls, BaseModel):
        return []
    fields = [
        (name, field.annotation, field.default, field.default_factory, field.metadata, _ADDRESS.sub("", repr(field)))
        for name, field in cls.__pydantic_fields__.items()
    ]
    validators = cls.__pydantic_decorators__.field_validators | cls.__pydantic_decorators__.model_validators
    return [*fields, *((name, validator.info) for name, validator in validators.items())]


def _imported_sources(code: CodeType) -> list[bytes]:
    """The user's files that a function imports as it runs, which no pickle holds."""
    steps = list(get_instructions(code))
    places: list[Path] = []
    for level, step in zip(steps, steps[2:], strict=False):  # An import's dots are counted two instructions before it.
        if step.opname != "IMPORT_NAME":
            continue
        if level.argval:
            places += Path(code.co_filename).parents[level.argval - 1 : level.argval]
        elif (name := step.argval.partition(".")[0]) not in PACKAGES and (spec := PathFinder.find_spec(name)):
            places += map(Path, spec.submodule_search_locations or [str(spec.origin)])
    files = []
    for place in dict.fromkeys(places):
        if not _is_installed(str(place)):
            files += with_imports(sorted(place.rglob("*.py")) if place.is_dir() else [place], place.parent)
    return [file.read_bytes() for file in dict.fromkeys(files)]


def _cached(function: FunctionType, parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


@contextmanager
def _annotations_settled(value: Any) -> Iterator[None]:
    try:
        get_annotations(value)  # Which stores them in it.
        deferred = None
    except NameError:  # A name that only a type checker imports.
        deferred = value.__annotate__
        value.__annotations__ = get_annotations(value, format=Format.FORWARDREF)
    try:
        yield
    finally:
        if deferred:
            value.__annotate__ = deferred


def _is_local(value: Any) -> bool:
    """Whether it was defined in a notebook, a script or a module of the user's."""
    name = value.__module__ or "__main__"
    return name == "__main__" or name not in sys.modules or _is_users(name, sys.modules[name])


@contextmanager
def _users_modules_by_value() -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [m for name, m in list(sys.modules.items()) if name not in registered and _is_users(name, m)]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_users(name: str, module: object) -> bool:
    package = name.partition(".")[0]
    if type(module) is not ModuleType or package in PACKAGES or package in sys.stdlib_module_names:
        return False
    file = vars(module).get("__file__") or ""
    return module.__name__ == name and file.endswith(".py") and not _is_installed(file)


def _is_installed(file: str) -> bool:
    return "-packages" in file or file.startswith(str(Path(io.__file__).parent))
