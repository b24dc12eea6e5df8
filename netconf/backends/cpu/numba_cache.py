"""Keeping what Numba compiles in the user's cache.

Numba runs the code in its own cache files unchecked, so a damaged one can crash the process. It therefore sees only a
temporary folder, whose files are kept together as one checked entry.
"""

import functools
import inspect
import io
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from netconf.backends.cache import cached, digest
from netconf.backends.cpu.compiler import announce_compiling, code_folder
from netconf.backends.cpu.target import host_target


def compile_with_numba(function: Callable[..., None], signature: str, **options: Any) -> Callable[..., None]:
    jit = functools.partial(numba.njit, signature, **options)
    default_folder = numba.config.CACHE_DIR
    try:
        with tempfile.TemporaryDirectory() as folder:
            numba.config.CACHE_DIR = folder
            return _through(Path(folder), _entry(function), lambda: jit(cache=True)(function))
    except OSError:  # no room for temporary files
        announce_compiling()
        return jit()(function)
    finally:
        numba.config.CACHE_DIR = default_folder


def _entry(function: Callable[..., None]) -> Path:
    """Its name holds all else that would make Numba turn the files down."""
    source = Path(inspect.getfile(function))
    key = digest(numba.__version__, sys.version, source, source.stat().st_mtime)
    return code_folder(host_target()) / f"{function.__name__}_{key}.numba"


def _through(folder: Path, entry: Path, load: Callable[[], Callable[..., None]]) -> Callable[..., None]:
    """`load` reads its code from `folder`, or else compiles it and leaves it there."""
    load_once = functools.cache(load)

    def compile_now() -> bytes:
        announce_compiling()
        load_once()
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for path in folder.rglob("*"):
                archive.write(path, path.relative_to(folder))
        return content.getvalue()

    zipfile.ZipFile(io.BytesIO(cached(entry, compile_now))).extractall(folder)
    return load_once()
