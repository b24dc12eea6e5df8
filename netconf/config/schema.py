"""The message classes of protos/*.proto.

They come from a descriptor set, which every protobuf runtime reads, where generated Python code would tie users to
the version of protoc that wrote it. tools/build_schema.py rebuilds the set.
"""

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

DESCRIPTOR_SET = Path(__file__).with_name("schema.desc")


def _load_pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()  # A private pool cannot clash with another library's messages.
    pool.AddSerializedFile(descriptor_pb2.DESCRIPTOR.serialized_pb)
    for file in descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTOR_SET.read_bytes()).file:
        pool.Add(file)
    return pool


_POOL = _load_pool()


@cache
def message_class(name: str) -> Any:
    """The class of the message called `name`, such as "JobProto"."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"netconf.{name}"))
