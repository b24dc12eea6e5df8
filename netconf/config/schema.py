"""The message classes of protos/*.proto.

They come from a descriptor set, which every protobuf runtime reads, where generated Python code would tie users to
the version of protoc that wrote it. tools/build_schema.py rebuilds the set.
"""

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool

DESCRIPTOR_SET = Path(__file__).with_name("schema.desc")


def load_pool(descriptor_set: bytes, packages: tuple[str, ...] = ("netconf",)) -> DescriptorPool:
    """A private pool, so that our messages cannot clash with another library's."""
    pool = DescriptorPool()
    pool.AddSerializedFile(descriptor_pb2.DESCRIPTOR.serialized_pb)
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file:
        if file.package in packages:
            pool.Add(file)
    return pool


@cache
def message_class(name: str) -> Any:
    """The class of the message called `name`, such as "JobProto" or "caffe.NetParameter"."""
    package, _, name = name.rpartition(".")
    package = package or "netconf"
    return message_factory.GetMessageClass(_pool_of(package).FindMessageTypeByName(f"{package}.{name}"))


@cache
def _pool_of(package: str) -> DescriptorPool:
    return load_pool(DESCRIPTOR_SET.read_bytes(), ("netconf", package))
