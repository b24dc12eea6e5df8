"""What the schema's custom options ask of each field. They are declared in protos/rules.proto."""

import operator
from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf import message_factory

_BOUNDS = {
    "min": ("at least", operator.ge),
    "above": ("above", operator.gt),
    "max": ("at most", operator.le),
    "below": ("below", operator.lt),
}


@dataclass(frozen=True)
class Rule:
    needed: bool
    unbuilt: bool
    unbuilt_above: float | None
    bounds: dict[str, float]
    or_number: bool

    def is_in_range(self, number: float) -> bool:
        return all(_BOUNDS[kind][1](number, bound) for kind, bound in self.bounds.items())

    def describe_range(self) -> str:
        """Such as "at least 0 and below 1"; empty if there are no bounds."""
        return " and ".join(f"{_BOUNDS[kind][0]} {bound:g}" for kind, bound in self.bounds.items())


@cache
def rule_of(field: Any) -> Rule:
    options = _read_options(field, field.file.pool)
    bounds = {kind: options[kind] for kind in _BOUNDS if kind in options}
    needed = options.get("needed", field.is_required)
    return Rule(needed, options.get("unbuilt", False), options.get("unbuilt_above"), bounds, "or_number" in options)


@cache
def needed_fields(message: Any) -> list[str]:
    return [field.name for field in message.fields if rule_of(field).needed]


@cache
def built_values(enum: Any) -> list[str]:
    return [value.name for value in enum.values if not _read_options(value, enum.file.pool).get("unbuilt_value")]


def _read_options(descriptor: Any, pool: Any) -> dict[str, Any]:
    options = descriptor.GetOptions()
    if not (serialized := options.SerializeToString()):
        return {}
    # GetOptions parses with protobuf's default pool, which does not know our extensions.
    options_class = message_factory.GetMessageClass(pool.FindMessageTypeByName(options.DESCRIPTOR.full_name))
    return {option.name: value for option, value in options_class.FromString(serialized).ListFields()}
