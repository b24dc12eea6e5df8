"""A Caffe layer's `param` entries: multipliers, and sharing by name."""

from dataclasses import dataclass

from netconf.config.section import Section
from netconf.config.tree import quote
from netconf.interop.caffe.registry import Fields

_MULTIPLIERS = {"lr_mult": "lr_scale", "decay_mult": "wd_scale"}


@dataclass
class Use:
    """One layer's use of a parameter."""

    place: tuple[str, int]  # the native layer's name, and the position in it
    written: Section
    native: Fields


def describe_params(uses: list[Use]) -> None:
    """Completes the native entries. Of those that share a name, the first owns the values."""
    groups: dict[str | int, list[Use]] = {}
    for i, use in enumerate(uses):
        groups.setdefault(use.written.name or i, []).append(use)
    for group in groups.values():
        owner, multipliers = group[0], _multipliers(group)
        is_shared = any(use.place != owner.place for use in group)
        for use in group:
            if use.place != owner.place:
                use.native.clear()
                use.native["share_from"] = owner.written.name
                use.native["share_same_shape"] = use.written.share_mode == "STRICT"
                continue
            use.native |= multipliers | use.native  # a translator knows which blobs are never trained
            if is_shared:
                use.native["name"] = owner.written.name


def _multipliers(group: list[Use]) -> Fields:
    """What any sharer states holds for all."""
    found = {}
    for field, native in _MULTIPLIERS.items():
        stating = [use.written for use in group if use.written.has(field)]
        for spec in stating:
            first, value = getattr(stating[0], field), getattr(spec, field)
            if value < 0:
                raise spec.error(f"expected at least 0, found {value:g}", field)
            if value != first:
                where = f"as {quote(spec.name)} has at {stating[0].origin_of(field)}"
                raise spec.error(f"expected {first:g}, {where}, found {value:g}", field)
            if value != 1:
                found[native] = value
    return found
