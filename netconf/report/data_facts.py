"""The text of `netconf data info`."""

from collections.abc import Mapping
from typing import Any

from netconf.config.tree import printable
from netconf.data.stored import shape_text

_MOST_ROWS = 40


def facts_text(phases: Mapping[str, Mapping[str, Any]]) -> str:
    return "\n\n".join("\n".join(_lines(phase, facts)) for phase, facts in phases.items())


def _lines(phase: str, facts: Mapping[str, Any]) -> list[str]:
    sizes = "various sizes, typically " * facts.get("sizes_differ", False)
    lines = [
        f"{phase}: {printable(facts['source'])} ({facts['backend']})",
        f"  {facts['records']:,} records of {sizes}{shape_text(facts['shape'])}, {facts['dtype']}",
    ]
    if "mean" in facts:
        lines.append(f"  mean about {facts['mean']}, std about {facts['std']}")
    if facts["label_shape"] is None:
        lines.append("  no labels")
    elif facts["label_shape"]:
        lines.append(f"  labels of {shape_text(facts['label_shape'])} values")
    elif "label_range" in facts:
        lines.append("  labels from {:g} to {:g}".format(*facts["label_range"]))
    for kind in ("classes", "columns"):
        if rows := [(printable(name), value) for name, value in facts.get(kind, {}).items()]:
            width = max(len(name) for name, _ in rows[:_MOST_ROWS])
            lines += [
                f"  {len(rows):,} {kind}:",
                *(f"    {name:{width}}  {value}" for name, value in rows[:_MOST_ROWS]),
            ]
            lines += [f"    and {len(rows) - _MOST_ROWS:,} more, which --json lists"] * (len(rows) > _MOST_ROWS)
    return lines
