"""Opens a job file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import Message

from netconf.config.blocks import Expansion
from netconf.config.bypass import bypass_disabled_layers
from netconf.config.errors import InputError, Problems
from netconf.config.free_fields import has_free_fields
from netconf.config.layer_trees import is_disabled
from netconf.config.limits import MAX_FILE_BYTES, check_layer_count
from netconf.config.overrides import apply_override, can_apply
from netconf.config.paths import expand_home, suggest_file
from netconf.config.reader import fill_message
from netconf.config.schema import message_class
from netconf.config.section import Section
from netconf.config.syntax import parse_text
from netconf.config.tree import Block, Place, printable
from netconf.config.version import refuse_newer_format


@dataclass(frozen=True)
class Job:
    conf: Section
    path: Path
    overrides: tuple[str, ...]  # those that make it from the file at `path`
    foreign: Section | None = None  # what the file holds, if that is in another framework's schema

    @property
    def text(self) -> str:
        """The job as it runs, with the overrides applied and the blocks expanded."""
        return job_text(self.conf.message)


def job_text(message: Message) -> str:
    return text_format.MessageToString(
        message, as_utf8=True, use_short_repeated_primitives=True, message_formatter=_format_free_fields
    )


def _format_free_fields(message: Any, indent: int, as_one_line: bool) -> str | None:
    return message.text if has_free_fields(message.DESCRIPTOR) else None


def load_job(path: str | Path, overrides: Sequence[str] = ()) -> Job:
    path = expand_home(path)
    return build_job(read_tree(path), path, overrides)


def parse_job(text: str, path: Path, overrides: Sequence[str] = (), label: str | None = None) -> Job:
    """The job in `text`. Messages name `label` or else `path`."""
    return build_job(parse_text(text, label or printable(str(path))), path, overrides)


def read_tree(path: Path) -> Block:
    return parse_text(_read_text(path), printable(str(path)))


def build_job(tree: Block, path: Path, overrides: Sequence[str] = (), foreign: Section | None = None) -> Job:
    """Applies the overrides to `tree` and checks it. The folder of `path` is searched for the files that it names."""
    refuse_newer_format(tree)
    if not tree.entries:
        raise InputError(f"{tree.origin}: the job is empty; expected at least neuralnet {{ layer {{ ... }} }}")
    if tree.blocks("model") and not tree.values("neuralnet"):
        text = "this job has the layout of an older SINGA; expected the fields of 0.3, with no model { } round them"
        raise InputError(f"{tree.blocks('model')[0].origin}: unknown field 'model': {text}")
    message, problems = message_class("JobProto")(), Problems()
    with problems.collect():
        _flatten(tree, overrides, problems)
        fill_message(message, tree)
    problems.raise_any()
    return Job(Section(message, tree, Place(), path.absolute().parent), path, tuple(overrides), foreign)


def _flatten(tree: Block, overrides: Sequence[str], problems: Problems) -> None:
    """Leaves only plain layers. Each override is applied as soon as the layer that it names is there."""
    expansion, is_flat = Expansion(tree), False
    while overrides or not is_flat:
        waiting = []
        for override in overrides:
            if is_flat or can_apply(tree, override):
                with problems.collect():
                    apply_override(tree, override)
            else:
                waiting.append(override)
        overrides, is_flat = waiting, not expansion.expand_one_level()
    for net in tree.blocks("neuralnet"):
        check_layer_count(len(net.values("layer")) - sum(map(is_disabled, net.blocks("layer"))), net.origin)
        bypass_disabled_layers(net)
        check_layer_count(len(net.values("layer")), net.origin)  # a layer may have become one for each phase


def _read_text(path: Path) -> str:
    name = printable(str(path))
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{name}: no such file{suggest_file([path])}") from None
    except IsADirectoryError:
        raise InputError(f"{name}: expected a job file, found a folder") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: cannot read it: {getattr(error, 'strerror', error)}") from None
    if b"\0" in content:
        raise InputError(f"{name}: expected a job in UTF-8 text, found a binary file or UTF-16 text")
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{name}: the file is larger than {MAX_FILE_BYTES >> 20} MiB, the limit for a job")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        raise InputError(f"{name}:{line}: expected UTF-8 text, found the byte {byte:#x}; save it as UTF-8") from None
