"""Parses protobuf's text format into a tree. Protobuf's own parser stops at the first error and keeps no lines."""

from __future__ import annotations

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from google.protobuf import text_encoding

from netconf.config.errors import InputError
from netconf.config.limits import MAX_LAYERS, MAX_NESTING, MAX_TOKENS, check_layer_count
from netconf.config.tree import Block, Entry, Place, Scalar, quote

_PUNCTUATION = frozenset("{}<>[]:,;")
_CLOSERS = {"{": "}", "<": ">"}
_QUOTES = ('"', "'")
_END = ""
_LONG_TEXT = 1 << 20

# A string that is not closed takes the rest of its line, so that no line is scanned twice.
_STRING = re.compile(r""" "(?:[^"\\\n]++|\\.)*+" | '(?:[^'\\\n]++|\\.)*+' """, re.VERBOSE)
_STRING_OR_COMMENT = re.compile(rf"""{_STRING.pattern} | ["'\#].* """, re.VERBOSE)
_TOKEN = re.compile(rf"""[^\s{{}}<>\[\]:,;\#"']+ | {_STRING_OR_COMMENT.pattern} | \S""", re.VERBOSE)
_LAYER_START = re.compile(r"\blayers?\s*+:?\s*+[{<]")


def parse_text(text: str, file_name: str) -> Block:
    text = _with_newlines(text)
    _check_size(text, file_name)
    with _collector_paused(len(text) > _LONG_TEXT):
        return _Parser(text, file_name, is_file=True).read_file()


def parse_values(text: str, origin: str) -> list[Scalar | Block]:
    """What may follow a field's name on the command line: a scalar, a message, or a list of either."""
    return _Parser(_with_newlines(text), origin, is_file=False).read_option()


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _check_size(text: str, name: str) -> None:
    """Counts far faster than the parser reads, and builds nothing."""
    if len(text) > MAX_TOKENS and _TOKEN.subn("", text, count=MAX_TOKENS + 1)[1] > MAX_TOKENS:
        raise InputError(f"{name}: it has more than {MAX_TOKENS:,} words and signs, the limit for a job")
    if text.count("layer") > MAX_LAYERS:
        check_layer_count(len(_LAYER_START.findall(_STRING_OR_COMMENT.sub("", text))), name)


@contextmanager
def _collector_paused(is_wanted: bool) -> Iterator[None]:
    """A tree has no cycles, yet the search for them would take two thirds of a long text's time."""
    if pauses := is_wanted and gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if pauses:
            gc.enable()


@dataclass(slots=True)
class _OpenBlock:
    name: str
    block: Block
    place: Place
    line: int
    depth: int
    suspect: _OpenBlock | None = None  # A child that seems to have taken this block's closing brace.


