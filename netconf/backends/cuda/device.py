"""One GPU through CuPy: memory, streams, modules and graph capture. Addresses are plain integers."""

import ctypes
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from netconf.backends.backend import OutOfMemory
from netconf.backends.cache import cache_folder, cached, digest
from netconf.backends.cuda.libraries import Libraries, NoGpu
from netconf.config.errors import InputError, RunError

_LEAST_CAPABILITY = (7, 5)
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


def compile_source(nvrtc: Any, source: str, architecture: str, *getters: str) -> list[bytes]:
    program = nvrtc.createProgram(source, "netconf.cu", [], [])
    try:
        nvrtc.compileProgram(program, [f"--gpu-architecture=sm_{architecture}"])
        return [getattr(nvrtc, getter)(program) for getter in getters]
    except nvrtc.NVRTCError as error:
        raise RunError(f"NVRTC cannot compile for sm_{architecture}: {error}\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)


class Device:
    def __init__(self, libraries: Libraries, number: int) -> None:
        self.libraries, self.cuda, self._runtime = libraries, libraries.cuda, libraries.cuda.runtime
        self._number = number
        if number >= (count := self.cuda.runtime.getDeviceCount()):
            raise InputError(f"expected a GPU number below {count}, the number of GPUs here, found {number}")
        with self.current():
            properties = self._runtime.getDeviceProperties(number)
            self.name: str = properties["name"].decode()
            self.architecture = f"{properties['major']}{properties['minor']}"
            if (properties["major"], properties["minor"]) < _LEAST_CAPABILITY:
                raise NoGpu(
                    f"CUDA 13 needs a GPU of sm_75 (Turing) or later, and {self.name} is sm_{self.architecture}"
                )
            self.workspace_limit: int = min(self._runtime.memGetInfo()[1] // 32, 2**29)  # for one convolution
            self.stream, self.copy_stream = (self.cuda.Stream(non_blocking=True) for _ in range(2))

    @contextmanager
    def current(self) -> Iterator[None]:
        """Each thread has its own current device, so every entry to the back end goes through this."""
        try:
            # Going back to a device that the thread never used would set that one up too.
            before = self._runtime.getDevice() if self.cuda.driver.ctxGetCurrent() else self._number
            self._runtime.setDevice(self._number)
            try:
                yield
            finally:
                if before != self._number:
                    self._runtime.setDevice(before)
        except (self._runtime.CUDARuntimeError, self.cuda.driver.CUDADriverError) as error:
            raise RunError(f"GPU {self._number} failed: {error}") from error

    def bus_id(self) -> str:
        """Which card of this machine it is, whichever ones the process is allowed to see."""
        return self._runtime.deviceGetPCIBusId(self._number)

    def free_bytes(self) -> int:
        return self._runtime.memGetInfo()[0]

    def check_room(self, needed: int, fixed: int) -> None:
        if needed > (free := self.free_bytes()):
            raise OutOfMemory(needed, free, fixed, "GPU memory")

    def allocate(self, nbytes: int) -> Any:
        """Memory at `.ptr`, freed with the object. CuPy's pool is avoided, as it knows nothing of graphs."""
        try:
            return self.cuda.Memory(max(nbytes, 1))
        except self._runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise OutOfMemory(nbytes, min(self.free_bytes(), nbytes), 0, "GPU memory") from None

    def allocate_pinned(self, nbytes: int) -> np.ndarray:
        memory = self.cuda.PinnedMemory(max(nbytes, 1))
        window: Any = (ctypes.c_uint8 * nbytes).from_address(memory.ptr)
        window.owner = memory
        return np.frombuffer(window, np.uint8)

    def copy(self, to: int, source: int, nbytes: int, kind: str, stream: Any) -> None:
        self._runtime.memcpyAsync(to, source, nbytes, getattr(self._runtime, f"memcpy{kind}"), stream.ptr)

    def clear(self, address: int, nbytes: int) -> None:
        self._runtime.memsetAsync(address, 0, nbytes, self.stream.ptr)

    def upload(self, address: int, array: np.ndarray) -> None:
        self.copy(address, array.ctypes.data, array.nbytes, "HostToDevice", self.stream)
        self.stream.synchronize()

    def download(self, address: int, array: np.ndarray) -> None:
        self.copy(array.ctypes.data, address, array.nbytes, "DeviceToHost", self.stream)
        self.stream.synchronize()

    def load_module(self, source: str) -> Any:
        nvrtc = self.libraries.nvrtc
        path = cache_folder() / "cuda" / f"{digest(source, self.architecture, nvrtc.getVersion())}.cubin"
        module = self.cuda.Module()
        module.load(cached(path, lambda: compile_source(nvrtc, source, self.architecture, "getCUBIN")[0]))
        return module

    def capture(self, launch: Callable[[], None]) -> Any:
        """A graph of what `launch` puts on the stream. None of it runs now."""
        collecting = gc.isenabled()
        gc.disable()  # freeing an old program's memory would break the capture
        self.stream.begin_capture()
        try:
            launch()
        finally:
            if collecting:
                gc.enable()
            graph = self.stream.end_capture()
        return graph

    def seconds(self, launch: Callable[[], None]) -> float:
        start, end = self.cuda.Event(), self.cuda.Event()
        start.record(self.stream)
        launch()
        end.record(self.stream)
        end.synchronize()
        return self.cuda.get_elapsed_time(start, end) / 1000
