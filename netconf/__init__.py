"""Train and run neural nets described in text."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from netconf.api.net import Net
    from netconf.api.trainer import Trainer
    from netconf.config.errors import Error, InputError, RunError
    from netconf.layers.numpy_layer import NumpyLayer
    from netconf.layers.numpy_layer import NumpyLayer as Layer
    from netconf.layers.registry import register
    from netconf.train.signals import Interrupted

__all__ = ["Error", "InputError", "Interrupted", "Layer", "Net", "NumpyLayer", "RunError", "Trainer", "register"]

_MODULES = {
    "Error": "config.errors",
    "InputError": "config.errors",
    "Interrupted": "train.signals",
    "Net": "api.net",
    "NumpyLayer": "layers.numpy_layer",
    "RunError": "config.errors",
    "Trainer": "api.trainer",
    "register": "layers.registry",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `netconf --help` is instant."""
    if name == "testing":
        return importlib.import_module("netconf.testing")
    if name == "Layer":
        name = "NumpyLayer"
    if name not in _MODULES:
        raise AttributeError(f"module 'netconf' has no attribute {name!r}")
    return getattr(importlib.import_module(f"netconf.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "testing"]
