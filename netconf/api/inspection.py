"""What `netconf check` and `netconf time` find out about a job."""

import logging
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from netconf.api.devices import open_backend
from netconf.api.opening import open_job
from netconf.api.pitfalls import pitfalls
from netconf.backends.backend import Program
from netconf.config.errors import Problems
from netconf.config.paths import PathLike
from netconf.net.graph import Graph, new_store
from netconf.net.passes import Pass
from netconf.plan.fuse import optimise
from netconf.plan.memory import arena_bytes, persistent_bytes
from netconf.plan.ops import PARTS, Op, Origin
from netconf.plan.prune import inputs_of, prune
from netconf.report.outline import parameter_counts
from netconf.train.learner import Learner, TrainingPass
from netconf.train.parts import build_parts

_LEAST_RUNS, _MOST_RUNS, _SECONDS = 5, 1000, 0.5


def _whole_step(learner: Learner) -> Pass:
    """A training step on inputs fed from outside, or only the forward pass for a net without a loss."""
    graph = learner.graph
    fed = {name: entry.declared_shape for name, entry in graph.entries.items()}
    if any(layer.is_loss for layer in graph.layers):
        return TrainingPass(graph, fed, learner.updater)
    forward = Pass(graph, graph.layers, fed)
    for name in graph.unread(graph.layers):
        forward.plan.keep(graph.blobs[name].tensor)
    return forward


def _flops(ops: Sequence[Op]) -> Counter[Origin]:
    counts: Counter[Origin] = Counter()
    for op in ops:
        counts[op.origin] += op.flops
    return counts


def check_job(path: PathLike, overrides: Sequence[str] = (), **reading: Any) -> tuple[dict[str, Any], Problems]:
    """Describes the training net. Faults in the data come apart, since the description does not depend on them."""
    job = open_job(path, overrides, **reading).job.conf
    learner, evaluators = build_parts(job, open_backend("reference", job))
    graph, plan = learner.graph, _whole_step(learner).plan
    ops = optimise(plan.ops, plan.results)
    flops = _flops(ops)
    parameters = parameter_counts(graph)
    layers = [
        {
            "name": layer.name,
            "type": layer.type,
            "shape": list(layer.y.shape) if layer.outputs else [],
            "parameters": parameters[layer],
            "flops": flops[Origin(layer.name, "forward")],
            "bytes": sum(blob.tensor.buffer.nbytes for blob in layer.outputs),
        }
        for layer in graph.layers
    ]
    problems = Problems()
    for each in (graph, *(evaluator.graph for evaluator in evaluators.values())):
        for layer in each.data_layers:
            with problems.collect():
                layer.load()
    for warning in pitfalls(graph, list(evaluators.values())):
        logging.getLogger(__name__).info("%s", warning)
    return {
        "layers": layers,
        "parameters": sum(layer["parameters"] for layer in layers),
        "flops": sum(layer["flops"] for layer in layers),
        "step_flops": flops.total(),
        "step_bytes": arena_bytes(ops, inputs_of(ops, plan.results), plan.results) + persistent_bytes(ops),
    }, problems


def time_job(path: PathLike, device: str = "auto", threads: int | None = None, **reading: Any) -> dict[str, Any]:
    """Median times on random inputs. Work that is fused counts for the first layer in it."""
    job = open_job(path, **reading).job.conf
    learner = Learner(Graph(job, "train", new_store(job, open_backend(device, job, threads))))
    step = _whole_step(learner)
    step.compile()
    random = np.random.default_rng(0)
    feed = {
        blob.name: np.zeros(blob.shape) if blob.classifier else random.random(blob.shape, np.float32)
        for entry in learner.graph.entries.values()
        for blob in filter(None, (entry.outputs[0], entry.outputs[0].labels))
    }
    for tensor, value in learner.updater.inputs(rate=0, count=1).items():
        step.write(tensor, value)
    step.run(feed, [], 0)
    whole, parts = _median_seconds(step.program)
    flops = _flops(prune(step.plan.ops, step.plan.results))

    def timing(count: int, seconds: float) -> dict[str, float]:
        return {"ms": 1e3 * seconds, "gflops": count / seconds / 1e9 if seconds else 0}

    def timings(layer: str) -> dict[str, dict[str, float]]:
        return {part: timing(flops[Origin(layer, part)], parts.get(Origin(layer, part), 0)) for part in PARTS}

    layers = [{"name": layer.name, "type": layer.type} | timings(layer.name) for layer in learner.graph.layers]
    return {"device": learner.graph.backend.description, "layers": layers, "step": timing(flops.total(), whole)}


def _median_seconds(program: Program) -> tuple[float, dict[Origin, float]]:
    wholes: list[float] = []
    profiles: list[list[tuple[Origin, float]]] = []
    while len(wholes) < _LEAST_RUNS or (len(wholes) < _MOST_RUNS and sum(wholes) < _SECONDS):
        start = time.perf_counter()
        program.run()
        program.wait()
        wholes.append(time.perf_counter() - start)
        profiles.append(program.profile())
    parts: dict[Origin, float] = {}
    for repeats in zip(*profiles):
        origin = repeats[0][0]
        parts[origin] = parts.get(origin, 0) + statistics.median(seconds for _, seconds in repeats)
    return statistics.median(wholes), parts
