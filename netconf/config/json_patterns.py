"""Checks the layout of JSON that came from a file, so that the code which uses it need not."""

from collections.abc import Callable
from typing import Any

from netconf.config.tree import quote


def check_json(value: Any, pattern: Any, path: str) -> None:
    """Raises a ValueError that names the first part of `value` which does not fit.

    A pattern is a type; a range of whole numbers; a set of the values allowed; `[pattern]` for a list; a dict of the
    keys needed, in which `str` stands for any others; or a function that gives the pattern for the value.
    """
    if callable(pattern) and not isinstance(pattern, type):
        check_json(value, pattern(value), path)
    elif not _fits(value, pattern):
        raise ValueError(f"{path} cannot be {value!r:.60}")
    elif isinstance(pattern, list):
        for i, each in enumerate(value):
            check_json(each, pattern[0], f"{path}[{i}]")
    elif isinstance(pattern, dict):
        for key in (key for key in pattern if key is not str and key not in value):
            raise ValueError(f"{path} lacks {key!r}")
        for key, each in value.items():
            check_json(each, pattern.get(key, pattern.get(str, object)), f"{path}[{quote(key)}]")


def nullable(pattern: Any) -> Callable[[Any], Any]:
    return lambda value: object if value is None else pattern


def _fits(value: Any, pattern: Any) -> bool:
    if isinstance(pattern, range):
        return type(value) is int and value in pattern
    if isinstance(pattern, set):
        return value in tuple(pattern)
    if pattern is float and type(value) is int:
        return abs(value) < 2**63
    return isinstance(value, pattern if isinstance(pattern, type) else type(pattern))
