"""Which function translates each Caffe layer type."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, TypeAlias

import netconf.interop.caffe.layers
from netconf.config.section import Section

# The fields of a native message: a dict is a message, a list a repeated field, a string also an enum; None is left out.
Fields: TypeAlias = dict[str, Any]

# Takes a Caffe LayerParameter, and gives a LayerProto's `type`, its settings, and for each blob a `param` with its
# `init`. The caller adds the name, sources, outputs, phases, loss weights, multipliers and sharing. A translator that
# returns several layers writes their `srclayers` and `outputs` itself; the first keeps the name.
Translator: TypeAlias = Callable[[Section], Fields | list[Fields]]

_translators: dict[str, Translator] = {}


def translates(*types: str) -> Callable[[Translator], Translator]:
    def enter(translator: Translator) -> Translator:
        _translators.update(dict.fromkeys(types, translator))
        return translator

    return enter


@functools.cache
def translators() -> dict[str, Translator]:
    for module in pkgutil.iter_modules(netconf.interop.caffe.layers.__path__):
        importlib.import_module(f"netconf.interop.caffe.layers.{module.name}")
    return _translators
