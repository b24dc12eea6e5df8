"""NVRTC and CUDA's modules on the host: the very text that a GPU would run goes through the C++ compiler."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

COMPILER = shutil.which("c++")

_SHIM = """
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS  // C++'s own wrappers take longer to compile than the kernels
#include <math.h>
#include <string.h>
#define __global__
#define __device__
static struct { unsigned x; } blockIdx, threadIdx;
static inline float __uint_as_float(unsigned u) { float f; memcpy(&f, &u, 4); return f; }
static inline unsigned __float_as_uint(float f) { unsigned u; memcpy(&u, &f, 4); return u; }
"""

# Backwards, so that a kernel that relies on the order of its threads fails.
_LAUNCHER = """
extern "C" int arity_{name} = {arity};
extern "C" void launch_{name}(unsigned blocks, unsigned threads, void** p) {{
  for (blockIdx.x = blocks; blockIdx.x--;) for (threadIdx.x = threads; threadIdx.x--;) {name}({arguments});
}}
"""


class Nvrtc:
    NVRTCError = subprocess.CalledProcessError

    def __init__(self):
        self.sources = []

    def getVersion(self):
        return "host", _SHIM, _LAUNCHER

    def createProgram(self, source, name, headers, include_names):
        self.sources.append(source)
        return {"source": source}

    def compileProgram(self, program, options):
        text = _SHIM + program["source"]
        for name, parameters in re.findall(r"__global__ void (\w+)\((.*)\) {", program["source"]):
            types = [parameter.split("__restrict__")[0] for parameter in parameters.split(", ")]
            arguments = ", ".join(f"({kind}) p[{i}]" for i, kind in enumerate(types))
            text += _LAUNCHER.format(name=name, arity=len(types), arguments=arguments)
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "module.so")
            command = [COMPILER, "-O1", "-w", "-fwrapv", "-shared", "-fPIC", "-x", "c++", "-", "-o", out]
            program["log"] = subprocess.run(command, input=text, capture_output=True, text=True)
            program["log"].check_returncode()
            program["binary"] = out.read_bytes()

    def getCUBIN(self, program):
        return program["binary"]

    def getProgramLog(self, program):
        return program["log"].stderr

    def destroyProgram(self, program):
        program.clear()


class Module:
    def __init__(self, gpu):
        self.gpu = gpu

    def load(self, cubin):
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(cubin)
            file.flush()
            self.library = ctypes.CDLL(file.name)

    def get_function(self, name):
        launch, arity = self.library[f"launch_{name}"], ctypes.c_int.in_dll(self.library, f"arity_{name}").value

        def function(grid, block, args, shared_mem=0, stream=None):
            assert isinstance(grid, tuple) and isinstance(block, tuple) and isinstance(args, tuple)
            assert 0 < grid[0] < 2**31 and 0 < block[0] <= 1024 and 8 * len(args) <= 32764
            assert [type(arg) for arg in args] == [np.uint64] * arity, "CUDA would not check this"
            for arg in args:
                self.gpu.check_device(int(arg), alignment=4)
            pointers = (ctypes.c_void_p * arity)(*map(int, args))
            self.gpu.enqueue(stream.ptr, lambda: launch(grid[0], block[0], pointers))

        return function
