"""What every back end offers."""

from abc import ABC, abstractmethod

import numpy as np

from netconf.config.errors import InputError
from netconf.plan.ops import HostCall, Origin
from netconf.plan.plan import Plan
from netconf.plan.tensor import Buffer, Tensor


class OutOfMemory(InputError):
    """`fixed` is the part of `needed` that a smaller batch would not shrink."""

    def __init__(self, needed: int, available: int, fixed: int, where: str = "memory") -> None:
        super().__init__(f"the net needs {needed / 1e9:,.1f} GB of {where}, but {available / 1e9:,.1f} GB is free")
        self._share = (available - fixed) / max(needed - fixed, 1)

    def advice(self, batch: int) -> str:
        fitting = int(0.9 * self._share * batch)
        return f"{self}; " + (f"a batch size of {fitting} would fit" if fitting > 0 else "no batch size would fit")


class Memory(ABC):
    """Holds the contents of buffers."""

    @abstractmethod
    def read(self, tensor: Tensor) -> np.ndarray:
        """A row-major copy, which belongs to the caller."""

    @abstractmethod
    def write(self, tensor: Tensor, values: np.ndarray) -> None: ...


class Program(Memory):
    """A plan that is ready to run: write its inputs, run it, and read its results until it runs again."""

    inputs: set[Buffer]

    @abstractmethod
    def run(self) -> None:
        """May return before the device has finished; reading waits for it."""

    def wait(self) -> None:
        """Returns when the device has finished."""

    @abstractmethod
    def profile(self) -> list[tuple[Origin, float]]:
        """Runs once, and gives the seconds that each operation took."""

    def call_host(self, op: HostCall) -> None:
        for tensor, values in zip(op.outputs, op.function(*map(self.read, op.inputs))):
            self.write(tensor, values)


class Backend(Memory):
    """One device. It holds the persistent buffers, such as parameters, which all its programs share."""

    name: str
    description: str
    float_type: type[np.floating] = np.float32

    @abstractmethod
    def compile(self, plan: Plan) -> Program: ...

    def holds_data(self, buffer: Buffer) -> bool:
        """Whether a data set is better kept here whole than sent a batch at a time."""
        return False
