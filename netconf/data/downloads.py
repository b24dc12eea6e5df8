"""Fetches a file whose checksum is known. It appears under its name only when it is whole and right."""

import hashlib
import http.client
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from netconf.config.errors import RunError
from netconf.data.whole_file import whole_file

MAX_BYTES = 1 << 29
_PIECE_BYTES, _TIMEOUT_SECONDS = 1 << 16, 30

Progress = Callable[[int, int | None], None]  # gets the bytes so far, and the total if the server tells it


def has_checksum(path: Path, checksums: Sequence[str]) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, _md5).hexdigest() in checksums


def download(urls: Sequence[str], target: Path, checksums: Sequence[str], progress: Progress) -> None:
    """Tries each address in turn."""
    failures = []
    for url in urls:
        try:
            with whole_file(target) as file:
                _copy(url, file, checksums, progress)
            return
        except RunError as error:
            failures.append(f"{url}: {error}")
    raise RunError(f"cannot fetch {target.name}: " + "; ".join(failures))


def _md5() -> "hashlib._Hash":
    """The only sums that these data sets' authors publish."""
    return hashlib.md5(usedforsecurity=False)


def _pieces(url: str, progress: Progress) -> Iterator[bytes]:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            length = response.headers.get("Content-Length", "")
            size, total = 0, int(length) if length.isdecimal() else None
            while piece := response.read(_PIECE_BYTES):
                if (size := size + len(piece)) > MAX_BYTES:
                    raise RunError(f"expected at most {MAX_BYTES >> 20} MiB, found more")
                progress(size, total)
                yield piece
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise RunError(repr(str(getattr(error, "reason", error)))) from error
    if total and size < total:
        raise RunError(f"the download stopped after {size:,} of {total:,} bytes")


def _copy(url: str, file: BinaryIO, checksums: Sequence[str], progress: Progress) -> None:
    digest = _md5()
    for piece in _pieces(url, progress):
        digest.update(piece)
        file.write(piece)
    if digest.hexdigest() not in checksums:
        raise RunError(f"expected the MD5 checksum {checksums[0]}, found {digest.hexdigest()}")
