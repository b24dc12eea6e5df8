"""How large a job may be. docs/limits.md states these limits, with those of the other packages."""

import re

from netconf.config.errors import InputError

MAX_FILE_BYTES = 16 * 2**20
MAX_TOKENS = 2_000_000
MAX_LAYERS = 20_000
MAX_NESTING = 64
MAX_BLOCK_NESTING = 16
MAX_EXPANDED_VALUES = 500_000
CHARACTERS_PER_VALUE = 256

# Unlike the parser's pattern, these take a string that is not closed, so that no line is scanned twice.
_STRING_OR_COMMENT = r""""(?:[^"\\\r\n]++|\\.)*+"?|'(?:[^'\\\r\n]++|\\.)*+'?|#[^\r\n]*"""
_TOKEN = rf"{_STRING_OR_COMMENT}|[\w.+-]+|\S"
_LAYER_START = r"\blayers?\s*+:?\s*+[{<]"


def check_text_size(text: str, name: str) -> None:
    """Counts far faster than the parser reads, and builds nothing."""
    if len(text) > MAX_TOKENS and re.subn(_TOKEN, "", text, count=MAX_TOKENS + 1)[1] > MAX_TOKENS:
        raise InputError(f"{name}: it has more than {MAX_TOKENS:,} words and signs, the limit for a job")
    if text.count("layer") > MAX_LAYERS:
        check_layer_count(len(re.findall(_LAYER_START, re.sub(_STRING_OR_COMMENT, "", text))), name)


def check_layer_count(count: int, origin: str) -> None:
    if count > MAX_LAYERS:
        raise InputError(f"{origin}: expected at most {MAX_LAYERS:,} layers, the limit for a job; found {count:,}")


def surcharge(text: str) -> int:
    """How many more values a long text counts for, when a block or a repeat copies it."""
    return len(text) // CHARACTERS_PER_VALUE
