"""Finds the training, validation and test data at a path, and what a job has to write to read them."""

import logging
from pathlib import Path
from typing import NamedTuple

from netconf.api.data.npz_arrays import arrays_by_phase
from netconf.api.data.survey import Fields, open_store, store_fields
from netconf.config.errors import InputError
from netconf.config.job import parse_job
from netconf.config.paths import exists
from netconf.config.tree import quote
from netconf.data.detect import detect_backend
from netconf.data.images.lists import read_image_list
from netconf.data.source import Source
from netconf.data.stored import quoted, reading
from netconf.data.tables.cells import name_key
from netconf.data.tables.choice import find_column, named_label
from netconf.data.tables.layout import Layout, find_layout
from netconf.layers.layer import Phase
from netconf.net.wiring import PHASES

_PHASE_BY_NAME: dict[str, Phase] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
TWO_PHASES: tuple[Phase, ...] = ("train", "test")
_CHECKED_SHAPE = [3, 512, 512]  # lets images differ in size, and is too large for many to be decoded and kept
_log = logging.getLogger(__name__)


class Split(NamedTuple):
    store: Fields
    source: Source


def find_splits(name: str, label_columns: list[str], table: Fields) -> dict[Phase, Split]:
    """By phase. There is always one for training. `table` has the settings for a table."""
    fields = store_fields(name)
    paths = _paths(Path(fields["path"])) if "path" in fields else {}
    backend = detect_backend(paths["train"]) if paths else None
    if backend in ("csv", "textfile") or (label_columns and backend == "images" and paths["train"].is_file()):
        return _tables(paths, label_columns, table)
    if label_columns or table.keys() - {"labels"}:
        raise InputError(f"--label and --table are for tables, but {quote(name)} is not one")
    if not paths or (backend == "cifar" and paths["train"].is_dir()):
        return {phase: Split(dict(fields), open_store(fields, phase)) for phase in TWO_PHASES}
    stores: dict[Phase, Fields] = {phase: {"path": str(path)} for phase, path in paths.items()}
    if backend == "npz":
        stores = _with_arrays(stores)
    return {
        phase: _images(each) if backend == "images" else Split(each, open_store(each)) for phase, each in stores.items()
    }


def table_fields(text: str) -> Fields:
    """Those of `table { text }`."""
    job = parse_job(f"neuralnet {{ layer {{ name: 'data' store_conf {{ table {{ {text} }} }} }} }}", Path("--table"))
    table = job.conf.neuralnet.layer[0].store_conf.table
    return {field: getattr(table, field) for field in table.written()}


def _paths(path: Path) -> dict[Phase, Path]:
    """A folder may hold train, val and test, as folders or as files with those names."""
    found: dict[str, list[Path]] = {}
    for entry in (entries := _entries(path)):
        if phase := _PHASE_BY_NAME.get(entry.stem.lower()):
            found.setdefault(phase, []).append(entry)
    if "train" not in found:
        return {"train": path}
    # Beside a list train.txt, a folder train holds the listed images, unless it has a folder for each class.
    chosen = {
        phase: max(paths, key=lambda each: (_has_folders(each), each.is_file())) for phase, paths in found.items()
    }
    if chosen["train"].is_dir() and not _has_folders(chosen["train"]) and not any(chosen["train"].glob("*.mdb")):
        return {"train": path if len(entries) > 1 else chosen["train"]}  # pictures of trains, beside those of planes
    return {phase: chosen[phase] for phase in PHASES if phase in chosen}


def _entries(path: Path) -> list[Path]:
    with reading(quoted(path)):
        return sorted(each for each in path.iterdir() if not each.name.startswith(".")) if path.is_dir() else []


def _has_folders(path: Path) -> bool:
    return any(each.is_dir() for each in _entries(path))


def _with_arrays(stores: dict[Phase, Fields]) -> dict[Phase, Fields]:
    """One npz file may hold all phases."""
    found = {phase: arrays_by_phase(Path(store["path"]), _PHASE_BY_NAME) for phase, store in stores.items()}
    if len(stores) == 1:
        return {phase: stores["train"] | found["train"][phase] for phase in PHASES if phase in found["train"]}
    return {phase: store | found[phase].get(phase, found[phase]["train"]) for phase, store in stores.items()}


def _images(store: Fields) -> Split:
    if (path := Path(store["path"])).is_file():
        store = store | _prefix(path)
    try:
        (source := open_store(store | {"shape": _CHECKED_SHAPE})).load()
    except InputError as error:
        if "skip_unreadable" not in str(error):
            raise
        store = store | {"skip_unreadable": True}
        (source := open_store(store | {"shape": _CHECKED_SHAPE})).load()
    return Split(store, source)


def _prefix(listing: Path) -> Fields:
    """What lets a list's images be found from any working directory."""
    first, beside = read_image_list(listing, "", has_label=False).files[0], listing.parent
    folders = [beside, Path.cwd(), listing.with_suffix(""), *filter(Path.is_dir, _entries(beside))]
    folder = next((each for each in folders if exists(each / first)), beside)
    return {} if folder == beside else {"path_prefix": f"{folder}/"}


def _tables(paths: dict[Phase, Path], label_columns: list[str], table: Fields) -> dict[Phase, Split]:
    layout = find_layout(paths["train"], header=table.get("header"))
    indices = [find_column(layout, each, "--label") for each in label_columns] or [_likely_label(layout)]
    names = [layout.names[i] if layout.has_header else str(i + 1) for i in indices]
    if not label_columns:
        _log.info("Taking column %s for the labels; --label chooses another.", quote(names[0]))
    settings: Fields = {"label_column": names, "table": table or None}
    training = open_store(store := {"path": str(paths["train"]), **settings})
    splits: dict[Phase, Split] = {"train": Split(store, training)}
    for phase, path in list(paths.items())[1:]:
        other = find_layout(path, header=table.get("header"), known=layout.names * layout.has_header)
        has_labels = len(other.names) >= len(layout.names)
        if other.has_header and layout.has_header:
            has_labels = set(map(name_key, names)) <= set(map(name_key, other.names))
        store = {"path": str(path)} | (settings if has_labels else {"backend": "csv", "has_label": False})
        splits[phase] = Split(store, open_store(store, phase, training))
    return splits


def _likely_label(layout: Layout) -> int:
    """The one that is named so, or else the last. In bare rows of pixels it is the first if the last hardly varies."""
    if (named := named_label(layout)) is not None:
        return named
    last = len(layout.names) - 1
    firsts, lasts = ([row.cells[i] for row in layout.head if len(row.cells) > last] for i in (0, last))
    are_pixels = last >= 63 and not layout.has_header and max(map(lasts.count, lasts), default=0) > 0.8 * len(lasts)
    return 0 if are_pixels and len(set(firsts)) > len(set(lasts)) else last
