"""Unrolling in time, as a rewrite of the wiring.

A layer normally runs once, on all its time steps stacked as one batch. Only one whose samples affect each other, or
that lies on a loop, gets a copy `t#name` for each step.
"""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from netconf.config.errors import InputError, Problems
from netconf.layers.blob import Blob
from netconf.layers.layer import Layer
from netconf.layers.time_steps import Retime, Stack, Zeros
from netconf.net.loops import find_loops
from netconf.plan.tensor import Shape

Wiring: TypeAlias = dict[Layer, list[str]]  # the names of the blobs that each layer reads

MAX_COPIES, MAX_CONNECTIONS = 100_000, 300_000


class _Read(NamedTuple):
    """At its step t, a layer reads step `start + t * stride` of a blob."""

    blob: str
    start: int
    stride: int


def shift_of(layer: Layer, index: int) -> int:
    return layer.spec.shift[index] if index < len(layer.spec.shift) else 0


class Unroller:
    def __init__(self, wiring: Wiring, problems: Problems) -> None:
        self._producers = {name: layer for layer in wiring for name in layer.output_names}
        self._reads: dict[Layer, list[_Read]] = {}
        self._loops = find_loops({layer: self._producers_of(names) for layer, names in wiring.items()})
        self._copied = {each for each in wiring if each in self._loops or (each.steps > 1 and each.mixes_samples)}
        self.wiring: Wiring = {}
        self._inserted: set[str] = set()
        self._check_size(wiring)
        for layer, names in wiring.items():
            with problems.collect():
                self._reads[layer] = self._reads_of(layer, names)
        for layer, reads in self._reads.items():
            if layer in self._copied:
                self._add_copies(layer, reads)
            else:
                self.wiring[layer] = [self._retimed(layer, read, layer.steps) for read in reads]

    def _producers_of(self, names: Sequence[str]) -> list[Layer]:
        return [self._producers[name] for name in names if name in self._producers]

    def _check_size(self, wiring: Wiring) -> None:
        copies = connections = 0
        for layer, names in wiring.items():
            layer.check_steps("time steps", max(layer.steps, layer.output_steps))
            spread = [name for name, kind in zip(names, layer.spec.unroll_conn_type) if kind == "kUnrollOneToAll"]
            sources = [each for each in self._producers_of(spread) if not each.feeds_each_step]
            reads = len(names) + sum(source.output_steps - 1 for source in sources)
            copies += layer.steps * (layer in self._copied)
            connections += reads * (layer.steps if layer in self._copied else 1)
            if copies > MAX_COPIES:
                raise layer.spec.error(f"unrolling would make more than {MAX_COPIES:,} copies of layers")
            if connections > MAX_CONNECTIONS:
                raise layer.spec.error(f"the net would have more than {MAX_CONNECTIONS:,} connections between layers")

    def _reads_of(self, layer: Layer, names: Sequence[str]) -> list[_Read]:
        spec = layer.spec
        for field in ("unroll_conn_type", "shift"):
            if (count := len(getattr(spec, field))) > max(len(names), len(spec.srclayers)):
                raise spec.error(f"expected at most one for each of the {len(names)} sources, found {count}", field)
        return [read for i, name in enumerate(names) for read in self._reads_of_source(layer, i, name)]

    def _reads_of_source(self, layer: Layer, i: int, name: str) -> list[_Read]:
        spec, shift = layer.spec, shift_of(layer, i)
        kind = spec.unroll_conn_type[i] if i < len(spec.unroll_conn_type) else "kUnrollOneToOne"
        if (source := self._producers.get(name)) is None:
            return [_Read(name, 0, 1)]  # reported already
        if shift and kind != "kUnrollOneToOne":
            raise spec.error(f"expected 0, or more with kUnrollOneToOne; found {shift} with {kind}", "shift", i)
        if shift and layer.context.generates:
            raise spec.error("expected 0 in a net that generates, where only kGRU keeps a state", "shift", i)
        if source.feeds_each_step and layer.steps < source.output_steps and not spec.has("unroll_len"):
            text = f"{name!r} gives {source.output_steps} time steps, but the net's unroll_len is {layer.steps}"
            raise spec.error(f"{text}, so text would be skipped; make them equal")

        if kind == "kUnrollFirstToLast":
            return [_Read(name, source.output_steps - 1, 1)]
        if kind == "kUnrollOneToAll" and not source.feeds_each_step:
            return [_Read(name, step, 0) for step in range(source.output_steps)]
        if layer.steps - shift <= source.output_steps:
            return [_Read(name, -min(shift, layer.steps), 1)]  # more would overflow addresses
        if source.output_steps == 1 and layer.steps <= source.steps and not shift:
            return [_Read(name, 0, 0)]  # a data layer gives each step its one batch
        text = f"expected {layer.steps} time steps of {name!r}, found {source.output_steps}"
        hint = "; to read it at each, write unroll_conn_type: kUnrollOneToAll" * (source.output_steps == 1)
        raise spec.error(text + hint, "srclayers", i)

    def _insert(self, layer: Layer, sources: list[str]) -> str:
        if layer.name not in self._inserted:
            self._inserted.add(layer.name)
            self.wiring[layer] = sources
        return layer.name

    def _retimed(self, reader: Layer, read: _Read, steps: int) -> str:
        """The name of a blob that holds `steps` steps of `read`."""
        blob, start, stride = read
        if (source := self._producers.get(blob)) is None:
            return blob
        if steps == 1 and source in self._copied and 0 <= start < source.steps:
            return f"{start}#{blob}"
        stride = 1 if steps == 1 else stride
        if (start, stride, steps) == (0, 1, source.output_steps):
            return blob
        span = f"{start}" if steps == 1 else f"{start}..{start + steps - 1}" if stride else f"{start}x{steps}"
        return self._insert(Retime(reader, f"{span}#{blob}", source.output_steps, steps, start, stride), [blob])

    def _add_copies(self, layer: Layer, reads: Sequence[_Read]) -> None:
        for t in range(layer.steps):
            sources = [self._at_step(layer, read, t) for read in reads]
            if layer.is_recurrent and t:
                sources[1:] = [f"{t - 1}#{layer.output_names[0]}"]
            self.wiring[layer.copy(f"{t}#")] = sources
        for name in layer.output_names:
            self._insert(Stack(layer, name), [f"{t}#{name}" for t in range(layer.steps)])

    def _at_step(self, reader: Layer, read: _Read, t: int) -> str:
        step, source, loop = read.start + t * read.stride, self._producers.get(read.blob), self._loops.get(reader, ())
        if source is None or source not in loop or 0 <= step < source.steps:
            return self._retimed(reader, _Read(read.blob, step, 1), 1)
        if (name := f"before#{read.blob}") in self._inserted:
            return name
        outside = {
            r.blob: r for each in loop for r in self._reads.get(each, ()) if self._producers.get(r.blob) not in loop
        }
        reads = {each: [r.blob for r in self._reads.get(each, ())] for each in loop}
        zeros = Zeros(reader, name, lambda blobs: _probe(reads, dict(zip(outside, blobs)), read.blob, reader))
        return self._insert(zeros, [self._retimed(reader, each, 1) for each in outside.values()])


def _probe(loop: Wiring, known: dict[str, Blob], wanted: str, reader: Layer) -> Shape:
    """The shape of a blob on a loop. A layer's known source stands in for its unknown ones, until all have a shape."""
    for _ in range(len(loop) + 1):
        before = {name: blob.shape for name, blob in known.items()}
        for layer, names in loop.items():
            if found := [known[name] for name in names if name in known]:
                apart = dataclasses.replace(layer.context, params=layer.context.params.empty())
                trial = layer.copy("", apart)
                with contextlib.suppress(InputError):  # the real set-up reports a real fault
                    trial.connect([Blob(name, known.get(name, found[0]).tensor) for name in names])
                    known |= {blob.name: blob for blob in trial.outputs}
        if before == {name: blob.shape for name, blob in known.items()}:
            break
    if wanted not in known:
        raise reader.spec.error(f"the shape of {wanted!r} does not follow from what enters its loop", "shift")
    return known[wanted].shape
