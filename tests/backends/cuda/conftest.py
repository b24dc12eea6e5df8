import pytest

from tests.support.stand_in.kernels import COMPILER


@pytest.fixture(autouse=True)
def _host_compiler():
    if not COMPILER:
        pytest.skip("running CUDA text on the host needs a C++ compiler")
