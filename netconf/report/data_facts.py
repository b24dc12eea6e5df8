"""What `netconf data info` and `netconf init --data` say of some data."""

from collections.abc import Mapping
from typing import Any

from netconf.config.tree import printable, quote
from netconf.data.stored import shape_text
from netconf.data.tables.columns import NUMBER, TEXT

_MOST_ROWS = 40


def facts_text(phases: Mapping[str, Mapping[str, Any]]) -> str:
    return "\n\n".join("\n".join(_lines(phase, facts)) for phase, facts in phases.items())


def inputs_text(fitted: Mapping[str, Any]) -> list[str]:
    """The columns that a net learns from. Of very many, those at each end, where a stray one usually is."""
    lines = []
    for kind, use in {NUMBER: "numbers", TEXT: "categories"}.items():
        if names := [quote(each["name"]) for each in fitted["inputs"] if each["kind"] == kind]:
            shown = names if len(names) <= _MOST_ROWS else [*names[:8], "...", *names[-8:]]
            lines.append(f"Inputs read as {use} ({len(names):,}): {', '.join(shown)}.")
    return lines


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
