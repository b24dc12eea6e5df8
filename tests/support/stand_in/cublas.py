"""cuBLAS on the host, behind real C function pointers with the signatures of cublas_api.h."""

from ctypes import CFUNCTYPE, POINTER, c_float, c_int, c_size_t, c_void_p, cast

import numpy as np

from tests.support.stand_in.numbers import rounded, widen

INVALID_VALUE = 7
_DTYPES = {0: np.float32, 14: np.uint16}


class Cublas:
    def __init__(self, gpu):
        self.gpu, self.stream, self.workspace, self._callbacks = gpu, None, None, []
        pointer, scalar = c_void_p, POINTER(c_float)
        self._export("cublasCreate_v2", self._create, POINTER(pointer))
        self._export("cublasDestroy_v2", lambda handle: None, pointer)
        self._export("cublasSetStream_v2", self._set_stream, pointer, pointer)
        self._export("cublasSetWorkspace_v2", self._set_workspace, pointer, pointer, c_size_t)
        self._export(
            "cublasGemmEx", self._gemm, pointer, c_int, c_int, c_int, c_int, c_int, scalar,
            pointer, c_int, c_int, pointer, c_int, c_int, scalar, pointer, c_int, c_int, c_int, c_int,
        )  # fmt: skip

    def _export(self, name, function, *types):
        def guarded(*args):
            try:
                function(*args)
            except AssertionError:
                return INVALID_VALUE
            return 0

        self._callbacks.append(callback := CFUNCTYPE(c_int, *types)(guarded))
        setattr(self, name, cast(callback, CFUNCTYPE(c_int)))  # untyped, as a library's functions are

    def _create(self, handle):
        self.gpu.outside_capture("creating a handle")
        handle[0] = 2**41

    def _set_stream(self, handle, stream):
        self.stream, self.workspace = stream, None

    def _set_workspace(self, handle, address, nbytes):
        self.gpu.check_device(address, nbytes, alignment=256)
        self.workspace = address

    def _matrix(self, address, kind, lead, rows, columns, transposed=0):
        """Column-major."""
        shape = (columns, rows) if transposed else (rows, columns)
        assert transposed in (0, 1) and lead >= shape[0]
        stored = self.gpu.array(address, _DTYPES[kind], shape, (1, lead))
        return stored.T if transposed else stored

    def _gemm(self, handle, turn_a, turn_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, *how):
        assert handle == 2**41 and self.workspace and a_type == b_type and c_type == 0
        assert how in ((68, -1), (77, -1)) and beta[0] == 0
        left, right = self._matrix(a, a_type, lda, m, k, turn_a), self._matrix(b, b_type, ldb, k, n, turn_b)
        out, factor = self._matrix(c, c_type, ldc, m, n), alpha[0]

        def multiply():
            x, y = (rounded(each, 10) if how[0] == 77 else widen(each) for each in (left, right))
            out[...] = factor * (x @ y)

        self.gpu.enqueue(self.stream, multiply)
