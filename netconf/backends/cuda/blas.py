"""Matrix products through cuBLAS."""

import weakref
from ctypes import POINTER, byref, c_float, c_int, c_size_t, c_void_p

from netconf.backends.cuda.device import Device
from netconf.backends.cuda.launch import Launch
from netconf.config.errors import RunError
from netconf.plan.ops import MatMul
from netconf.plan.tensor import Tensor

_MATRIX = [c_void_p, c_int, c_int]  # address, element type, leading dimension
SIGNATURES = {
    "cublasCreate_v2": [POINTER(c_void_p)],
    "cublasDestroy_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmEx": [c_void_p, *[c_int] * 5, POINTER(c_float), *_MATRIX * 2, POINTER(c_float), *_MATRIX, c_int, c_int],
}
_ELEMENT_TYPES = {"float32": 0, "bfloat16": 14}
_COMPUTE_FLOAT32, _COMPUTE_TF32, _DEFAULT_ALGORITHM = 68, 77, -1
WORKSPACE_BYTES = 32 * 2**20  # our own, since cuBLAS must not allocate during a capture
_ONE, _ZERO = c_float(1), c_float(0)


def _column_major(matrix: Tensor) -> tuple[int, int]:
    """cuBLAS sees a row-major matrix as its transpose. Gives whether to transpose, and the leading dimension."""
    (rows, columns), (row_stride, column_stride) = matrix.shape, matrix.strides
    if column_stride == 1 or columns == 1:
        return 0, max(row_stride, columns)
    return 1, max(column_stride, rows)


class Blas:
    def __init__(self, device: Device, tf32: bool) -> None:
        self._library, self._handle = device.libraries.cublas, c_void_p()
        self._compute = _COMPUTE_TF32 if tf32 else _COMPUTE_FLOAT32
        for name, types in SIGNATURES.items():
            getattr(self._library, name).argtypes = types  # or addresses are cut to 32 bits
        self._workspace = device.allocate(WORKSPACE_BYTES)
        self._call("cublasCreate_v2", byref(self._handle))
        weakref.finalize(self, self._library.cublasDestroy_v2, self._handle).atexit = False
        self._call("cublasSetStream_v2", self._handle, device.stream.ptr)  # first, as it resets the workspace
        self._call("cublasSetWorkspace_v2", self._handle, self._workspace.ptr, WORKSPACE_BYTES)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise RunError(f"cuBLAS failed: {name} returned status {status}")

    def lower(self, op: MatMul) -> Launch:
        """Computes outᵀ = bᵀ aᵀ, which in cuBLAS's column-major order is `out`."""
        (rows, depth), columns = op.a.shape, op.b.shape[1]
        (turn_a, lead_a), (turn_b, lead_b) = _column_major(op.a), _column_major(op.b)

        def matrix(tensor: Tensor, base: int, lead: int) -> tuple[int, int, int]:
            return base + tensor.offset * tensor.buffer.itemsize, _ELEMENT_TYPES[tensor.buffer.dtype], lead

        def enqueue(out: int, a: int, b: int) -> None:
            self._call(
                "cublasGemmEx", self._handle, turn_b, turn_a, columns, rows, depth,
                byref(_ONE), *matrix(op.b, b, lead_b), *matrix(op.a, a, lead_a),
                byref(_ZERO), *matrix(op.out, out, columns), self._compute, _DEFAULT_ALGORITHM,
            )  # fmt: skip

        return Launch(op.origin, (op.out.buffer, op.a.buffer, op.b.buffer), enqueue)
