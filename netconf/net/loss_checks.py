"""Whether a net's losses suit its job's algorithm and its data."""

from collections.abc import Sequence

from netconf.config.section import Section
from netconf.layers.inputs import RecordInput
from netconf.layers.layer import Layer
from netconf.layers.rbm import Hidden
from netconf.layers.regression import SquaredError


def check_algorithm(job: Section, layers: Sequence[Layer]) -> None:
    algorithm = job.train_one_batch
    for loss in (layer for layer in layers if layer.is_loss):
        if isinstance(loss, Hidden) and algorithm.alg != "kCD" and job.has("updater"):
            raise loss.spec.error(f"an RBM needs train_one_batch {{ alg: kCD }}, found {algorithm.alg}")
        if not isinstance(loss, Hidden) and algorithm.alg == "kCD":
            raise algorithm.error(f"kCD trains only RBMs, but {loss.name!r} is a {loss.type}; write kBP", "alg")


def check_targets(entry: RecordInput, layers: Sequence[Layer]) -> None:
    """A table's classes are numbered by their names, so the distance between two means nothing."""
    if entry.source.backend == "csv" and entry.source.class_names:
        for loss in layers:
            if isinstance(loss, SquaredError) and loss.target is entry.outputs[0].labels:
                text = f"layer {loss.name!r} expects values, but the labels are read as classes"
                raise entry.conf.error(f"{text}; write table {{ labels: VALUES }}")
