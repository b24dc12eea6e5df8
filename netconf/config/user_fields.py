"""The fields of a user's own layer. An annotated class declares them, and they are read as the schema's own are."""

from dataclasses import MISSING, dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool

from netconf.config.errors import InputError, Problems, suggest
from netconf.config.layer_trees import entry
from netconf.config.section import Section
from netconf.config.tree import quote

_TYPES = {
    bool: FieldDescriptorProto.TYPE_BOOL,
    int: FieldDescriptorProto.TYPE_INT64,
    float: FieldDescriptorProto.TYPE_DOUBLE,
    str: FieldDescriptorProto.TYPE_STRING,
}
_RESERVED = {"message", *dir(Section)}


@dataclass(frozen=True)
class _Field:
    name: str
    kind: type
    is_list: bool
    choices: tuple[str, ...]
    default: list | None  # None if it must be written


class UserFields:
    def __init__(self, declaration: type, owner: str) -> None:
        try:
            hints = get_type_hints(declaration)
        except NameError as error:
            raise InputError(f"{owner}: {error}") from None
        for name in (each for each in dir(declaration) if not each.startswith("_") and each not in hints):
            raise InputError(f"{owner}.{name}: expected a type, as in {name}: float = 1.0, found none")
        self._fields = [_declared(declaration, name, hint, f"{owner}.{name}") for name, hint in hints.items()]
        self._message_class = _message_class(self._fields)

    def read(self, written: Section) -> Section:
        """The values in a `user_conf`, with the defaults for the others."""
        defaults = [entry(written.origin, f.name, *map(str, f.default)) for f in self._fields if f.default is not None]
        conf, problems = written.read_as(self._message_class(), defaults), Problems()
        for field in self._fields:
            values = getattr(conf, field.name)
            for i, value in enumerate(values if field.is_list else [values]):
                if field.choices and value not in field.choices:
                    text = f"unknown value {quote(value)}{suggest(value, field.choices)}"
                    problems.add(conf.error(text, field.name, i))
            if field.default is None and not conf.has(field.name):  # the reader knows no needed lists
                problems.add(conf.error("missing; expected at least one value", field.name))
        problems.raise_any()
        return conf


def _declared(declaration: type, name: str, hint: Any, where: str) -> _Field:
    if name in _RESERVED or name.startswith("_") or not name.isascii():
        raise InputError(f"{where}: a field cannot have this name; choose another")
    is_list = get_origin(hint) is list
    kind = get_args(hint)[0] if is_list else hint
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    kind = str if choices and all(isinstance(choice, str) for choice in choices) else kind
    if kind not in _TYPES:
        expected = "bool, int, float, str, a Literal of strings, or a list of one of these"
        raise InputError(f"{where}: expected {expected}, found {hint!r}")
    if (default := getattr(declaration, name, MISSING)) is MISSING:
        return _Field(name, kind, is_list, choices, None)
    values = list(default) if isinstance(default, list | tuple) else [default]
    fits = all(type(each) in (kind, int if kind is float else kind) and each in (choices or [each]) for each in values)
    if not fits or is_list != isinstance(default, list | tuple):
        raise InputError(f"{where}: expected a default of type {hint!r}, found {default!r}")
    return _Field(name, kind, is_list, choices, values)


def _message_class(fields: list[_Field]) -> Any:
    file = FileDescriptorProto(name="user.proto", package="user")
    message = file.message_type.add(name="Fields")
    for number, field in enumerate(fields, 1):
        label: Any = "LABEL_REPEATED" if field.is_list else "LABEL_REQUIRED"  # the defaults are written in for it
        message.field.add(name=field.name, json_name=field.name, number=number, type=_TYPES[field.kind], label=label)
    (pool := DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("user.Fields"))
