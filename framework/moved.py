"""Modules that defined a public name in an earlier release, and so can still be imported where they were."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "framework.channel.context": "framework.channel.channel",
    "framework.channel.handler": "framework.channel.channel",
    "framework.channel.pipeline": "framework.channel.channel",
    "framework.http.messages": "framework.http.wire.messages",
    "framework.web.compression": "framework.web.middleware.compression",
    "framework.web.cors": "framework.web.middleware.cors",
    "framework.web.markers": "framework.web.binding.markers",
    "framework.web.sessions": "framework.web.middleware.sessions",
}


class MovedModules:
    """An import hook. It is the last to be asked, so it costs an import that succeeds nothing."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
