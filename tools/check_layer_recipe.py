"""Follows the manual's recipe for a new layer in a copy of the repository, and runs the shared tests on the result.

Each piece of code in the recipe starts with a comment that says where it goes, such as
`// protos/net.proto, in enum LayerType` or `# netconf/layers/activations.py, at the end`. Nothing else is changed.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPIED = ["docs", "models", "netconf", "protos", "tests", "tools"]
SHARED_TESTS = [
    "tests/layers/test_table.py",
    "tests/backends/cpu/test_agreement.py",
    "tests/interop/test_onnx_layers.py",
    "tests/config/test_schema.py",
]
OF_ALL_LAYERS = ["test_every_layer_type_has_a_row", "test_everything_in_the_reference_has_a_meaning"]

_PIECE = re.compile(r"```\w+\n *(?:#|//) (\S+), (?:at the end|in (\w+ \w+))\n(.*?) *```", re.DOTALL)


def add_piece(file: Path, scope: str, code: str) -> None:
    """`scope` is the enum or message that `code` is the last part of, if any."""
    text = file.read_text(encoding="utf-8")
    if scope:
        end = text.index("\n}", text.index(f"\n{scope} {{")) + 1
        text = text[:end] + textwrap.indent(code, "  ") + text[end:]
    else:
        text += "\n\n" + code
    file.write_text(text, encoding="utf-8")


def follow_recipe(page: Path, copy: Path) -> None:
    pieces = _PIECE.findall(page.read_text(encoding="utf-8"))
    new_types = [name for *_, code in pieces for name in re.findall(r'@serves\("(\w+)"', code)]
    if not new_types:
        raise SystemExit(f"{page} has no recipe for a layer")
    for name in COPIED:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", "golden"))
    shutil.copy(ROOT / "pyproject.toml", copy)
    for file, scope, code in pieces:
        add_piece(copy / file, scope, textwrap.dedent(code))

    chosen = " or ".join([*new_types, *OF_ALL_LAYERS])
    for command in (["tools/build_schema.py"], ["-m", "pytest", "-q", *SHARED_TESTS, "-k", chosen]):
        if subprocess.call([sys.executable, *command], cwd=copy, env=os.environ | {"PYTHONPATH": str(copy)}):
            raise SystemExit(f"the recipe of {page} does not work")
    print(f"The recipe adds {' and '.join(new_types)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", nargs="?", type=Path, default=ROOT / "docs/architecture.md")
    with tempfile.TemporaryDirectory() as folder:
        follow_recipe(parser.parse_args().page, Path(folder))
