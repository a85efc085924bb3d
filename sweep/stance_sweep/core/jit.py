"""numba's decorator, with a cache that follows imports and tolerates read-only installs."""

import ast
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.extending import is_jitted


def njit(**options: Any) -> Callable[[Callable], Any]:
    """Return `numba.njit(**options)`, uncached where no cache directory is writable.

    numba inlines callees and constants, but checks only the kernel's own file for changes. Here
    the cache also depends on every module of the package that this file imports, transitively.
    """

    def compile_function(function: Callable) -> Any:
        try:
            kernel = numba.njit(**options)(function)
        except RuntimeError:  # the install and the home directory are both read-only
            uncached: dict[str, Any] = options | {"cache": False}
            return numba.njit(**uncached)(function)
        if options.get("cache") and is_jitted(kernel):  # not under NUMBA_DISABLE_JIT
            # Unlike the source stamp, the version is compared before the index is unpickled,
            # which would fail if an argument's class has been renamed.
            path = Path(function.__code__.co_filename)
            index = kernel._cache._cache_file  # type: ignore[attr-defined]
            index._version += _hash_sources(function.__module__, path)
        return kernel

    return compile_function


@cache
def _hash_sources(module: str, path: Path) -> str:
    """Hash the file of `module` and its transitive imports within the same top-level package."""
    package, *submodules = module.split(".")
    root = path.parents[len(submodules)]
    paths = [path]
    for source in paths:  # breadth-first: the list grows
        for name in _list_imports(source):
            imported = root / f"{name.replace('.', '/')}.py"
            if name.startswith(f"{package}.") and imported not in paths and imported.is_file():
                paths.append(imported)
    return hashlib.sha256(b"".join(source.read_bytes() for source in paths)).hexdigest()


@cache
def _list_imports(path: Path) -> list[str]:
    """Return the dotted names in the top-level absolute imports; some are not modules."""
    names = []
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names
