"""A text as records: each a character's id and the next one's, in the order that lets each row of a batch read on."""

from pathlib import Path

import numpy as np

from netconf.config.errors import suggest
from netconf.config.section import Section
from netconf.data.fields import blame
from netconf.data.source import Source, fingerprint_of
from netconf.data.stored import quoted, reading

_BUNDLED = {"alice": Path(__file__).parent / "alice" / "alice.txt"}


class TextSource(Source):
    """Each row has a stretch of the text. A batch takes `steps` from each, time first; the text's end wraps round."""

    backend, dtype, label_shape, labels = "text", np.uint8, None, None

    def __init__(self, name: str, ids: np.ndarray, vocabulary: bytes, rows: int, steps: int) -> None:
        self.name, self.vocabulary, self.shape = name, vocabulary, (2,)
        self._ids, self._rows, self._stretch = ids, rows, len(ids) // rows
        self.count = rows * steps * -(-self._stretch // steps)

    def load(self) -> None:
        pass

    def read(self, indices: np.ndarray) -> np.ndarray:
        time, row = np.divmod(indices, self._rows)
        return self._ids.take((row * self._stretch + time)[:, None] + (0, 1), mode="wrap")

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.count, [self._ids])


def _read(conf: Section, field: str) -> bytes:
    """The bytes as they are, since a character here is a byte."""
    if field == "dataset" and conf.dataset not in _BUNDLED:
        raise conf.error(f"no bundled text is named {conf.dataset!r}{suggest(conf.dataset, _BUNDLED)}", field)
    path = _BUNDLED[conf.dataset] if field == "dataset" else conf.find_file(field)
    try:
        with blame(conf, field), reading(quoted(path)):
            return path.read_bytes()
    except MemoryError:
        raise conf.error(f"{quoted(path)} does not fit in memory", field) from None


def _text_field(conf: Section) -> str:
    if conf.has("dataset") == conf.has("path"):
        raise conf.error(f"expected a path or a dataset, found {'both' if conf.has('path') else 'neither'}")
    return "path" if conf.has("path") else "dataset"


def read_vocabulary(conf: Section, text: bytes | None = None) -> bytes:
    """A character's id is its position here."""
    if conf.has("vocab_path"):
        return _read(conf, "vocab_path")
    present = np.zeros(256, bool)
    present[np.frombuffer(text or _read(conf, _text_field(conf)), np.uint8)] = True
    return bytes(np.flatnonzero(present).tolist())


def open_text(conf: Section, training: bool) -> TextSource:
    text = _read(conf, field := _text_field(conf))
    name, vocabulary = repr(getattr(conf, field)), read_vocabulary(conf, text)
    if len(vocabulary) > 256:
        raise conf.error(f"expected at most 256 bytes, one for each character, found {len(vocabulary):,}", "vocab_path")
    if unknown := text.translate(None, vocabulary)[:1]:
        line = text.count(b"\n", 0, text.index(unknown)) + 1
        raise conf.error(
            f"line {line} of {name} has the character {unknown!r}, which the vocabulary lacks", "vocab_path"
        )
    ids = np.frombuffer(text.translate(bytes.maketrans(vocabulary, bytes(range(len(vocabulary))))), np.uint8)
    if conf.holdout:
        cut = len(ids) - round(conf.holdout * len(ids))
        ids = ids[:cut] if training else ids[cut:]
    if len(ids) < max(conf.batchsize, 2):
        raise conf.error(f"expected {max(conf.batchsize, 2)} characters at least, found {len(ids)} in {name}", field)
    return TextSource(name, ids, vocabulary, conf.batchsize, conf.unroll_len)
