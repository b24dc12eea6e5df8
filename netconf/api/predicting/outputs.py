"""Writes predictions as they come: a table, JSON, an array, or a folder of label images."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, TypeAlias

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
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def write_results(path: Path, results: Results, report: Report) -> None:
    """A file appears whole or not at all."""
    if (ending := path.suffix.lower()) not in FILE_ENDINGS:
        _write_label_images(path, results)
        return
    with whole_file(path) as file:
        if ending == ".npy":
            _write_array(file, results)
            return
        entries = (entry for batch in results for entry in report.entries(*batch))
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        if ending == ".json":
            text.write('{"predictions": [')
            text.writelines(f"{',' * bool(i)}\n{json.dumps(entry)}" for i, entry in enumerate(entries))
            text.write("\n]}\n")
        else:
            table = csv.writer(text, delimiter="\t" if ending == ".tsv" else ",")
            for i, entry in enumerate(entries):
                rows = [*([] if i else [report.header(entry)]), *report.rows(entry)]
                table.writerows(map(_as_cell, row) for row in rows)
        text.detach()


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
    """Each has its input's name, with a number after it if that is taken."""
    from PIL import Image

    taken: set[str] = set()
    for names, values in results:
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise RunError(f"cannot write {printable(str(folder))}: {error.strerror}") from None
        for name, classes in zip(
            names, ranked(values, 1)[:, 0].astype(np.uint8 if values.shape[1] <= 256 else np.uint16)
        ):
            stem = unique = re.sub(
                r"\.\w+(?::([0-9]+))?$", lambda ending: f"-{ending[1]}" * bool(ending[1]), Path(name).name
            )
            number = 1
            while unique.lower() in taken:
                unique = f"{stem}-{(number := number + 1)}"
            taken.add(unique.lower())
            with whole_file(folder / f"{unique}.png") as file:
                Image.fromarray(classes).save(file, "PNG")
