"""Stock observers for `app.observe`. Each needs the extra of its name, and is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["OpenTelemetry", "Sentry"]

if TYPE_CHECKING:
    from framework.observers.opentelemetry import OpenTelemetry
    from framework.observers.sentry import Sentry
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(import_module(f"{__name__}.{name.lower()}"), name)
        except ModuleNotFoundError as error:
            raise ImportError(f"{name} needs the framework's {name.lower()!r} extra.") from error
