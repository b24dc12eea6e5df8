"""Safetensors files that another program wrote, such as PyTorch."""

import functools
from pathlib import Path

import numpy as np
import safetensors

from netconf.config.errors import InputError
from netconf.config.tree import quote
from netconf.train.checkpoint import Checkpoint

_WRAPPERS = ("module.", "_orig_mod.")  # what DataParallel and torch.compile put before every name
_COUNTER = ".num_batches_tracked"  # of batch normalisation; no result depends on it


class PlainWeights(Checkpoint):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._prefix = ""
        self.names = {name for name in self.names if not name.endswith(_COUNTER)}

    def drop_wrappers(self, wanted: set[str]) -> None:
        """Drops the prefixes that a net with these parameters does not have."""
        while self.names and self.names.isdisjoint(wanted):
            if not (shared := [each for each in _WRAPPERS if all(name.startswith(each) for name in self.names)]):
                return
            self._prefix += shared[0]
            self.names = {name.removeprefix(shared[0]) for name in self.names}

    def array(self, name: str) -> np.ndarray:
        name = self._prefix + name
        with self._reading():
            kind = self._file.get_slice(name).get_dtype()
            if kind == "BF16":  # NumPy has no such type; it is the upper half of a float32
                saved = self._raw[name]
                return (np.frombuffer(saved["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(saved["shape"])
        if kind.startswith(("F8_", "F6_", "F4", "C")):
            raise InputError(f"{self.name}: {quote(name)}: expected real numbers of 16 bits or more, found {kind}")
        return super().array(name)

    @functools.cached_property
    def _raw(self) -> dict[str, dict]:
        return dict(safetensors.deserialize(self.path.read_bytes()))
