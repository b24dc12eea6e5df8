"""How large a job may be. docs/limits.md states these limits, with those of the other packages."""

from netconf.config.errors import InputError

MAX_FILE_BYTES = 16 * 2**20
MAX_TOKENS = 2_000_000
MAX_LAYERS = 20_000
MAX_NESTING = 64
MAX_BLOCK_NESTING = 16
MAX_EXPANDED_VALUES = 500_000
CHARACTERS_PER_VALUE = 256


def check_layer_count(count: int, origin: str) -> None:
    if count > MAX_LAYERS:
        raise InputError(f"{origin}: expected at most {MAX_LAYERS:,} layers, the limit for a job; found {count:,}")


def surcharge(text: str) -> int:
    """How many more values a long text counts for, when a block or a repeat copies it."""
    return len(text) // CHARACTERS_PER_VALUE
