"""Finds the images in a folder: in a folder for each class, beside label images, or without labels."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from netconf.config.errors import InputError
from netconf.data.listing import Listing, has_image_ending, some_of
from netconf.data.stored import quoted, reading

_SYSTEM_FILES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0\0\0\0", re.DOTALL)


def is_image_file(path: str | Path) -> bool:
    """By its name, or else by its start."""
    if has_image_ending(str(path)):
        return True
    try:
        with Path(path).open("rb") as file:
            return bool(_IMAGE_START.match(file.read(12)))
    except OSError:
        return False


def list_folder(folder: Path, has_label: bool = True, label_folder: Path | None = None) -> Listing:
    """All images at any depth, in the order of their names. Each one's class is the first folder on its way."""
    files, notes = _images_in(folder)
    if label_folder:
        labels = _label_files(folder, files, label_folder)
        return Listing(folder, list(labels), label_files=list(labels.values()), notes=notes)
    ways = {file: _within(folder, file).split("/", 2) for file in files} if has_label else {}
    classes = {file: way[0] for file, way in ways.items() if way[1:]}
    if not classes:
        return Listing(folder, files, notes=notes)
    if {name.lower() for name in classes.values()} <= _SPLITS and any(way[2:] for way in ways.values()):
        found = sorted(set(classes.values()), key=lambda name: not name.lower().startswith("train"))
        raise InputError(
            f"{quoted(folder)}: expected a folder for each class, found the parts of a data set, {some_of(found)}; "
            f"name one of them, such as {quoted(folder / found[0])}"
        )
    if loose := [file for file in files if file not in classes]:
        notes.append(f"Passing over images that are in no class's folder ({len(loose):,}): {some_of(loose)}")
    if empty := sorted({each.name for each in _entries(str(folder)) if each.is_dir()} - set(classes.values())):
        notes.append(f"These folders of {quoted(folder)} hold no images, and are not classes: {some_of(empty)}")
    return Listing(folder, list(classes), list(classes.values()), notes=notes)


def _images_in(folder: Path) -> tuple[list[str], list[str]]:
    """The images, and a note on any other files."""
    images: list[str] = []
    others: list[str] = []
    for entry in _walk(str(folder), frozenset()):
        can_be_read = entry.is_file() or not os.path.lexists(os.path.realpath(entry))  # a broken link gets reported
        (images if can_be_read and is_image_file(entry.path) else others).append(entry.path)
    if not images:
        raise InputError(
            f"{quoted(folder)} holds no images: expected JPEG, PNG or the like, found {some_of(others) or 'no files'}"
        )
    return images, [f"Passing over files that are not images ({len(others):,}): {some_of(others)}"] * bool(others)


def _walk(folder: str, above: frozenset[str]) -> Iterator[os.DirEntry]:
    """Follows links, but not round in a circle."""
    if (real := os.path.realpath(folder)) not in above:
        for entry in _entries(folder):
            yield from _walk(entry.path, above | {real}) if entry.is_dir() else [entry]


def _entries(folder: str) -> list[os.DirEntry]:
    with reading(repr(folder)), os.scandir(folder) as entries:
        shown = [each for each in entries if not each.name.startswith(".") and each.name.lower() not in _SYSTEM_FILES]
    return sorted(shown, key=lambda entry: entry.name)


def _within(folder: Path, file: str) -> str:
    return file.removeprefix(str(folder)).lstrip(os.sep)


def _label_files(folder: Path, files: list[str], label_folder: Path) -> dict[str, str]:
    """For each image, the label image with the same name but for its ending."""
    if not label_folder.is_dir():
        raise InputError(f"expected label_path to be a folder of label images, found the file {quoted(label_folder)}")

    def stem(top: Path, file: str) -> Path:
        return Path(_within(top, file)).with_suffix("")

    by_stem = {stem(label_folder, file): file for file in _images_in(label_folder)[0]}
    if label_folder.resolve() in [folder.resolve() / each.name for each in _entries(str(folder))]:
        files = [file for file in files if Path(_within(folder, file)).parts[0] != label_folder.name]
    if missing := [file for file in files if stem(folder, file) not in by_stem]:
        raise InputError(
            f"expected a label image of the same name in {quoted(label_folder)}, found none for {some_of(missing)}"
        )
    return {file: by_stem[stem(folder, file)] for file in files}
