"""Execution of a space's plugin files, which add to that space's components."""

import sys
from collections.abc import Mapping
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec

from stance_sweep.core.errors import UserError
from stance_sweep.models.components import Components

# The components whose plugins are running. `stance_sweep.extend` exposes their registries.
ACTIVE_COMPONENTS: ContextVar[Components] = ContextVar("components")


def run_plugins(plugins: Mapping[str, str], components: Components) -> None:
    """Run the code in `plugins`, by path, with `components` as the registries of `extend`."""
    token = ACTIVE_COMPONENTS.set(components)
    try:
        for index, (path, code) in enumerate(plugins.items()):
            name = f"stance_sweep_plugin_{components.code_digest}_{index}"
            # Tracebacks need the loader. The code that runs is the recorded copy, not the file.
            module = module_from_spec(ModuleSpec(name, SourceFileLoader(name, path)))
            module.__file__ = path
            sys.modules[name] = module
            try:
                exec(compile(code, path, "exec"), vars(module))
            except Exception as error:
                raise UserError(f"the plugin {path} failed to load: {error!r}") from error
    finally:
        ACTIVE_COMPONENTS.reset(token)
