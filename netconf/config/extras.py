"""Libraries that only some jobs need, and that an installation may lack."""

import importlib
from typing import Any

from netconf.config.errors import InputError


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" in netconf\'s folder'


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """The module. Without it, the error says what needs it, such as "reading HDF5", and which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs {module}: run {install_command(extra)}") from error
