"""The user's cache of compiled code. It only saves time: a damaged or unwritable one changes nothing else."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("NETCONF_CACHE") or platformdirs.user_cache_path("netconf"))


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def cached(path: Path, make: Callable[[], bytes]) -> bytes:
    """The bytes kept at `path`, or else those that `make` gives, which are then kept there."""
    with contextlib.suppress(OSError):
        kept = path.read_bytes()
        if hashlib.sha256(kept[_CHECKSUM_BYTES:]).digest() == kept[:_CHECKSUM_BYTES]:
            return kept[_CHECKSUM_BYTES:]
    content = make()
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(path)  # so that another process sees the whole file or none
        finally:
            draft.unlink(missing_ok=True)
    return content
