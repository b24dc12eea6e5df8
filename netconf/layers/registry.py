"""Which class serves each layer type."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import TypeVar

import netconf.layers
from netconf.config.errors import InputError, suggest
from netconf.config.section import Section
from netconf.layers.layer import Layer

_Class = TypeVar("_Class", bound=type[Layer])
_classes: dict[str, type[Layer]] = {}
user_classes: dict[str, type[Layer]] = {}


def serves(*types: str) -> Callable[[_Class], _Class]:
    """Marks the class for these values of LayerType."""

    def mark(layer_class: _Class) -> _Class:
        _classes.update(dict.fromkeys(types, layer_class))
        return layer_class

    return mark


def register(name: str) -> Callable[[_Class], _Class]:
    """Marks a user's own class as the one for layers with `user_type: "<name>"`."""
    if not isinstance(name, str) or not name:
        raise InputError(f'register: expected a name, as in @netconf.register("wave"), found {name!r}')

    def mark(layer_class: _Class) -> _Class:
        if not (isinstance(layer_class, type) and issubclass(layer_class, Layer)):
            raise InputError(f"register: expected a subclass of netconf.Layer, found {layer_class!r}")
        user_classes[name] = layer_class
        return layer_class

    return mark


def class_of(spec: Section) -> type[Layer]:
    if not spec.has("user_type"):
        if spec.type == "kUserLayer":
            raise spec.error("expected a type such as kConvolution, or a user_type; found neither", "type")
        return layer_classes()[spec.type]
    if spec.user_type not in user_classes:
        advice = "name its file with --layers FILE.py, or in Python import it"
        hint = suggest(spec.user_type, user_classes)
        raise spec.error(f"no layer class is registered as {spec.user_type!r} ({advice}){hint}", "user_type")
    return user_classes[spec.user_type]


@functools.cache
def layer_classes() -> dict[str, type[Layer]]:
    for module in pkgutil.iter_modules(netconf.layers.__path__):
        importlib.import_module(f"netconf.layers.{module.name}")
    return _classes
