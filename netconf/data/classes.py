"""Turns the names of classes into numbers, alike in training and testing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from netconf.config.errors import InputError, suggest
from netconf.config.section import Section
from netconf.data.stored import read_lines

_WHOLE_NUMBER = re.compile(r"[0-9]{1,9}")


def written_class_names(store: Section) -> list[str] | None:
    """Those of `class_names` or `class_names_file`."""
    if not store.has("class_names_file"):
        return store.class_names or None
    if store.class_names:
        raise store.error("expected class_names or class_names_file, found both", "class_names_file")
    path = store.find_file("class_names_file")
    try:
        names = [line.strip() for line in read_lines(path).values()]
    except InputError as error:
        raise store.error(str(error), "class_names_file") from error
    if not names:
        raise store.error("expected a name on each line, found an empty file", "class_names_file")
    return names


def are_whole_numbers(texts: Sequence[str]) -> bool:
    return all(map(_WHOLE_NUMBER.fullmatch, set(texts)))


def sorted_names(texts: Sequence[str]) -> list[str]:
    """Each once. Numbers go by value, so that the folders 0 to 10 are those classes."""
    return sorted(sorted(set(texts)), key=int) if are_whole_numbers(texts) else sorted(set(texts))


def class_numbers(texts: Sequence[str], names: Sequence[str], describe: Callable[[int], str]) -> np.ndarray:
    """Each text's place among `names`. Letter case counts only where it tells two names apart."""
    exact, uses = {name: i for i, name in enumerate(names)}, Counter(map(_plain, names))
    plain = {_plain(name): i for name, i in exact.items() if uses[_plain(name)] == 1}
    numbers = {text: exact.get(text, plain.get(_plain(text))) for text in dict.fromkeys(texts)}
    for text in (text for text, number in numbers.items() if number is None):
        problem = f"expected one of the {len(names)} classes that the net learns, found {text[:100]!r}"
        raise InputError(f"{describe(texts.index(text))}: {problem}{suggest(text, names)}")
    return np.array([numbers[text] for text in texts], np.float32)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()  # macOS stores accents apart from their letters
