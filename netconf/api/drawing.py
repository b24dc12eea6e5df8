"""What `netconf draw` does."""

import logging
from collections.abc import Sequence
from typing import Any

from netconf.api.conversion import check_free
from netconf.api.devices import open_backend
from netconf.api.opening import PathLike, as_path, open_job
from netconf.api.weights.learnt import learnt_with
from netconf.config.errors import InputError
from netconf.config.tree import printable
from netconf.data.whole_file import whole_file
from netconf.layers.layer import Phase
from netconf.net.graph import lone_graph
from netconf.report.drawing import net_svg
from netconf.report.outline import outline


def draw_job(
    path: PathLike,
    output: PathLike,
    phase: Phase = "train",
    overrides: Sequence[str] = (),
    force: bool = False,
    level: int | None = None,
    stages: Sequence[str] = (),
) -> dict[str, Any]:
    target = as_path(output, "the output")
    if target.suffix.lower() != ".svg":
        raise InputError(f"{printable(str(target))}: the drawing is SVG; expected a name that ends in .svg")
    job = (opened := open_job(path, overrides, level, stages)).job
    check_free(target, force, job)
    nodes = outline(lone_graph(job.conf, phase, open_backend("reference", job.conf), learnt_with(opened, ())))
    with whole_file(target) as file:
        file.write(net_svg(nodes, job.conf.name or job.path.stem).encode())
    logging.getLogger(__name__).info("Wrote %s", printable(str(target)))
    return {"output": str(target), "layers": len(nodes)}
