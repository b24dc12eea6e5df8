"""From a device's name to a back end."""

import logging
import re

import numpy as np

from netconf.backends.backend import Backend
from netconf.config.errors import InputError, suggest
from netconf.config.section import Section

_NAMES = ("auto", "cpu", "cuda", "reference", "reference:float64")
_MOST_THREADS = 1024


def open_backend(device: str | Backend, job: Section, threads: int | None = None) -> Backend:
    """Each back end is imported only when it is chosen, since that takes a while."""
    if isinstance(device, Backend):
        return device
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= _MOST_THREADS):
        raise InputError(f"threads: expected a whole number from 1 to {_MOST_THREADS}, found {threads!r}")
    if device in ("reference", "reference:float64"):
        from netconf.backends.reference.backend import ReferenceBackend

        return ReferenceBackend(np.float32 if device == "reference" else np.float64)
    if re.fullmatch(r"cuda(:\d+)?", str(device)):
        raise InputError(f"device {device!r} is not supported yet; use 'cpu'")
    if device not in _NAMES:
        raise InputError(f"unknown device {device!r}{suggest(str(device), _NAMES)}")
    if device == "auto" and job.gpu:
        logging.getLogger(__name__).info("The job asks for a GPU, and there is none; running on the CPU.")
    from netconf.backends.cpu.backend import CpuBackend

    return CpuBackend(threads)
