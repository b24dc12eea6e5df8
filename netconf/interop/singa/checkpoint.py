"""Reads SINGA's checkpoints: one `BlobProtos` message, with weights and nothing else."""

import math
import re
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from netconf.config.errors import InputError
from netconf.config.paths import first_bytes
from netconf.config.schema import message_class
from netconf.config.tree import quote
from netconf.train.checkpoint import Weights

# The format has no signature. A message starts with its first list: the tag of `id` or `version`, or a short `name`.
_START = re.compile(rb"[\x10\x18]|\x22[\x01-\x1f]")


def is_singa_checkpoint(path: Path) -> bool:
    return bool(_START.match(first_bytes(path, 2)))


class SingaCheckpoint(Weights):
    """Versions are ignored, so a step-0 checkpoint loads like any other."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            message = message_class("BlobProtos").FromString(path.read_bytes())
        except OSError as error:
            raise InputError(f"{self.name}: cannot read it: {error.strerror}") from None
        except DecodeError:
            raise self.damaged("it starts like SINGA's BlobProtos, but does not parse") from None
        if not message.name or len(message.name) != len(message.blob):
            raise self.damaged(f"SINGA's BlobProtos with {len(message.name)} names and {len(message.blob)} arrays")
        for name, blob in zip(message.name, message.blob):
            if not isinstance(name, str):
                raise self.damaged(f"the name {name[:40]!r} is not UTF-8")
            if min(blob.shape, default=0) < 0 or math.prod(blob.shape) != len(blob.data):
                raise self.damaged(f"{quote(name)} has shape {tuple(blob.shape[:8])} and {len(blob.data):,} values")
        message.DiscardUnknownFields()
        # SINGA names every parameter after its first unrolled copy, even in a net that is not unrolled.
        self._blobs = {name.removeprefix("0#"): blob for name, blob in zip(message.name, message.blob)}
        self.names = set(self._blobs)

    def array(self, name: str) -> np.ndarray:
        """Packed floats end a blob's encoding, and are far quicker to take from there than one by one."""
        blob = self._blobs[name]
        encoded = blob.SerializeToString()
        values = np.frombuffer(encoded, "<f4", offset=len(encoded) - 4 * len(blob.data))
        try:
            return values.reshape(tuple(blob.shape))
        except ValueError:
            raise self.damaged(f"{quote(name)} has {len(blob.shape)} axes") from None
