"""What `netconf draw` does."""

import logging
from typing import Any

from netconf.api.devices import open_backend
from netconf.api.opening import open_job
from netconf.api.output_files import check_free, output_path, write_whole
from netconf.api.weights.choosing import learnt_with
from netconf.config.paths import PathLike
from netconf.config.tree import printable
from netconf.layers.layer import Phase
from netconf.net.graph import lone_graph
from netconf.report.drawing import net_svg
from netconf.report.outline import outline


def draw_job(
    path: PathLike, output: PathLike, phase: Phase = "train", force: bool = False, **reading: Any
) -> dict[str, Any]:
    target = output_path(output, ".svg")
    job = (opened := open_job(path, **reading)).job
    check_free(target, force, [path, job.path])
    nodes = outline(lone_graph(job.conf, phase, open_backend("reference", job.conf), learnt_with(opened)))
    write_whole(target, net_svg(nodes, job.conf.name or job.path.stem).encode())
    logging.getLogger(__name__).info("Wrote %s", printable(str(target)))
    return {"output": str(target), "layers": len(nodes)}
