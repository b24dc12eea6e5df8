"""Runs files and arrays through a net, with its job's preprocessing."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netconf.api.predicting.answers import Meaning, choose_answer
from netconf.api.predicting.inputs import InputReader
from netconf.api.predicting.preprocessing import preprocessing_of
from netconf.config.errors import InputError
from netconf.data.tables.source import decode_targets
from netconf.layers.dynamic import DataShaped
from netconf.layers.inputs import Entry
from netconf.net.graph import Graph
from netconf.net.pass_cache import PassCache
from netconf.net.requests import ForwardPass, Request


class Predictor:
    def __init__(self, graph: Graph, blob: str | None = None) -> None:
        self._graph, self.answer = graph, choose_answer(graph, blob)
        layers = graph.leading_to([self.answer.blob])
        self.entry = self._only_input([layer for layer in layers if isinstance(layer, Entry)])
        self.preprocessing = preprocessing_of(self.entry)
        batch_size = self.entry.declared_shape[0]
        # A detector's rows, say, are not its records, so each record goes through alone.
        self._has_rows = graph.blobs[self.answer.blob].shape[:1] == (batch_size,) and not any(
            isinstance(layer, DataShaped) for layer in layers
        )
        self.batch_size = batch_size if self._has_rows else 1
        self._pass = PassCache(functools.partial(ForwardPass, graph))

    @property
    def segments(self) -> bool:
        """Whether it gives a class to each pixel."""
        shape = self._graph.blobs[self.answer.blob].shape
        return self.answer.is_of_classes and self.answer.axis is not None and len(shape) == 4 and shape[2:] != (1, 1)

    def _only_input(self, entries: list[Entry]) -> Entry:
        net, blob = self._graph.job.neuralnet, self.answer.blob
        if self._graph.generates or any(entry.output_steps > 1 or entry.feeds_each_step for entry in entries):
            raise net.error("predict takes records one by one, but this net reads on through time; use test or forward")
        if len(entries) != 1:
            found = ", ".join(repr(entry.name) for entry in entries) or "none"
            raise net.error(f"predict feeds one input, but {blob!r} depends on {found}; use forward in Python")
        reads_labels = any(layer.label_source is not None for layer in self._graph.leading_to([blob]))
        if reads_labels or blob in entries[0].output_names[1:]:
            raise net.error(f"{blob!r} depends on labels, which predict does not have; name an earlier blob")
        return entries[0]

    def batches(self, reader: InputReader, inputs: Any) -> Iterator[tuple[Sequence[str], np.ndarray]]:
        """The names of some records, and a result for each."""
        for names, records in reader.chunks(inputs):
            values = self.answer.interpreted(self._forward(self.preprocessing.normalised(records)))
            fitted = self.preprocessing.fitted
            yield names, decode_targets(values, fitted) if fitted and self.answer.meaning is Meaning.TARGETS else values

    def reader(self, skip_unreadable: bool = False) -> InputReader:
        return InputReader(self.preprocessing, self.batch_size, skip_unreadable)

    def predict(self, inputs: Any) -> np.ndarray:
        results = [values.astype(np.float32) for _, values in self.batches(self.reader(), inputs)]
        if len({values.shape[1:] for values in results}) > 1:
            raise InputError(f"the shape of {self.answer.blob!r} differs between the inputs; predict on one at a time")
        return np.concatenate(results)

    def _forward(self, batch: np.ndarray) -> np.ndarray:
        name, blob = self.entry.name, self.answer.blob
        with self._graph.store.lock:
            forward = self._pass(Request(((name, batch.shape),), frozenset([name]), (blob,)))
            forward.run({name: batch}, [], 0)
            values = forward.results()[blob]
        return values if self._has_rows and len(values) == len(batch) else values[None]
