"""A user's classes and objects, from a notebook, a script or a module of their own, as bytes and as a digest."""

import io
import sys
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from operator import getitem
from pathlib import Path
from types import FunctionType, LazyImportType, ModuleType, UnionType
from typing import Any, TypeAliasType, TypeVar

import cloudpickle
from pydantic import BaseModel

PACKAGES = ("hardware", "workloads", "schedulers", "sim", "servesim")
# What Python and pydantic derive from a class's body. It differs from process to process.
_DERIVED = (
    "__annotat", "__pydantic", "_abc_", "__dict__", "__weakref__", "__signature__", "__slotnames__",
    "__abstractmethods__",
)  # fmt: skip


def pickled(value: object) -> bytes:
    """A worker needs none of the user's own modules to load it."""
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
        if isinstance(value, type | FunctionType) and _is_local(value):
            try:
                get_annotations(value)  # Which stores them in it.
            except NameError:  # A name that only a type checker imports.
                value.__annotations__ = get_annotations(value, format=Format.STRING)
            if isinstance(value, type) and issubclass(value, BaseModel):
                value.model_rebuild(raise_errors=False)
        return super().reducer_override(value)


class _Describer(_Sender):
    """Writes the same bytes for the same code in another process, where cloudpickle gives each class a random id."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, TypeVar):
            return list, ((value.__name__, value.__bound__, value.__constraints__),)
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
        fields = {
            name: (field.annotation, field.default, field.default_factory, repr(field))
            for name, field in vars(value).get("__pydantic_fields__", {}).items()
        }
        return list, (value.__qualname__, value.__bases__), (body, fields, get_annotations(value))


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
    is_installed = "-packages" in file or file.startswith(str(Path(io.__file__).parent))
    return module.__name__ == name and file.endswith(".py") and not is_installed
