"""Turns one written value into the value of a field, or says why it cannot be one."""

import math
from typing import Any

from google.protobuf import text_format
from google.protobuf.descriptor import FieldDescriptor

from netconf.config.errors import suggest
from netconf.config.rules import built_values, rule_of
from netconf.config.tree import Block, Scalar, quote

_INTEGER_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}


class BadValue(Exception):
    """Says what is wrong with a value. The caller knows where it stands."""


def convert(field: Any, written: Scalar | Block) -> Any:
    if isinstance(written, Block):
        raise BadValue(f"expected {describe_type(field)}, found a message in braces")
    is_string = field.cpp_type == field.CPPTYPE_STRING
    is_number_as_name = rule_of(field).or_number and written.text.removeprefix("-").isdecimal()
    if written.quoted not in (is_string, None) and not is_number_as_name:
        found = f"the string {quote(written.text)}" if written.quoted else quote(written.text)
        raise BadValue(f"expected {describe_type(field)}, found {found}{_hint(field, written.text)}")
    try:
        value = _parse(field, written.text)
    except ValueError:
        found = quote(written.text)
        raise BadValue(f"expected {describe_type(field)}, found {found}{_hint(field, written.text)}") from None
    _check_range(field, value)
    _check_built(field, value)
    return value


def describe_type(field: Any) -> str:
    match field.cpp_type:
        case FieldDescriptor.CPPTYPE_MESSAGE:
            return "a message in braces"
        case FieldDescriptor.CPPTYPE_STRING:
            return 'a string in "quotes"'
        case FieldDescriptor.CPPTYPE_ENUM:
            return f"a name from {field.enum_type.name}"
        case FieldDescriptor.CPPTYPE_BOOL:
            return "true or false"
    return "a whole number" if field.cpp_type in _INTEGER_RANGES else "a finite number"


def _parse(field: Any, text: str) -> Any:
    match field.cpp_type:
        case FieldDescriptor.CPPTYPE_STRING:
            encoded = text.encode()  # Also refuses the stray bytes that a command line can hold.
            return encoded if field.type == field.TYPE_BYTES else text
        case FieldDescriptor.CPPTYPE_ENUM:
            return text_format.ParseEnum(field, text)
        case FieldDescriptor.CPPTYPE_BOOL:
            return text_format.ParseBool(text)
    if field.cpp_type in _INTEGER_RANGES:
        return text_format.ParseInteger(text, is_signed=text.startswith("-"), is_long=True)
    if not math.isfinite(number := text_format.ParseFloat(text)):
        raise ValueError(text)
    return number


def _hint(field: Any, text: str) -> str:
    if not field.enum_type:
        return ""
    if text in field.enum_type.values_by_name:
        return "; write it without quotes"
    return suggest(text, dict.fromkeys([*built_values(field.enum_type), *field.enum_type.values_by_name]))


def _check_range(field: Any, value: Any) -> None:
    rule, integers = rule_of(field), _INTEGER_RANGES.get(field.cpp_type)
    if not rule.is_in_range(value):
        raise BadValue(f"expected a value that is {rule.describe_range()}, found {value}")
    if integers and value not in integers:
        bound = f"at least {integers[0]}" if value < 0 else f"at most {integers[-1]}"
        raise BadValue(f"expected a value that is {bound}, found {value}")


def _check_built(field: Any, value: Any) -> None:
    rule = rule_of(field)
    if field.enum_type and (name := field.enum_type.values_by_number[value].name) not in built_values(field.enum_type):
        raise BadValue(f"{name} is not supported yet")
    if rule.unbuilt_above is not None and value > rule.unbuilt_above:
        raise BadValue(f"a value above {rule.unbuilt_above:g} is not supported yet, found {value}")
    if rule.unbuilt and value != field.default_value:
        only = f"a value other than {str(field.default_value).lower()} is " if field.has_default_value else ""
        raise BadValue(f"{only}not supported yet")
