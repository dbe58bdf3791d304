"""The files that a user's source file leads to."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os.path import isfile
from pathlib import Path


def with_imports(paths: Iterable[Path], root: Path) -> list[Path]:
    found = list(paths)
    for file in found:
        found += [other for other in dict.fromkeys(_used_by(file, root)) if other not in found]
    return found


def _used_by(file: Path, root: Path) -> Iterator[Path]:
    """The modules that a policy's source imports from its own folder, and the files there that it names."""
    names: list[str] = []
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes() if file.suffix == ".py" else "")):
            modules, base = [], root
            if isinstance(node, ast.Import):
                modules = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                modules = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
                base = file.parents[node.level - 1] if node.level else root
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                names.append(str(file.parent / node.value))
            for parts in (module.split(".") for module in modules):
                stems = [base.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
                names += [f"{stem}{ending}" for stem in stems for ending in (".py", "/__init__.py")]
    yield from (Path(name) for name in names if isfile(name) and ".." not in name and Path(name).is_relative_to(root))  # noqa: PTH113
