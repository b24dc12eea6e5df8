"""Mutations of binary files. Most keep the framing whole, so that a reader gets as far as the contents."""

import gzip
import io
import json
import struct
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import numpy as np

from netconf.config.schema import message_class
from tools.fuzzing.text import FLOATS, INTEGERS, NAMES, mutate_job

Mutation = Callable[[bytes, Random], bytes]
_JSON_VALUES = [None, True, [], {}, [[]], [1], ["x"], {"x": 1}, 0.5, float("nan"), 10**30, *INTEGERS[:8], *NAMES[:4]]


def mutate_bytes(content: bytes, random: Random) -> bytes:
    start = random.randrange(min(len(content), random.choice([16, 200, len(content)])) + 1)
    patch = random.choice([b"", b"\0", b"\xff" * 4, b"\xff" * 9 + b"\1", random.randbytes(1), content[start:][:40]])
    return content[:start] + patch + content[start + random.choice([len(patch), len(patch), 0, 3, len(content)]) :]


def or_bytes(mutate: Mutation) -> Mutation:
    return lambda content, random: (mutate_bytes if random.random() < 0.25 else mutate)(content, random)


def of_message(kind: str) -> Mutation:
    def mutate(content: bytes, random: Random) -> bytes:
        message = message_class(kind).FromString(content)
        for _ in range(random.choice([1, 1, 2, 3])):
            _change_field(random.choice(list(_messages(message))), random)
        return message.SerializePartialToString()

    return or_bytes(mutate)


def _messages(message: Any) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        for child in (value if field.is_repeated else [value]) if field.message_type else ():
            yield from _messages(child)


def _change_field(message: Any, random: Random) -> None:
    field = random.choice(random.choice([[each for each, _ in message.ListFields()], []]) or message.DESCRIPTOR.fields)
    values = getattr(message, field.name)
    if random.random() < 0.2:
        message.ClearField(field.name)
    elif field.is_repeated and values and random.random() < 0.3:
        del values[random.randrange(len(values))]
    elif field.message_type:
        values.add() if field.is_repeated else values.SetInParent()
    elif field.is_repeated:
        start = random.randrange(len(values) + 1)
        values[start : start + 1] = [_scalar(field, b"", random)] * random.choice([1, 1, 1, 2, 70])
    else:
        setattr(message, field.name, _scalar(field, values, random))


def _scalar(field: Any, old: Any, random: Random) -> Any:
    if field.type == field.TYPE_BYTES:
        return mutate_bytes(old, random)
    if field.enum_type:
        return random.choice(field.enum_type.values).number
    options: dict[int, list] = {
        field.CPPTYPE_STRING: NAMES,
        field.CPPTYPE_BOOL: [True, False],
        field.CPPTYPE_INT64: INTEGERS,
        field.CPPTYPE_INT32: [each for each in INTEGERS if each < 2**31],
        **{key: [*map(float, FLOATS)] for key in [field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE]},
    }
    return random.choice(options.get(field.cpp_type, [each for each in INTEGERS if 0 <= each < 2**32]))


def of_records(kind: str) -> Mutation:
    """For a kvfile whose values are messages of the type `kind`."""

    def mutate(content: bytes, random: Random) -> bytes:
        parts, seed = framed_parts(content), random.random()
        values = range(1, len(parts), 2)
        for index in random.choice([values, values[:1], [random.choice(values)]]):
            parts[index] = of_message(kind)(parts[index], Random(seed))  # the same change to each
        return framed(parts)

    return mutate


def framed(parts: list[bytes]) -> bytes:
    return b"".join(struct.pack("<Q", len(part)) + part for part in parts)


def framed_parts(content: bytes) -> list[bytes]:
    stream = io.BytesIO(content)
    return [stream.read(int.from_bytes(length, "little")) for length in iter(lambda: stream.read(8), b"")]


def mutate_idx(content: bytes, random: Random) -> bytes:
    shape = list(struct.unpack_from(f">{content[3]}I", content, 4))
    code, size = random.choice([(8, 1), (8, 1), (9, 1), (11, 2), (12, 4), (13, 4), (14, 8), (10, 1)])
    start = random.randrange(len(shape) + 1)
    shape[start : start + 1] = [random.choice(INTEGERS) % 2**32] * random.choice([0, 1, 1, 1, 2, 70])
    length = size * np.prod(shape, dtype=object)
    values = random.choice([bytes, random.randbytes])(int(length)) if length < 10_000 else content[16:]
    content = bytes([0, 0, code, len(shape)]) + struct.pack(f">{len(shape)}I", *shape) + values
    content = gzip.compress(content, mtime=0) if random.random() < 0.4 else content
    return mutate_bytes(content, random) if random.random() < 0.3 else content


def mutate_hdf5(content: bytes, random: Random) -> bytes:
    """Replaces one member. The bytes themselves are for the HDF5 library to read, and are left alone."""
    import h5py

    with h5py.File(buffer := io.BytesIO(content), "r+") as file:
        names: list[str] = []
        file.visit(names.append)
        del file[name := random.choice(names)]
        match random.randrange(6):
            case 0:
                file.create_group(name)
            case 1:  # it claims a size, and stores nothing
                file.create_dataset(name, random.choice([(2**28,), (2**20, 2**20)]), "f4", chunks=True)
            case 2:
                file[name] = random.choice([h5py.SoftLink(f"/{name}"), h5py.SoftLink("/"), h5py.Empty("f4")])
            case 3:
                file[name + random.choice(["\x1b[2J", "9", "/0"])] = np.ones(3)
            case _:
                value = random.choice([*INTEGERS, *map(float, FLOATS), b"text", 1j])
                file[name] = np.full(random.choice([(), (0,), (1,), (2, 3)]), value)
    return buffer.getvalue()


def mutate_checkpoint(content: bytes, random: Random) -> bytes:
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    progress = json.loads(header.pop("__metadata__")["netconf"])
    name = random.choice(sorted(header))
    if random.random() < 0.8:  # a crafted file need not have them, and they would stop most mutations early
        del progress["checksums"]
    match random.randrange(10):
        case 0:
            progress["job"] = mutate_job(progress["job"].encode(), random).decode()
        case 1:
            header[random.choice(NAMES)] = header.pop(name)
        case 2:  # the same bytes, as something else
            dtype, size = random.choice([("U8", 1), ("BOOL", 1), ("BF16", 2), ("F16", 2), ("I32", 4), ("F8_E4M3", 1)])
            shape = header[name]["shape"]
            header[name] |= {"dtype": dtype, "shape": [*random.choice([shape, [1] * 70 + shape]), 4 // size]}
        case 3:
            _change_json(header, random)
        case _:
            _change_json(progress, random)
    encoded = json.dumps({"__metadata__": {"netconf": json.dumps(progress)}, **header}).encode()
    return framed([encoded]) + content[end:]


def _change_json(document: dict, random: Random) -> None:
    def places(node: Any) -> Iterator[tuple[Any, Any]]:
        for key in node if isinstance(node, dict) else range(len(node))[:2] if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    node, key = random.choice(list(places(document)))
    if random.random() < 0.2:
        del node[key]
    else:
        node[key] = random.choice(_JSON_VALUES)
