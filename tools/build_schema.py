"""Rebuilds the descriptor set and the job reference from protos/. Run it after editing a .proto file."""

import tempfile
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2
from grpc_tools import protoc

# Neither module reads the descriptor set on import, so it may be stale or missing.
from netconf.config.rules import built_values, rule_of
from netconf.config.schema import load_pool

ROOT = Path(__file__).resolve().parent.parent
PROTOS = ROOT / "protos"
DESCRIPTOR_SET = ROOT / "netconf/config/schema.desc"
REFERENCE = ROOT / "docs/job-reference.md"

INTRODUCTION = """\
# Job reference

<!-- tools/build_schema.py writes this page from the comments in protos/. -->

Every field of a job, which is one [JobProto](#jobproto). [The job format](jobs.md) introduces them, and
[LayerType](#layertype) lists the layers.
"""

_TYPE_NAMES = {number: name[5:].lower() for name, number in descriptor_pb2.FieldDescriptorProto.Type.items()}
_CHILDREN = ("message_type", "nested_type", "enum_type", "field", "value")


def compile_protos(*flags: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "schema.desc")
        includes = [f"-I{PROTOS}", f"-I{files('grpc_tools') / '_proto'}"]
        sources = sorted(path.name for path in PROTOS.glob("*.proto"))
        if protoc.main(["protoc", *includes, f"--descriptor_set_out={output}", *flags, *sources]):
            raise SystemExit("protoc failed")
        return output.read_bytes()


def render_reference() -> str:
    descriptor_set = compile_protos("--include_source_info")
    comments = dict(_read_comments(descriptor_set))
    job = load_pool(descriptor_set).FindMessageTypeByName("netconf.JobProto")
    types = dict.fromkeys(_built_types(job))
    sections = [(_render_enum if _is_enum(type_) else _render_message)(type_, comments) for type_ in types]
    return "\n".join([INTRODUCTION, *sections, _render_unbuilt(list(types))])


def _read_comments(descriptor_set: bytes) -> Iterator[tuple[str, str]]:
    """Each comment on one line, with the full name of what it stands above."""
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file:
        by_path = {tuple(location.path): location.leading_comments for location in file.source_code_info.location}
        queue: list[tuple[Any, str, tuple[int, ...]]] = [(file, file.package, ())]
        for element, name, path in queue:
            yield name, " ".join(by_path.get(path, "").split())
            for field, children in element.ListFields():
                if field.name in _CHILDREN:
                    queue += [(c, f"{name}.{c.name}", (*path, field.number, i)) for i, c in enumerate(children)]


def _built_types(message: Any) -> Iterator[Any]:
    """The message, then its enums, then the same for each message in it."""
    fields = _built_fields(message)
    yield message
    yield from (field.enum_type for field in fields if field.enum_type)
    for field in fields:
        if field.message_type:
            yield from _built_types(field.message_type)


def _built_fields(message: Any) -> list[Any]:
    return [field for field in message.fields if not rule_of(field).unbuilt]


def _is_enum(type_: Any) -> bool:
    return hasattr(type_, "values")


def _render_message(message: Any, comments: dict[str, str]) -> str:
    rows = [
        [f"`{field.name}`", _describe_type(field), _describe_default(field), comments[field.full_name]]
        for field in _built_fields(message)
    ]
    table = "\n" + _render_table(["Field", "Type", "Default", "Meaning"], rows) if rows else ""
    return f"## {message.name}\n\n{comments[message.full_name]}\n{table}"


def _render_enum(enum: Any, comments: dict[str, str]) -> str:
    rows = [[f"`{name}`", comments[f"{enum.full_name}.{name}"]] for name in built_values(enum)]
    return f"### {enum.name}\n\n{_render_table(['Value', 'Meaning'], rows)}"


def _render_unbuilt(types: list[Any]) -> str:
    rows = []
    for type_ in types:
        if _is_enum(type_):
            names = [value.name for value in type_.values if value.name not in built_values(type_)]
        else:
            names = [field.name for field in type_.fields if rule_of(field).unbuilt]
        if names:
            rows.append([type_.name, ", ".join(f"`{name}`" for name in names)])
    introduction = "A job that uses one of these is refused. A single value may be written if it is the default."
    return f"## Not supported yet\n\n{introduction}\n\n{_render_table(['In', 'Names'], rows)}"


def _render_table(header: list[str], rows: list[list[str]]) -> str:
    escaped = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *escaped])


def _describe_type(field: Any) -> str:
    named, rule = field.message_type or field.enum_type, rule_of(field)
    name = f"[{named.name}](#{named.name.lower()})" if named else _TYPE_NAMES[field.type]
    limit = f"at most {rule.unbuilt_above:g} for now" if rule.unbuilt_above is not None else ""
    return ", ".join(filter(None, ["list of " * field.is_repeated + name, rule.describe_range(), limit]))


def _describe_default(field: Any) -> str:
    if rule_of(field).needed:
        return "must be written"
    if not field.has_default_value:
        return ""
    value = field.default_value
    if field.enum_type:
        return f"`{field.enum_type.values_by_number[value].name}`"
    if isinstance(value, str):
        return f'`"{value}"`'
    return f"`{str(value).lower().removesuffix('.0')}`"


if __name__ == "__main__":
    DESCRIPTOR_SET.write_bytes(compile_protos())
    REFERENCE.write_text(render_reference(), encoding="utf-8")
