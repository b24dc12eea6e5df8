import os
import tempfile

import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_configure(config):
    """Keeps compiled kernels out of the user's own cache."""
    if hasattr(config, "cache"):
        os.environ["NETCONF_CACHE"] = str(config.cache.mkdir("kernels"))
    else:  # pytest's cache is turned off
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["NETCONF_CACHE"] = folder.name
