"""From a device's name to a back end."""

import logging
import re

import numpy as np

from netconf.backends.backend import Backend
from netconf.backends.cuda import libraries
from netconf.config.errors import InputError, suggest
from netconf.config.section import Section

_NAMES = ("auto", "cpu", "cuda", "reference", "reference:float64")
_MOST_THREADS = 1024
_log = logging.getLogger(__name__)


def open_backend(device: str | Backend, job: Section, threads: int | None = None, place: int | None = None) -> Backend:
    """Each back end is imported only when it is chosen, since that takes a while.

    A machine's ranks take its GPUs in turn, by their `place` among them.
    """
    if isinstance(device, Backend):
        return device
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= _MOST_THREADS):
        raise InputError(f"threads: expected a whole number from 1 to {_MOST_THREADS}, found {threads!r}")
    if device in ("reference", "reference:float64"):
        from netconf.backends.reference.backend import ReferenceBackend

        _note_precision(job)
        return ReferenceBackend(np.float32 if device == "reference" else np.float64)
    if named := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", str(device)):
        return _open_gpu(job, int(named[1]) if named[1] else None, place)
    if device not in _NAMES:
        raise InputError(f"unknown device {device!r}{suggest(str(device), _NAMES)}")
    if device == "auto" and (job.gpu or (not job.prefer_cpu and libraries.has_driver())):
        try:
            return _open_gpu(job, None, place)
        except libraries.NoGpu as reason:
            _log.info("Running on the CPU%s: %s", ", though the job asks for a GPU" if job.gpu else "", reason)
    _note_precision(job)
    from netconf.backends.cpu.backend import CpuBackend

    return CpuBackend(threads)


def _note_precision(job: Section) -> None:
    if job.precision != "FLOAT32":
        _log.info("The CPU computes in float32; precision: %s is for a GPU.", job.precision)


def _open_gpu(job: Section, number: int | None, place: int | None) -> Backend:
    from netconf.backends.cuda import backend

    loaded = backend.load_libraries()
    if number is None:
        present = range(loaded.cuda.runtime.getDeviceCount())
        choices = [each for each in job.gpu if each in present] or present
        number = choices[(place or 0) % len(choices)]
        if job.gpu and job.gpu != ([number] if place is None else choices):
            _log.info("The job asks for GPU %s; running on GPU %d.", ", ".join(map(str, job.gpu)), number)
    return backend.CudaBackend(number, job.precision, job.deterministic, libraries=loaded)
