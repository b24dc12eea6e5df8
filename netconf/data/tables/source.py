"""CSV and TSV tables as a source of records."""

import json
import logging
import math
import re
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.config.tree import quote
from netconf.data.listing import IMAGE_ENDING
from netconf.data.source import Source
from netconf.data.stored import is_small, quoted
from netconf.data.tables.cells import any_number
from netconf.data.tables.choice import columns_as_fitted, columns_to_learn, layout_of
from netconf.data.tables.encoding import Encoder, label_scaling
from netconf.data.tables.fitting import fit
from netconf.data.tables.layout import Layout, find_layout
from netconf.data.tables.rows import Rows, read_block

_log = logging.getLogger(__name__)


def is_table(path: Path) -> bool:
    """Whether the file is a table, as opposed to a list of images, SINGA's bare numbers or anything else."""
    has_the_ending = path.suffix.lower() in (".csv", ".tsv") and path.is_file()
    try:
        layout = find_layout(path)
    except InputError:
        return has_the_ending  # so that the table's reader says what is wrong with it
    cells = [cell.strip() for cell in layout.head[-1].cells]
    if re.search(rf"{IMAGE_ENDING}\b", cells[0]) and len(layout.names) <= 2:
        return False
    has_words = layout.has_header or not all(map(any_number, filter(None, cells)))
    return has_the_ending or (len(layout.names) > 1 and has_words and "\0" not in "".join(cells))


class TableSource(Source):
    """Without `fitted`, it learns the columns' encodings from the rows `training_rows(count)`."""

    backend, dtype = "csv", np.float32

    def __init__(
        self,
        path: Path,
        conf: Section,
        fitted: dict | None = None,
        training_rows: Callable[[int], np.ndarray] = np.arange,
    ) -> None:
        self.name, layout = quoted(path), layout_of(path, conf, fitted)
        if fitted:
            wanted = fitted["labels"] if conf.has_label else []
            columns, label_count = columns_as_fitted(layout, conf, fitted, wanted + fitted["inputs"]), len(wanted)
        else:
            labels, inputs = columns_to_learn(layout, conf)
            columns, label_count = labels + inputs, len(labels)
        insisted = {column.index for column in columns if column.kind}
        self._rows = Rows(layout, columns, label_count, fitted["mark"] if fitted else None)
        self.count = self._rows.count
        self._report_unlabelled()
        if not fitted:
            fitted = fit(self._rows, label_count, insisted, training_rows(self.count), conf)
            for name, reason in fitted["left_out"].items():
                _log.warning("Leaving out column %s of %s: it %s.", quote(name), self.name, reason)
        self.fitted, self.class_names = fitted, fitted["classes"]
        self.wording = f"{zlib.crc32(json.dumps([list(column.codes) for column in columns]).encode()):08x}"
        self._encoder = Encoder(columns, fitted)
        self.shape = _record_shape(conf, self._encoder.width, self.name)
        self.label_shape = None if not label_count else () if label_count == 1 else (label_count,)
        self.streamed = not is_small(4 * self.count * self._encoder.width)

    def _report_unlabelled(self) -> None:
        rows = self._rows
        if not rows.count:
            names = " and ".join(quote(column.name) for column in rows.columns[:1])
            raise InputError(f"{self.name}: expected labels in column {names}, found no row with them")
        if rows.incomplete:
            text = "Leaving out %d of the rows of %s, which have no label. The first is on line %d."
            _log.warning(text, rows.incomplete, self.name, rows.first_incomplete)

    def load(self) -> None:
        _ = self.labels, self._records

    @cached_property
    def _records(self) -> np.ndarray | None:
        return None if self.streamed else self._encoder.all_records(self._rows)

    def read(self, indices: np.ndarray) -> np.ndarray:
        kept = self._records
        records = self._encoder.records(self._rows.take(indices)) if kept is None else kept.take(indices, axis=0)
        return records.reshape(-1, *self.shape)

    @cached_property
    def labels(self) -> np.ndarray | None:
        return None if self.label_shape is None else self._encoder.all_labels(self._rows)

    @property
    def fingerprint(self) -> str:
        return f"{self.count}-{self._rows.checksum:08x}"

    def record_name(self, number: int) -> str:
        return f"{self._rows.layout.path}:{self._rows.line(number)}"


def named_batches(path: Path, conf: Section, fitted: dict, size: int) -> Iterator[tuple[list[str], np.ndarray]]:
    """Every row as a record, `size` at a time, after the file and line of each. The table need have no labels."""
    layout = layout_of(path, conf, fitted)
    rows = Rows(layout, columns_as_fitted(layout, conf, fitted, fitted["inputs"]), mark=fitted["mark"])
    encoder = Encoder(rows.columns, fitted)
    shape = _record_shape(conf, encoder.width, quoted(path))
    empty = [int(line) for _, block in rows.blocks() for line in block[np.isnan(block[:, :-1]).all(axis=1), -1]]
    if empty:
        text = "%d of the rows of %s have none of the inputs, so their answers say nothing. The first is on line %d."
        _log.warning(text, len(empty), quoted(path), empty[0])
    for _, block in rows.blocks(size):
        yield [f"{path}:{int(line)}" for line in block[:, -1]], encoder.records(block).reshape(-1, *shape)


def encode_rows(rows: np.ndarray, fitted: dict) -> np.ndarray:
    """The records for a matrix of cells, whose columns are the table's, with or without the labels."""
    if rows.ndim != 2 or not rows.size:
        raise InputError(f"expected a matrix with a row of the table in each of its rows, found shape {rows.shape}")
    layout = Layout(Path("the array"), ",", [""] * rows.shape[1], rows.shape[1], False, [])
    columns = columns_as_fitted(layout, None, fitted, fitted["inputs"])
    cells = np.where(rows.astype(object) == None, "", rows.astype(str))  # noqa: E711
    block = read_block(columns, cells, np.arange(1, len(rows) + 1), lambda: ".")
    return Encoder(columns, fitted).records(block)


def decode_targets(outputs: np.ndarray, fitted: dict) -> np.ndarray:
    """A net's outputs in the units of the label columns. Any other outputs stay as they are."""
    if fitted["classes"] or math.prod(outputs.shape[1:]) != len(fitted["labels"]):
        return outputs
    mean, std = label_scaling(fitted)
    return (outputs.reshape(-1, len(mean)) * std + mean).reshape(outputs.shape)


def _record_shape(conf: Section, width: int, name: str) -> tuple[int, ...]:
    if conf.shape and (size := math.prod(conf.shape)) != width:
        raise InputError(f"shape {conf.shape} does not fit {name}: expected {size:,} inputs in a row, found {width:,}")
    return tuple(conf.shape) or (width,)
