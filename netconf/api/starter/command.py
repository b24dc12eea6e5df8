"""What `netconf init --data` does: it writes a whole job for a user's data."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from netconf.api.data.splits import table_fields
from netconf.api.devices import open_backend
from netconf.api.output_files import write_job
from netconf.api.starter.data import CLASSES, FLAGS, VALUES, find_data
from netconf.api.starter.job_text import job_text
from netconf.api.starter.pretrained import Pretrained, open_pretrained
from netconf.api.starter.recipes import fine_tuning, from_nothing
from netconf.api.weights.loading import load_weights
from netconf.config.errors import InputError
from netconf.config.job import parse_job
from netconf.config.tree import quote
from netconf.data.stored import shape_text
from netconf.net.graph import lone_graph
from netconf.report.data_facts import inputs_text

_TASKS = {"classification": CLASSES, "regression": VALUES, None: None}
_log = logging.getLogger(__name__)


def write_starter(
    path: str,
    output: Path,
    net: str | None = None,
    weights: Sequence[str] = (),
    labels: Sequence[str] = (),
    table: str = "",
    task: str | None = None,
    size: int | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """With `net`, the job fine-tunes that. `labels` are a table's columns; images are resized to `size` squared."""
    pretrained = open_pretrained(net, weights) if net else None
    data = find_data(path, list(labels), table_fields(table), _TASKS[task])
    if size and not data.look:
        raise InputError(f"--size is for images, but {data.source.name} holds {shape_text(data.source.shape)} values")
    recipe = fine_tuning(data, pretrained, size) if pretrained else from_nothing(data, size)
    text = job_text(data, recipe, pretrained, output)
    if pretrained:
        _check_weights_fit(text, output, pretrained)
    write_job(output, text.encode(), force, [path, *([net] if net else []), *weights])
    if fitted := data.source.fitted:
        _log.info("%s", "\n".join(inputs_text(fitted)))
        _log.info("""To leave a column out, add --table 'ignore_column: "NAME"' --force.""")
    kind = {CLASSES: "classification", FLAGS: "multi-label classification", VALUES: "regression"}[data.task.kind]
    return {"job": str(output), "task": kind, "outputs": data.task.outputs, "records": data.source.count}


def _check_weights_fit(text: str, output: Path, net: Pretrained) -> None:
    job = parse_job(text, output, label="the new job").conf
    advice = "the trained net does not fit; check --weights, or give the side of its input with --size"
    try:
        graph = lone_graph(job, "train", open_backend("reference", job))
        if len({param.layer.name for param in graph.owners}) == 1:
            advice = "train without --from"
            raise InputError(
                f"--from: only {quote(net.head.name)} has weights, and it is replaced, so none would be kept"
            )
        missing = {param.layer.name for param in load_weights(graph, net.weights)}
    except InputError as error:
        raise InputError(*error.problems[:3], advice) from None
    if untrained := [spec.name for spec in net.body if spec.name in missing]:
        _log.warning(
            "The weights lack %d of the trained net's layers, such as %s.", len(untrained), quote(untrained[0])
        )
