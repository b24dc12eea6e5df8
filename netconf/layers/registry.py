"""Which class serves each layer type."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import TypeVar

import netconf.layers
from netconf.config.errors import suggest
from netconf.config.section import Section
from netconf.layers.layer import Layer

_Class = TypeVar("_Class", bound=type[Layer])
_classes: dict[str, type[Layer]] = {}
_user_classes: dict[str, type[Layer]] = {}


def serves(*types: str) -> Callable[[_Class], _Class]:
    """Marks the class for these values of LayerType."""

    def mark(layer_class: _Class) -> _Class:
        _classes.update(dict.fromkeys(types, layer_class))
        return layer_class

    return mark


def register(name: str) -> Callable[[_Class], _Class]:
    """Marks a user's own class as the one for layers with `user_type: "<name>"`."""

    def mark(layer_class: _Class) -> _Class:
        _user_classes[name] = layer_class
        return layer_class

    return mark


def class_of(spec: Section) -> type[Layer]:
    if not spec.has("user_type"):
        if spec.type == "kUserLayer":
            raise spec.error("expected a type such as kConvolution, or a user_type; found neither", "type")
        return layer_classes()[spec.type]
    if spec.user_type not in _user_classes:
        hint = suggest(spec.user_type, _user_classes) or "; import the module that calls netconf.register"
        raise spec.error(f"no layer class is registered as {spec.user_type!r}{hint}", "user_type")
    return _user_classes[spec.user_type]


@functools.cache
def layer_classes() -> dict[str, type[Layer]]:
    for module in pkgutil.iter_modules(netconf.layers.__path__):
        importlib.import_module(f"netconf.layers.{module.name}")
    return _classes
