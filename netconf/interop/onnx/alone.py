"""Running one layer that has no parameters, by itself."""

from collections.abc import Sequence

import numpy as np

from netconf.backends.reference.backend import ReferenceBackend
from netconf.layers.dynamic import DataShaped
from netconf.layers.layer import Layer
from netconf.plan.plan import Plan


def run_alone(layer: Layer, sources: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Its first output. Sources that only give their shapes may be left out."""
    if isinstance(layer, DataShaped):
        return layer.compute(*sources)[0]
    layer.compute_feature(plan := Plan(updates_state=False))
    plan.keep(layer.y)
    program = ReferenceBackend().compile(plan)
    for blob, array in zip(layer.sources, sources):
        program.write(blob.tensor, array)
    program.run()
    return program.read(layer.y)
