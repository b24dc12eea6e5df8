"""How the translators read a Caffe layer's settings."""

import logging
from typing import Any

from netconf.config.section import Section
from netconf.interop.caffe.registry import Fields


def written(conf: Section, *same: str, **renamed: str) -> Fields:
    """Those of the fields that the net writes, under their native names, for settings whose defaults agree."""
    names = dict(zip(same, same)) | renamed
    return {native: getattr(conf, name) for native, name in names.items() if conf.has(name)}


def positive(conf: Section, field: str) -> Any:
    if not (value := getattr(conf, field)) > 0:
        raise conf.error(f"expected a {field} above 0, found {value if conf.has(field) else 'none'}", field)
    return value


def needed(layer: Section, message: str, field: str) -> Any:
    if not (value := getattr(getattr(layer, message), field)):
        raise getattr(layer, message).error(f"{layer.type} needs {message} {{ {field}: ... }}, found none", field)
    return value


def per_axis(conf: Section, field: str, stem: str | None = None) -> list[Any]:
    """The values of a setting that may also be written as `<stem>_h` and `<stem>_w`; none if it is not written."""
    pair = [f"{stem or field}_{side}" for side in "hw"]
    if not any(map(conf.has, pair)):
        value = getattr(conf, field)
        return value if isinstance(value, list) else [value] * conf.has(field)
    if conf.has(field):
        raise conf.error(f"expected either {field} or {pair[0]} and {pair[1]}, found both", field)
    if field != "pad" and not all(map(conf.has, pair)):
        raise conf.error(f"expected both {pair[0]} and {pair[1]}, found one", next(filter(conf.has, pair)))
    return [getattr(conf, name) for name in pair]


def note_no_effect(conf: Section, field: str, reason: str) -> None:
    """For a setting that published nets have, and that leaves their outputs as they are."""
    logging.getLogger(__name__).info("%s: %s has no effect: %s.", conf.origin_of(field), field, reason)
