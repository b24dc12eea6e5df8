"""Writes predictions as they come: a table, JSON, an array, or a folder of label images."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.lib import format as npy

from netconf.api.predicting.answers import ranked
from netconf.api.predicting.reports import Report
from netconf.config.errors import InputError, RunError
from netconf.config.tree import printable
from netconf.data.whole_file import whole_file

Results: TypeAlias = Iterable[tuple[Sequence[str], np.ndarray]]

FILE_ENDINGS = (".csv", ".tsv", ".json", ".npy")
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_ENDING = re.compile(r"\.\w+(?::([0-9]+))?$")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def write_results(path: Path, results: Results, report: Report) -> None:
    """A file appears whole or not at all."""
    if (ending := path.suffix.lower()) not in FILE_ENDINGS:
        _write_label_images(path, results)
        return
    with whole_file(path) as file:
        if ending == ".npy":
            _write_array(file, results)
        elif ending == ".json":
            _write_json(file, _entries(results, report))
        else:
            _write_table(file, _entries(results, report), report, "\t" if ending == ".tsv" else ",")


def _entries(results: Results, report: Report) -> Iterator[dict[str, Any]]:
    return (entry for batch in results for entry in report.entries(*batch))


def _write_json(file: BinaryIO, entries: Iterable[dict[str, Any]]) -> None:
    file.write(b'{"predictions": [')
    file.writelines(f"{',' * bool(i)}\n{json.dumps(entry)}".encode() for i, entry in enumerate(entries))
    file.write(b"\n]}\n")


def _write_table(file: BinaryIO, entries: Iterable[dict[str, Any]], report: Report, separator: str) -> None:
    table = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"), delimiter=separator)
    for i, entry in enumerate(entries):
        if i == 0:
            table.writerow(map(_as_cell, report.header(entry)))
        table.writerows(map(_as_cell, row) for row in report.rows(entry))


def _as_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def _write_array(file: BinaryIO, results: Results) -> None:
    """NumPy's header leaves room for its first axis to grow."""
    count, shape = 0, None
    for _, values in results:
        if shape not in (None, values.shape[1:]):
            raise InputError(f"an array needs results of one shape, found {shape} and {values.shape[1:]}; write JSON")
        count, shape = count + len(values), values.shape[1:]
        file.seek(0)
        npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (count, *shape)})
        file.seek(0, io.SEEK_END)
        file.write(values.astype("<f4").tobytes())


def _write_label_images(folder: Path, results: Results) -> None:
    from PIL import Image

    uses: Counter[str] = Counter()
    for names, values in results:
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise RunError(f"cannot write {printable(str(folder))}: {error.strerror}") from None
        images = ranked(values, 1)[:, 0].astype(np.uint8 if values.shape[1] <= 256 else np.uint16)
        for name, classes in zip(names, images):
            with whole_file(folder / f"{_free_stem(name, uses)}.png") as file:
                Image.fromarray(classes).save(file, "PNG")


def _free_stem(name: str, uses: Counter[str]) -> str:
    """`a.jpg` gives `a`, and `a.npy:3` gives `a-3`. A number follows if that is taken, in any letter case."""
    stem = free = _ENDING.sub(lambda ending: f"-{ending[1]}" if ending[1] else "", Path(name).name)
    while free.lower() in uses:
        uses[stem.lower()] += 1
        free = f"{stem}-{uses[stem.lower()]}"
    uses[free.lower()] = 1
    return free
