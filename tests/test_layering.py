import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "netconf"
BOTTOM_UP = [
    *("locks", "config", "plan", "backends", "data", "layers", "net", "train", "report", "cluster", "interop"),
    *("api", "cli", "testing", "__main__", "__init__"),
]


def imported_parts(path):
    """The parts of netconf that a file imports, anywhere in it."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (f"{name}.__init__".split(".")[1] for name in names if name.partition(".")[0] == "netconf")


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_every_part_has_its_place():
    assert {part_of(path) for path in PACKAGE.rglob("*.py")} <= set(BOTTOM_UP)


@pytest.mark.parametrize("part", BOTTOM_UP)
def test_a_part_imports_only_those_below_it(part):
    allowed = BOTTOM_UP[: BOTTOM_UP.index(part) + 1]
    files = [path for path in PACKAGE.rglob("*.py") if part_of(path) == part]
    assert [(path.name, other) for path in files for other in imported_parts(path) if other not in allowed] == []
