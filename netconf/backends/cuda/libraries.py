"""Finding NVIDIA's libraries, and saying what to install when one is missing or does not fit."""

import ctypes
import functools
import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from netconf.config.errors import InputError
from netconf.config.extras import install_command

INSTALL = install_command("gpu")
_LEAST_CUDA, _LEAST_CUDNN = 13000, 90000
_DRIVER = "install NVIDIA's driver, version 580 or later (on Ubuntu: sudo ubuntu-drivers install)"


class NoGpu(InputError):
    """There is no GPU to use. A job that only prefers one may run on the CPU."""


def _load_nccl() -> Any:
    with _needing("NCCL to work with other GPUs"):
        nccl = importlib.import_module("cupy.cuda.nccl")
        nccl.get_version()
    return nccl


class Libraries(NamedTuple):
    cuda: Any  # cupy.cuda
    nvrtc: Any
    cublas: Any  # called directly, since CuPy refuses to call it while a graph is captured
    cudnn: Any
    load_nccl: Callable[[], Any] = _load_nccl  # only several GPUs need it


def has_driver() -> bool:
    """Much quicker than asking CuPy."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@contextmanager
def _needing(what: str, failure: type[InputError] = InputError) -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        cause = next(filter(None, str(error).strip("=\n").splitlines()), type(error).__name__)
        raise failure(f"the GPU needs {what}, which did not load ({cause}); run {INSTALL}") from None


def _load_cupy() -> Any:
    if not has_driver():
        raise NoGpu(f"there is no NVIDIA driver; on a machine with a GPU, {_DRIVER}, then run {INSTALL}")
    with _needing("CuPy", NoGpu):
        cuda = importlib.import_module("cupy.cuda")
        driver, runtime = cuda.runtime.driverGetVersion(), cuda.runtime.runtimeGetVersion()
    if runtime // 1000 != _LEAST_CUDA // 1000:
        raise NoGpu(f"expected CuPy for CUDA 13, found one for CUDA {runtime // 1000}; uninstall it and run {INSTALL}")
    if driver < _LEAST_CUDA:
        raise NoGpu(f"expected a driver for CUDA 13, found one for CUDA {driver // 1000}; {_DRIVER}")
    try:
        if not cuda.is_available():
            raise RuntimeError("there are none")
    except RuntimeError as error:
        raise NoGpu(f"CuPy finds no GPU ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES") from None
    return cuda


def load_toolkit() -> tuple[Any, Any, Any]:
    """NVRTC, cuBLAS and cuDNN. They load without a GPU."""
    with _needing("the CUDA runtime and NVRTC"):
        load = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib
        os.environ.setdefault("CUDNN_FRONTEND_CUDART_LIB_NAME", load("cudart").abs_path)  # or it prefers CUDA 12's
        nvrtc = importlib.import_module("cupy_backends.cuda.libs.nvrtc")
        nvrtc.getVersion()
    with _needing("cuBLAS"):
        cublas = ctypes.CDLL(load("cublas").abs_path)
    with _needing("cuDNN and its front end"):
        cudnn = importlib.import_module("cudnn")
        version = cudnn.backend_version()
    if version < _LEAST_CUDNN:
        raise InputError(f"expected cuDNN 9 or later, found version {version}; run {INSTALL}")
    return nvrtc, cublas, cudnn


@functools.cache
def load_libraries() -> Libraries:
    return Libraries(_load_cupy(), *load_toolkit())
