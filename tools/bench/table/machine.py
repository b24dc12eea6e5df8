"""Describes the machine and the libraries that the figures come from."""

import importlib.metadata
import os
import platform

import psutil

from netconf.backends.host import usable_cores
from tools.bench.comparison import describe_host

_LIBRARIES = ("numpy", "llvmlite", "torch", "onnxruntime")


def vector_extension() -> str:
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    names = {"avx512f": "AVX-512", "avx2": "AVX2", "neon": "NEON"}
    return next((name for feature, name in names.items() if features.get(feature)), platform.machine())


def describe_machine(threads: int) -> str:
    host, gib = describe_host(threads), psutil.virtual_memory().total / 2**30
    found = [each for name in _LIBRARIES for each in list(importlib.metadata.distributions(name=name))[:1]]
    return (
        f"{host['cpu']} ({vector_extension()}), {usable_cores()} usable cores, {gib:.0f} GiB, {platform.system()}; "
        f"load average {os.getloadavg()[0]:.1f} at the start. Threads: {threads}. Float32.\n"
        f"Python {host['python']}, {', '.join(f'{each.name} {each.version}' for each in found)}."
    )
