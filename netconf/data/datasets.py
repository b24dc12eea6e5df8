"""The data sets that a job can name."""

from pathlib import Path

from netconf.config.errors import InputError, suggest
from netconf.data.idx import open_idx
from netconf.data.stored import Contents

_FOLDERS = {name: Path(__file__).parent / name for name in ["fashion-mnist-mini"]}


def open_dataset(name: str, phase: str) -> tuple[Contents, list[str]]:
    """The split for this phase, and the names of the classes. Validation uses the test split."""
    if name not in _FOLDERS:
        raise InputError(f"unknown dataset {name!r}{suggest(name, _FOLDERS)}")
    folder, split = _FOLDERS[name], "train" if phase == "train" else "test"
    contents = Contents(open_idx(folder / f"{split}-images.gz"), open_idx(folder / f"{split}-labels.gz"))
    return contents, (folder / "classes.txt").read_text(encoding="utf-8").splitlines()
