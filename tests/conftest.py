import os
import tempfile

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and starve the other workers
pytest.register_assert_rewrite("tests.support")


def pytest_configure(config):
    """Keeps compiled kernels out of the user's own cache."""
    if hasattr(config, "cache"):
        os.environ["NETCONF_CACHE"] = str(config.cache.mkdir("kernels"))
    else:  # pytest's cache is turned off
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["NETCONF_CACHE"] = folder.name
