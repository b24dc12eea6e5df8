"""Seeded weights for a net that comes without any."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from netconf.api.devices import open_backend
from netconf.api.opening import open_job
from netconf.net.graph import Graph, lone_graph
from tools.compare_with_opencv import seed_weights, seeded_inputs, temper_scores


def seeded_graph(path: Path, threads: int | None, overrides: tuple[str, ...] = ()) -> Graph:
    job, random = open_job(path, overrides).job.conf, np.random.default_rng(0)
    graph = lone_graph(job, "test", open_backend("cpu", job, threads))
    seed_weights(graph, random)
    temper_scores(graph, seeded_inputs(graph, random))
    return graph


def save_weights(graph: Graph, path: Path) -> None:
    safetensors.numpy.save_file({param.name: np.asarray(param.value, order="C") for param in graph.owners}, path)
