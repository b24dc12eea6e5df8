import os
import tempfile
from importlib.util import find_spec

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and starve the other workers
pytest.register_assert_rewrite("tests.support")

# These tools import a library that Python 3.15 lacks.
_NEEDS = {"tools/test_benchmark_inference.py": "onnxruntime", "tools/test_fuzz.py": "h5py"}
collect_ignore = [file for file, library in _NEEDS.items() if not find_spec(library)]


def pytest_configure(config):
    """Keeps compiled kernels out of the user's own cache."""
    if hasattr(config, "cache"):
        os.environ["NETCONF_CACHE"] = str(config.cache.mkdir("kernels"))
    else:  # pytest's cache is turned off
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["NETCONF_CACHE"] = folder.name
