"""What `netconf data get` does."""

from collections.abc import Callable
from typing import Any

from netconf.config.errors import RunError
from netconf.config.paths import expand_home
from netconf.config.tree import printable
from netconf.data import datasets
from netconf.data.downloads import Progress, download, has_checksum


def known_datasets() -> dict[str, dict[str, Any]]:
    return {
        name: {"summary": each.summary, "fetched": datasets.is_fetched(name)}
        for name, each in datasets.PUBLISHED.items()
    }


def fetch_dataset(name: str, mirror: str | None, progress_of: Callable[[str], Progress]) -> dict[str, Any]:
    """Fetches the files that are missing or damaged. `mirror` is an address or a folder that has them."""
    name = datasets.dataset_name(name)
    folder, fetched = datasets.dataset_folder(name), []
    if published := datasets.PUBLISHED.get(name):
        mirrors = [_address(mirror)] if mirror else published.mirrors
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for file, checksums in published.checksums.items():
                if not has_checksum(folder / file, checksums):
                    download([f"{each}/{file}" for each in mirrors], folder / file, checksums, progress_of(file))
                    fetched.append(file)
            datasets.unpack(name)
        except OSError as error:
            text = f"cannot use {printable(str(folder))}: {error.strerror}"
            raise RunError(f"{text}; set NETCONF_CACHE to another folder") from error
    return {"dataset": name, "folder": str(folder), "fetched": fetched}


def _address(mirror: str) -> str:
    return mirror.rstrip("/") if "://" in mirror else expand_home(mirror).resolve().as_uri()
