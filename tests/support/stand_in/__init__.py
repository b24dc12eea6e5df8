"""A GPU made of host memory, for running the real CUDA back end where there is none.

It stands in for CuPy, NVRTC, cuBLAS, cuDNN and NCCL at their own interfaces, and is stricter: see `runtime`.
"""

from netconf.backends.cuda.backend import CudaBackend
from netconf.backends.cuda.libraries import Libraries
from tests.support.stand_in.cublas import Cublas
from tests.support.stand_in.cudnn import Cudnn
from tests.support.stand_in.kernels import Nvrtc
from tests.support.stand_in.nccl import Nccl
from tests.support.stand_in.runtime import Gpu


def stand_in_libraries(**options):
    gpu = Gpu(**options)
    return Libraries(gpu, Nvrtc(), Cublas(gpu), Cudnn(gpu), lambda: Nccl(gpu))


def stand_in_backend(memory=2**31, replay=True, number=0, **options):
    return CudaBackend(number, replay=replay, libraries=stand_in_libraries(memory=memory, devices=4), **options)
