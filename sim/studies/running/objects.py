"""A user's classes and objects, from a notebook, a script or a module of their own, as bytes and as a digest."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

PACKAGES = ("hardware", "workloads", "schedulers", "sim", "servesim")
# What Python and pydantic derive from a class's body. It differs from process to process.
_DERIVED = (
    "__annotat", "__pydantic", "_abc_", "__dict__", "__weakref__", "__signature__", "__slotnames__",
    "__abstractmethods__",
)  # fmt: skip


def pickled(value: object) -> bytes:
    """A worker needs none of the user's own modules to load it."""
    with _users_modules_by_value():
        return bytes(cloudpickle.dumps(value))


def object_digest(value: object) -> str | None:
    """Of its code and state, and of all that they refer to. None if it cannot be pickled."""
    content = io.BytesIO()
    try:
        with _users_modules_by_value():
            cloudpickle.dumps(value)
            _Describer(content).dump(value)
    except Exception:  # Pickling runs the user's own `__reduce__`, which may raise anything.
        return None
    return sha256(content.getvalue()).hexdigest()


class _Describer(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes the same bytes for the same code in another process, where cloudpickle gives each class a random id."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if not isinstance(value, type | FunctionType) or value.__module__ == "builtins":
            return reduced
        if reduced is NotImplemented:  # Installed, and so known by its name; an upgrade changes its file.
            file = getattr(sys.modules.get(value.__module__), "__file__", None)
            source = sha256(Path(file).read_bytes()).hexdigest() if file else ""
            return str, (f"{value.__module__} {value.__qualname__} {source}",)
        if isinstance(value, FunctionType):
            return reduced
        body = {name: item for name, item in vars(value).items() if not name.startswith(_DERIVED)}
        defaults = {
            name: (field.default, field.default_factory, repr(field))
            for name, field in vars(value).get("__pydantic_fields__", {}).items()
        }
        return list, (value.__qualname__, value.__bases__), (body, defaults)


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
