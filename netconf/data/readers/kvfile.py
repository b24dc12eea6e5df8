"""Reads SINGA's kvfile: keys and values back to back, each after its 64-bit length."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from netconf.config.errors import InputError
from netconf.data.readers.messages import Messages
from netconf.data.stored import Contents, quoted, reading

SHARD_NAME = "shard.dat"


def open_kvfile(path: Path, has_label: bool, flat: bool, kind: str = "RecordProto") -> Contents:
    """`kind` names the message in each value."""
    file = path / SHARD_NAME if path.is_dir() else path
    count = sum(1 for _ in _values(file))
    return Messages(quoted(file), kind, count, partial(_values, file)).contents(has_label, flat)


def _values(path: Path) -> Iterator[bytes]:
    with reading(quoted(path)), path.open("rb", buffering=1 << 18) as file:
        left, number = path.stat().st_size, 0
        while left:
            for part in ("key", "value"):
                length = int.from_bytes(file.read(8), "little")
                if 8 + length > left:
                    raise InputError(
                        f"{quoted(path)} is cut off or is not a kvfile: "
                        f"expected {8 + length:,} bytes for the {part} of record {number}, found {left:,}"
                    )
                left -= 8 + length
                content = file.read(length)
            yield content
            number += 1
