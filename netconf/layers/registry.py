"""Which class serves each layer type."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import TypeVar

import netconf.layers
from netconf.layers.layer import Layer

_Class = TypeVar("_Class", bound=type[Layer])
_classes: dict[str, type[Layer]] = {}


def serves(*types: str) -> Callable[[_Class], _Class]:
    """Marks the class for these values of LayerType."""

    def mark(layer_class: _Class) -> _Class:
        _classes.update(dict.fromkeys(types, layer_class))
        return layer_class

    return mark


@functools.cache
def layer_classes() -> dict[str, type[Layer]]:
    for module in pkgutil.iter_modules(netconf.layers.__path__):
        importlib.import_module(f"netconf.layers.{module.name}")
    return _classes
