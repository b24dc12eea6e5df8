"""Just enough of protobuf's wire format to reach a blob's values without copying them."""

from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError

VARINT, FIXED_64, DELIMITED, FIXED_32 = 0, 1, 2, 5
_LONGEST_VARINT = 10


class Field(NamedTuple):
    number: int
    wire_type: int
    payload: memoryview
    encoded: memoryview  # with its tag and length


def fields(message: memoryview) -> Iterator[Field]:
    end = 0
    while (first := end) < len(message):
        tag, start = _read_varint(message, first)
        number, wire_type = divmod(tag, 8)
        if wire_type == VARINT:
            _, end = _read_varint(message, start)
        elif wire_type == DELIMITED:
            length, start = _read_varint(message, start)
            end = start + length
        else:
            end = start + (8 if wire_type == FIXED_64 else 4)
        if not number or wire_type not in (VARINT, FIXED_64, DELIMITED, FIXED_32):
            raise DecodeError("it does not parse")
        if end > len(message):
            raise DecodeError(f"at least {end - len(message):,} bytes are missing")
        yield Field(number, wire_type, message[start:end], message[first:end])


def field_start(number: int, length: int) -> bytes:
    """What comes before `length` bytes of a string, a message or a packed list."""
    return _varint(8 * number + DELIMITED) + _varint(length)


def _read_varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for i, byte in enumerate(message[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, start + i + 1
    raise DecodeError("a number breaks off")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
