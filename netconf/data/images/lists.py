"""Reads a list of images: on each line a path, and then a class, one or more numbers, or a label image."""

import csv
import re
import unicodedata
from collections import Counter
from itertools import takewhile
from pathlib import Path

from netconf.config.errors import InputError
from netconf.config.paths import exists
from netconf.config.tree import quote
from netconf.data.listing import IMAGE_ENDING, Listing, has_image_ending, some_of
from netconf.data.stored import quoted, read_lines
from netconf.data.tables.cells import name_key, text_key
from netconf.data.tables.layout import LABEL_NAMES

_SEPARATORS = ",;|\t"
_NUMBER = r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"  # possessive, or failing takes for ever
are_numbers = re.compile(rf"{_NUMBER}(?: {_NUMBER})*").fullmatch
_FORMS = [  # a path may hold spaces and commas, so it is its ending that ends it
    re.compile(rf"""(?P<quote>["'])(?P<path>.+?)(?P=quote)(?P<gap>\s*[{_SEPARATORS}]\s*|\s+|$)(?P<rest>.*)"""),
    re.compile(rf"(?P<path>.*{IMAGE_ENDING})(?P<gap>\s*[{_SEPARATORS}]\s*|\s+)(?P<rest>.+)"),
    re.compile(rf"(?P<path>.*{IMAGE_ENDING})(?P<gap>)(?P<rest>)"),
    re.compile(rf"(?P<path>.*\S)(?P<gap>[ \t]+)(?P<rest>{_NUMBER})"),
]
_NO_VALUE = re.compile(r"(?i)|n/a|#n/a|nan|null|-?inf|\?|-")
_MISWRITTEN_NUMBER = re.compile(r"(?i)na|none|[-+−]?[0-9]*[.,][0-9.,]+|−[0-9]+")  # noqa: RUF001
names_an_image = re.compile(rf"""[^{_SEPARATORS}]*{IMAGE_ENDING}["']?(?:[\s{_SEPARATORS}]|$)""").match
_LONGEST_LINE = 1 << 16


def read_image_list(path: Path, prefix: str, has_label: bool) -> Listing:
    lines = _filled_lines(path)
    heading = [lines.pop(number) for number in _heading(path, prefix, lines)]
    if not lines:
        raise InputError(f"{quoted(path)} is empty: expected at least one image")
    entries = _by_header(heading[-1], list(lines.values())) if heading else None
    names, fields = zip(*(entries or map(_split, lines.values())))
    number, line = next(iter(lines.items()))
    if not names_an_image(names[0]) and has_image_ending(names[0]) and not _is_there(prefix + names[0], path):
        raise _unexpected(path, number, "a file that exists first", line)
    notes = [f"Passing over the heading of {quoted(path)}: {some_of(heading)}"] * bool(heading)
    listing = Listing(path, [prefix + name for name in names], lines=list(lines), notes=notes)
    if not has_label:
        return listing
    labels = [_label(each, path, number, line) for each, (number, line) in zip(fields, lines.items())]
    if all(map(has_image_ending, labels)):
        return listing._replace(label_files=[prefix + label for label in labels])
    if all(map(are_numbers, set(labels))):
        return listing._replace(labels=labels)
    if any(map(are_numbers, labels)) or all(map(_MISWRITTEN_NUMBER.fullmatch, labels)):
        for number, label in zip(lines, labels):
            if _MISWRITTEN_NUMBER.fullmatch(label) and not are_numbers(label):
                raise _unexpected(path, number, "a number such as -2.5", label)
    return listing._replace(labels=_in_one_spelling(labels))


def _unexpected(path: Path, number: int, expected: str, found: str, advice: str = "") -> InputError:
    return InputError(f"line {number} of {quoted(path)}: expected {expected}, found {quote(found)}{advice}")


def _filled_lines(path: Path) -> dict[int, str]:
    """By number, without comments, and without the separators that a spreadsheet leaves at their ends."""
    lines = {}
    for number, written in read_lines(path).items():
        if (line := written.strip().rstrip(_SEPARATORS + " ")) and not line.startswith("# "):
            if len(line) > _LONGEST_LINE:
                raise _unexpected(path, number, f"at most {_LONGEST_LINE:,} characters", line)
            lines[number] = line
    return lines


def _in_one_spelling(labels: list[str]) -> list[str]:
    """As in a table, `Cat` and `cat` are one class. It keeps its commonest spelling."""
    usual: dict[str, str] = {}
    spellings = {label: usual.setdefault(text_key(label), label) for label, _ in Counter(labels).most_common()}
    return [spellings[label] for label in labels]


def _by_header(header: str, lines: list[str]) -> list[tuple[str, list[str]]] | None:
    """Each path and label, if the header has a column for the labels, wherever the two columns are."""
    separator = max(_SEPARATORS, key=header.count)

    def cells(line: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]

    names = [name_key(name) for name in cells(header)]
    label = next((names.index(name) for name in LABEL_NAMES if name in names and name != "y"), None)
    image = next((i for i, cell in enumerate(cells(lines[0])) if has_image_ending(cell) and i != label), None)
    if label is None or image is None or (image, label, len(names)) == (0, 1, 2):
        return None
    return [("".join(row[image : image + 1]), row[label : label + 1]) for row in map(cells, lines)]


def _heading(path: Path, prefix: str, lines: dict[int, str]) -> list[int]:
    """The numbers of the lines before the first that names a file, such as a title and the names of the columns."""

    def is_heading(number: int) -> bool:
        name = prefix + _split(lines[number])[0]
        return not (re.search(IMAGE_ENDING, lines[number]) or _is_there(name, path))

    numbers = list(takewhile(is_heading, list(lines)[:10]))
    return numbers if len(numbers) < min(len(lines), 10) else []


def _is_there(name: str, listing: Path) -> bool:
    return exists(name) or exists(listing.parent / name)


def _split(line: str) -> tuple[str, list[str]]:
    """The path, and the fields after it."""
    if not (match := next(filter(None, (form.fullmatch(line) for form in _FORMS)), None)):
        return line, []
    if separator := next((each for each in _SEPARATORS if each in match["gap"]), None):
        fields = next(csv.reader([match["rest"]], delimiter=separator, skipinitialspace=True), [])
    else:
        fields = [match["rest"].strip('"')]
    return match["path"], [" ".join(field.split()) for field in fields]


def _label(fields: list[str], path: Path, number: int, line: str) -> str:
    label = unicodedata.normalize("NFKC", " ".join(fields))
    if not fields or any(map(_NO_VALUE.fullmatch, fields)) or (fields[1:] and not are_numbers(label)):
        advice = "" if label else "; write has_label: false if there are no labels"
        raise _unexpected(path, number, "a path and then a class, numbers or a label image", line, advice)
    return label
