import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, message_factory

from netconf.config.schema import DESCRIPTOR_SET, load_pool
from tools import build_schema

STALE = "run tools/build_schema.py"


def test_the_descriptor_set_is_up_to_date():
    # With the custom options known, the comparison does not depend on how one protoc orders their bytes.
    compiled = build_schema.compile_protos()
    descriptor = load_pool(compiled).FindMessageTypeByName("google.protobuf.FileDescriptorSet")
    parse = message_factory.GetMessageClass(descriptor).FromString
    assert parse(DESCRIPTOR_SET.read_bytes()) == parse(compiled), STALE


def test_the_schema_is_built_without_the_old_descriptor_set():
    script = """
from netconf.config import schema
schema.DESCRIPTOR_SET = None
from tools import build_schema
assert "## JobProto" in build_schema.render_reference()
"""
    subprocess.run([sys.executable, "-c", script], cwd=build_schema.ROOT, check=True)


def test_the_reference_is_up_to_date():
    assert build_schema.REFERENCE.read_text(encoding="utf-8") == build_schema.render_reference(), STALE


def test_everything_in_the_reference_has_a_meaning():
    assert [line for line in build_schema.render_reference().splitlines() if line.endswith("|  |")] == []


@pytest.mark.skipif(
    "NETCONF_SHARED" not in os.environ, reason="NETCONF_SHARED does not name the folder of SINGA's fields"
)
def test_the_schema_keeps_singas_fields_numbers_and_defaults():
    tables = Path(os.environ["NETCONF_SHARED"], "formats/singa-fields.tsv").read_text().split("\n\n")
    fields, values = (list(csv.DictReader(table.splitlines(), delimiter="\t")) for table in tables)
    pool = load_pool(DESCRIPTOR_SET.read_bytes())
    outside_jobs = {"UniformProto", "GaussianProto", "CaffeDatum", "CaffeBlob", "MetricProto"}
    outside_jobs |= {"MsgType", "EntityType", "ConnectionType"}

    for row in fields:
        if row["message"] in outside_jobs or not row["field"]:
            continue
        field = pool.FindFieldByName(f"netconf.{row['message']}.{row['field']}")
        named = field.message_type or field.enum_type
        type_name = named.full_name if named else descriptor_pb2.FieldDescriptorProto.Type.Name(field.type).lower()
        assert field.number == int(row["number"]), row
        assert type_name.replace("double", "float").endswith(row["type"]), row
        assert field.is_repeated or row["label"] != "repeated", row
        if row["default"] and not field.is_repeated and not row["default"].startswith("kUser"):
            default = named.values_by_number[field.default_value].name if named else field.default_value
            assert str(default).lower().removesuffix(".0") == row["default"].lower(), row
    for row in values:
        if row["enum"] not in outside_jobs:
            enum = pool.FindEnumTypeByName(f"netconf.{row['enum']}")
            assert enum.values_by_name[row["name"]].number == int(row["number"]), row