class _Parser:
    def __init__(self, text: str, source: str, is_file: bool) -> None:
        self._source, self._is_file = source, is_file
        self._lines = text.split("\n")
        self._tokens = self._scan()
        self._token, self._line, self._origin = _END, 1, self._origin_at(1)
        self._open = _OpenBlock("", Block(source), Place(), line=1, depth=0)
        self._advance()

    def _scan(self) -> Iterator[str]:
        """Keeps `_line` and `_origin` at those of the latest token."""
        for number, line in enumerate(self._lines, 1):
            tokens = _TOKEN.findall(line) if line else None
            if tokens and tokens[-1].startswith("#"):
                tokens.pop()
            if tokens:
                self._line, self._origin = number, self._origin_at(number)
                yield from tokens

    def read_file(self) -> Block:
        self._read_entries(until=_END)
        return self._open.block

    def read_option(self) -> list[Scalar | Block]:
        values = self._read_values("", self._source)
        if self._token != _END:
            raise self._unexpected("one value, or a list such as [1, 2]")
        return values

    def _read_entries(self, until: str) -> None:
        while self._token != until:
            if self._token == _END:
                raise self._unclosed()
            origin, name = self._origin, self._read_name(until)
            if not self._accept(":") and self._token not in ("{", "<", "["):
                raise self._unexpected(f"':' or '{{' after {quote(name)}", origin)
            self._open.block.entries.append(Entry(origin, name, self._read_values(name, origin)))
            if self._token in (",", ";"):
                self._advance()

    def _read_name(self, closer: str) -> str:
        if self._accept("["):  # The name of an extension.
            name = f"[{self._advance()}]"
            self._expect("]")
            return name
        if self._token in _CLOSERS.values() and closer == _END:
            raise self._error(f"this {self._token!r} closes nothing; there is one too many here or above")
        if not self._token.isidentifier():
            raise self._unexpected(f"a field's name or {closer!r}" if closer else "a field's name")
        return self._advance()

    def _read_values(self, name: str, name_origin: str) -> list[Scalar | Block]:
        if not self._accept("["):
            return [self._read_value(name, name_origin)]
        values = []
        while not self._accept("]"):
            values.append(self._read_value(name, name_origin))
            if self._token != "]" and not self._accept(","):
                raise self._unexpected("',' or ']'")
        return values

    def _read_value(self, name: str, name_origin: str) -> Scalar | Block:
        if self._token in _CLOSERS:
            return self._read_block(name)
        origin, quoted = self._origin, self._token.startswith(_QUOTES)
        if self._token == _END or self._token in _PUNCTUATION:
            raise self._unexpected(_value_for(name), name_origin)
        text = self._read_string() if quoted else self._advance()
        if not quoted and self._token in (":", "{"):
            raise self._error(f"expected {_value_for(name)}, found {quote(text + self._token)}", name_origin)
        return Scalar(origin, text, quoted if self._is_file else None)

    def _read_string(self) -> str:
        origin, pieces = self._origin, []
        while self._token.startswith(_QUOTES):
            if not _STRING.fullmatch(self._token):
                raise self._error(f"the string that starts with {self._token[0]} is not closed on its line")
            pieces.append(self._advance()[1:-1])
        text = "".join(pieces)
        try:
            return b"".join(map(text_encoding.CUnescape, pieces)).decode() if "\\" in text else text
        except UnicodeError:
            raise self._error(f"bad escape in {quote(text)}; write a backslash as \\\\", origin) from None

    def _read_block(self, name: str) -> Block:
        parent, block = self._open, Block(self._origin)
        if parent.depth == MAX_NESTING:
            raise Place().error(block.origin, f"messages are nested more than {MAX_NESTING} deep; is a '}}' missing?")
        self._open = child = _OpenBlock(name, block, parent.place.enter(name, block), self._line, parent.depth + 1)
        self._read_entries(until=_CLOSERS[self._advance()])
        if self._seems_unclosed(child):
            parent.suspect = child
        self._open = parent
        self._advance()
        return block

    def _seems_unclosed(self, child: _OpenBlock) -> bool:
        """Whether a block that is closing holds its own sibling, or ends to the left of where it began."""
        if child.block.values(child.name):
            return True
        return child.line != self._line and self._indent(self._line) < self._indent(child.line)

    def _unclosed(self) -> InputError:
        # When an inner brace is missing, each later one closes the wrong block and only the outermost stays open.
        culprit = self._open
        while culprit.suspect:
            culprit = culprit.suspect
        return culprit.place.error(culprit.block.origin, "the brace that opens here is never closed")

    def _indent(self, number: int) -> int:
        line = self._lines[number - 1][:200]
        return len(line) - len(line.lstrip())

    def _advance(self) -> str:
        token, self._token = self._token, next(self._tokens, _END)
        return token

    def _accept(self, token: str) -> bool:
        if found := self._token == token:
            self._advance()
        return found

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._unexpected(repr(token))

    def _origin_at(self, line: int) -> str:
        return f"{self._source}:{line}" if self._is_file else self._source

    def _unexpected(self, expected: str, origin: str | None = None) -> InputError:
        return self._error(f"expected {expected}, found {quote(self._token) if self._token else 'nothing'}", origin)

    def _error(self, text: str, origin: str | None = None) -> InputError:
        return self._open.place.error(origin or self._origin, text)


def _value_for(name: str) -> str:
    return f"a value for {quote(name)}" if name else "a value"
