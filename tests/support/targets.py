"""Every tile geometry of the cpu back end, in a form that this machine can run."""

from netconf.backends.cpu.backend import CpuBackend
from netconf.backends.cpu.emit.target import SHAPES, Target, host_target

GEOMETRIES = ("host", "AVX2", "NEON", "SSE")
_HASWELL = ("+avx", "+avx2", "+fma", "+bmi", "+bmi2")


def target_for(geometry):
    """Any lanes and tiles run on any instruction set. AVX2's get the real one if they can, as its masks differ."""
    host = host_target()
    if geometry == "host":
        return host
    if geometry == "AVX2" and set(_HASWELL) <= set(host.features.split(",")):
        return Target("haswell", ",".join(_HASWELL), *SHAPES[geometry])
    return Target(host.cpu, host.features, *SHAPES[geometry])


def cpu(geometry="host", threads=None):
    return CpuBackend(threads, target_for(geometry))
