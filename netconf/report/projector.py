"""Writes one layer's outputs in the run's last test for TensorBoard's embedding projector."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from netconf.config.errors import RunError, suggest
from netconf.config.section import Section
from netconf.config.tree import printable, quote
from netconf.report.pictures import is_bgr, to_bytes
from netconf.train.confusion import class_names, labels_each_record
from netconf.train.evaluator import Evaluator
from netconf.train.loop import Listener
from netconf.train.watching import EvaluationPass, Watcher

_MOST_RECORDS, _MOST_VALUES, _LONGEST_VECTOR, _THUMBNAIL = 5000, 5_000_000, 100_000, 32


def projected_evaluator(conf: Section, evaluators: Sequence[Evaluator]) -> Evaluator:
    """The test, or else the validation. Raises if it cannot give what the settings ask for."""
    name, evaluator = conf.projector, min(evaluators, key=lambda each: each.name != "test", default=None)
    if conf.detail == "NONE":
        raise conf.error("expected FULL or CURVES with a projector, found NONE", "detail")
    if not evaluator or not evaluator.graph.data_layers:
        raise conf.error("needs records to project: a data layer with include: kTest or kVal", "projector")
    blobs, batch = evaluator.graph.blobs, evaluator.graph.data_layers[0].declared_shape[0]
    if name not in blobs:
        raise conf.error(f"no layer is named {quote(name)}{suggest(name, blobs)}", "projector")
    if (shape := blobs[name].shape)[:1] != (batch,) or not 2 <= math.prod(shape[1:]) <= _LONGEST_VECTOR:
        expected = f"2 to {_LONGEST_VECTOR:,} values for each of the batch's {batch} records"
        raise conf.error(f"expected {expected}, but {quote(name)} has shape {shape}", "projector")
    return evaluator


class Projector(Listener):
    def __init__(self, run_folder: Path, conf: Section, evaluators: Sequence[Evaluator]) -> None:
        self._name, self._evaluator = conf.projector, projected_evaluator(conf, evaluators)
        self._folder = run_folder / self._evaluator.name
        length = math.prod(self._evaluator.graph.blobs[self._name].shape[1:])
        self._room = min(_MOST_RECORDS, _MOST_VALUES // length)
        self._vectors: list[np.ndarray] = []
        self._labels: list[int] = []
        self._thumbnails: list[Image.Image] = []

    def on_evaluating(self, evaluator: Evaluator, may_be_last: bool) -> Watcher | None:
        if evaluator is not self._evaluator or not may_be_last:
            return None
        self._vectors, self._labels, self._thumbnails = [], [], []
        return self._watch

    def _watch(self, batch: EvaluationPass) -> None:
        if not (room := self._room - len(self._vectors)):
            return
        self._vectors += list(batch.projected()[:room])
        if labels_each_record(batch.graph) and (labels := batch.labels()) is not None:
            self._labels += labels[:room].tolist()
        if (images := batch.images()) is not None:
            tiles = to_bytes(images[:room], is_bgr(batch.graph))
            self._thumbnails += [Image.fromarray(tile).resize((_THUMBNAIL, _THUMBNAIL)) for tile in tiles]

    def on_finish(self) -> None:
        if self._vectors:
            try:
                self._write(self._folder)
            except OSError as error:
                raise RunError(f"cannot write for the projector in {quote(str(self._folder))}: {error}") from None

    def _write(self, folder: Path) -> None:
        from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

        config = ProjectorConfig()
        entry = config.embeddings.add(tensor_name=self._name, tensor_path="vectors.tsv", metadata_path="records.tsv")
        np.savetxt(folder / entry.tensor_path, self._vectors, "%.5g", "\t")
        (folder / entry.metadata_path).write_text(self._metadata(), encoding="utf-8")
        if self._thumbnails:
            entry.sprite.image_path, entry.sprite.single_image_dim[:] = "thumbnails.png", (_THUMBNAIL, _THUMBNAIL)
            self._sprite().save(folder / entry.sprite.image_path)
        (folder / "projector_config.pbtxt").write_text(str(config), encoding="utf-8")

    def _metadata(self) -> str:
        """The projector expects a header only above several columns."""
        records = [printable(name) for name in self._evaluator.record_names(range(len(self._vectors)))]
        if not self._labels:
            return "".join(f"{record}\n" for record in records)
        names = dict(enumerate(class_names(self._evaluator.graph)))
        rows = (f"{printable(names.get(label, 'ignored'))}\t{record}\n" for label, record in zip(self._labels, records))
        return "class\trecord\n" + "".join(rows)

    def _sprite(self) -> Image.Image:
        across = math.ceil(math.sqrt(len(self._thumbnails)))
        sprite = Image.new("RGB", (across * _THUMBNAIL,) * 2)
        for i, thumbnail in enumerate(self._thumbnails):
            sprite.paste(thumbnail, (i % across * _THUMBNAIL, i // across * _THUMBNAIL))
        return sprite
