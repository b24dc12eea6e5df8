"""Which of a table's columns are labels and which are inputs."""

import re
from pathlib import Path

from netconf.config.errors import InputError, suggest
from netconf.config.section import Section
from netconf.config.tree import quote
from netconf.data.stored import quoted
from netconf.data.tables.cells import name_key
from netconf.data.tables.columns import NUMBER, TEXT, Column
from netconf.data.tables.layout import LABEL_NAMES, Layout, find_layout

_MARKS = {"POINT": ".", "COMMA": ","}


def layout_of(path: Path, conf: Section, fitted: dict | None = None) -> Layout:
    separator = conf.separator if conf.has("separator") else ""
    if conf.has("separator") and not re.fullmatch(r'[^"\r\n]', separator):
        raise InputError(f"expected one character as a table's separator, found {quote(separator)}")
    known = fitted["columns"] if fitted and fitted["has_header"] else []
    return find_layout(path, separator, conf.table.header if conf.table.has("header") else None, known)


def find_column(layout: Layout, text: str, field: str) -> int:
    keys, count = [name_key(name) for name in layout.names], len(layout.names)
    if name_key(text) in keys:
        return keys.index(name_key(text))
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        advice = suggest(text, layout.names) if layout.has_header else "; it has no header, so give a number"
        raise InputError(f"{field}: {quoted(layout.path)} has no column {quote(text)}{advice}")
    if not 1 <= abs(number := int(text)) <= count:
        expected = f"a column of {quoted(layout.path)} from 1 to {count}, or from -1 for the last"
        raise InputError(f"{field}: expected {expected}, found {number}")
    return number - 1 if number > 0 else count + number


def named_label(layout: Layout) -> int | None:
    """The column whose name says that it holds the labels. A y beside an x is a coordinate."""
    keys = [name_key(name) for name in layout.names]
    return next((keys.index(key) for key in LABEL_NAMES if key in keys and (key != "y" or "x" not in keys)), None)


def columns_to_learn(layout: Layout, conf: Section) -> tuple[list[Column], list[Column]]:
    """The labels and the inputs that the settings ask for."""
    table = conf.table
    labels = [find_column(layout, text, "label_column") for text in conf.label_column]
    if labels and not conf.has_label:
        raise InputError("label_column has no effect together with has_label: false; remove one of them")
    if conf.has_label and not labels:
        if (named := named_label(layout)) is None:
            example = f'label_column: "{layout.names[-1] if layout.has_header else len(layout.names)}"'
            text = f"cannot tell which column of {quoted(layout.path)} holds the labels"
            raise InputError(f"{text}; write one, such as {quote(example)}, or has_label: false")
        labels = [named]
    kinds: dict[int, str | None] = {}
    for field, kind in [("number_column", NUMBER), ("text_column", TEXT), ("ignore_column", None)]:
        for index in {find_column(layout, text, field) for text in getattr(table, field)}:
            if index in kinds or (index in labels and not kind):
                raise InputError(f"{field}: column {quote(layout.names[index])} is also given another use")
            kinds[index] = kind
    if len(labels) > 1 or (table.has("labels") and table.labels == "VALUES"):
        if table.has("labels") and table.labels == "CLASSES":
            raise InputError(f"expected one label_column for CLASSES, found {len(labels)}")
        if conf.has("class_names") or conf.has("class_names_file"):
            raise InputError("names of classes have no effect together with labels that are VALUES; remove them")
        kinds.update(dict.fromkeys(labels, NUMBER))
    inputs = [i for i in range(len(layout.names)) if i not in labels and kinds.get(i, True)]
    columns = [_column(layout, i, layout.names[i], kinds.get(i), conf) for i in (*labels, *inputs)]
    return columns[: len(labels)], columns[len(labels) :]


def columns_as_fitted(layout: Layout, conf: Section | None, fitted: dict, wanted: list[dict]) -> list[Column]:
    """Columns are matched by name if both tables have names, and otherwise by position."""
    by_name = layout.has_header and fitted["has_header"]
    names = layout.names if by_name else _names_by_position(layout, fitted)
    places, columns = {name_key(name): i for i, name in enumerate(names[: len(layout.names)])}, []
    for each in wanted:
        if (index := places.get(name_key(name := each["name"]))) is None:
            unused = [other for other in layout.names if name_key(other) not in map(name_key, fitted["columns"])]
            advice = suggest(name, unused) if by_name else ""
            raise InputError(f"{quoted(layout.path)} has no column {quote(name)}, which training had{advice}")
        columns.append(column := _column(layout, index, name, each["kind"], conf))
        column.unit = each.get("unit")
    return columns


def _names_by_position(layout: Layout, fitted: dict) -> list[str]:
    labels = {each["name"] for each in fitted["labels"]}
    choices = [fitted["columns"], [name for name in fitted["columns"] if name not in labels]]
    for names in choices:
        if len(layout.names) <= len(names) <= layout.width:
            return names
    expected = f"{len(choices[0])} columns, as in training" + f", or {len(choices[1])} without labels" * bool(labels)
    raise InputError(f"{quoted(layout.path)}: expected {expected}, found {len(layout.names)}")


def _column(layout: Layout, index: int, name: str, kind: str | None, conf: Section | None) -> Column:
    column = Column(layout, index, name, kind)
    column.mark = _MARKS[conf.table.decimal] if conf and conf.table.has("decimal") else None
    return column
