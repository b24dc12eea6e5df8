"""Caffe's fillers as native initialisers."""

from netconf.config.errors import suggest
from netconf.config.section import Section
from netconf.config.tree import quote
from netconf.interop.caffe.registry import Fields


def filler(section: Section) -> Fields:
    """The `init` for a FillerParameter. One that is not written gives zeros."""
    fan = None if section.variance_norm == "FAN_IN" else section.variance_norm
    sparse = section.sparse if section.sparse >= 0 else None
    inits: dict[str, Fields] = {
        "constant": {"type": "kConstant", "value": section.value},
        "uniform": {"type": "kUniform", "low": section.min, "high": section.max},
        "gaussian": {"type": "kGaussian", "mean": section.mean or None, "std": section.std, "sparse": sparse},
        "xavier": {"type": "kXavier", "fan": fan},
        "msra": {"type": "kMSRA", "fan": fan},
        "positive_unitball": {"type": "kUnitSum"},
        "bilinear": {"type": "kBilinear"},
    }
    if section.type not in inits:
        raise section.error(f"unknown filler {quote(section.type)}{suggest(section.type, inits)}", "type")
    if sparse is not None and section.type != "gaussian":
        raise section.error(f"expected a gaussian filler with it, found {quote(section.type)}", "sparse")
    if section.type == "uniform" and section.min > section.max:
        raise section.error(f"expected at most max ({section.max:g}), found {section.min:g}", "min")
    return {name: value for name, value in inits[section.type].items() if value is not None}
