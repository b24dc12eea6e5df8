"""What passes between layers, and what is known about its values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from netconf.config.errors import InputError
from netconf.plan.tensor import Shape, Tensor

if TYPE_CHECKING:
    from netconf.layers.layer import Layer


class Classifier(NamedTuple):
    """A layer that reads a blob as labels or ids."""

    reader: Layer
    classes: int


@dataclass(eq=False)
class Blob:
    """A named tensor that passes between layers."""

    name: str
    tensor: Tensor
    producer: Layer | None = None
    labels: Blob | None = None  # a data layer carries them beside its output
    id_count: int | None = None  # if it is known to hold ids: how many there are
    original: Blob | None = None  # if it only rearranges another blob's values
    classifier: Classifier | None = None  # of all that read it so, the one with the fewest classes
    ignored_labels: set[int] = field(default_factory=set)

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    def expect_labels(self, classifier: Classifier, ignored: set[int]) -> None:
        """Tells the blobs that its values come from too, so that they are checked as they enter the net."""
        blob: Blob | None = self
        while blob:
            if not blob.classifier or classifier.classes < blob.classifier.classes:
                blob.classifier = classifier
            elif ignored <= blob.ignored_labels:
                break  # those before it know already
            blob.ignored_labels |= ignored
            blob = blob.original

    def check_labels(self, values: np.ndarray, what: str) -> None:
        """If a layer reads this blob as labels, `values` must be among its classes."""
        if not self.classifier:
            return
        reader, classes = self.classifier
        valid = (values >= 0) & (values < classes) & (values == np.floor(values))
        if self.ignored_labels:
            valid |= np.isin(values, list(self.ignored_labels))
        if not valid.all():
            first = int(valid.argmin())
            raise InputError(
                f"{what}: expected whole labels from 0 to {classes - 1}, as layer {reader.name!r} has {classes} "
                f"classes, found {values.flat[first]:g} at position {first}"
            )
