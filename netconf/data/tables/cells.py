"""What a table's cells mean: numbers as spreadsheets show them, and text as people type it."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."])
FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
MARKS = (".", ",")

_CURRENCY = "[$€£¥₹₩]"
_NUMBER = (
    rf"(?P<sign>[-+]?)(?:(?P<before>{_CURRENCY}) ?(?P<late_sign>-?))?"
    r"(?P<digits>(?:[1-9]\d{{0,2}}(?:[ '\u2019{group}]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    rf"(?P<exponent>[eE][-+]?\d+)?(?: ?(?P<after>%|{_CURRENCY}|°?[^\W\d_]{{{{1,8}}}}(?:/[^\W\d_]{{{{1,3}}}})?))?"
)
_NUMBER_BY_MARK = {mark: re.compile(_NUMBER.format(mark=mark, group=group)) for mark, group in (MARKS, MARKS[::-1])}
_DATE = re.compile(
    r"(\d{1,4}[-/. ](\d{1,2}|[^\W\d]{3,9})[-/. ]\d{2,4}|\d{4}[-/]\d\d?[-/]\d|[^\W\d]{3,9} \d\d?,? \d{4})([ T]\d.*)?"
)


class Number(NamedTuple):
    value: float
    unit: str  # such as "kg" or "$", or else empty


def tidy(cell: str) -> str:
    """Without the differences that cannot be seen."""
    return " ".join(unicodedata.normalize("NFKC", cell).replace("\0", "").split())


def text_key(cell: str) -> str:
    """The same for all the spellings of one name. Short codes, such as A and a, differ by their case."""
    text = re.sub(r"(?<=\w)\.$|(?<=\d)\.0+$", "", tidy(cell))
    return text.casefold() if len(text) > 2 or text.casefold() == "no" else text


def name_key(name: str) -> str:
    return tidy(name).casefold()


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in MISSING


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(tidy(cell)) is not None


def read_number(cell: str, mark: str) -> Number | None:
    """None unless the cell is a finite number with this decimal mark."""
    if not (found := _NUMBER_BY_MARK[mark].fullmatch(tidy(cell).replace("\N{MINUS SIGN}", "-"))):
        return None
    digits = re.sub(rf"[^\d{mark}]", "", found["digits"]).replace(mark, ".")
    value = float((found["late_sign"] or found["sign"]) + digits + (found["exponent"] or ""))
    unit = found["before"] or found["after"] or ""
    return Number(value / 100 if unit == "%" else value, unit) if math.isfinite(value) else None


def any_number(cell: str) -> Number | None:
    return read_number(cell, ".") or read_number(cell, ",")


def evident_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that more of the cells can be read with. 1.5 and 1,234,567 tell, but 1,234 does not."""
    lead = sum(bool(read_number(cell, ".")) - bool(read_number(cell, ",")) for cell in cells)
    return "." if lead > 0 else "," if lead < 0 else None


def number_text(value: float) -> str:
    return f"{value + 0:.15g}"
