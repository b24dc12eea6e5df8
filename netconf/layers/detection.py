"""From SSD's offsets and scores to a list of detections (Liu et al., 2016)."""

from collections.abc import Iterator, Sequence

import numpy as np

from netconf.layers.dynamic import DataShaped
from netconf.layers.registry import serves
from netconf.plan.tensor import Shape


@serves("kDetectionOutput")
class DetectionOutput(DataShaped):
    """Decodes boxes from priors, and keeps the best of those that overlap. It has no gradient."""

    conf_field = "detection_conf"
    source_count = (3, 3)

    def guess_shapes(self) -> list[Shape]:
        classes, priors = self.required("num_classes"), self.sources[2].shape
        self.expect_rank(2, 4, "(N, ...)")
        if len(priors) < 3 or priors[1] != 2 or priors[2] % 4:
            raise self.source_error("priors of shape (1, 2, 4 for each)", 2)
        self._boxes_each = 1 if self.conf.share_location else classes
        for i, each in enumerate((4 * self._boxes_each, classes)):
            if self.sources[i].tensor.size != self.x.shape[0] * each * priors[2] // 4:
                raise self.source_error(f"{each} values for each of {priors[2] // 4} priors in each image", i)
        return [(1, 1, 1, 7)]

    def compute(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        offsets, scores, priors = arrays
        batch, (corners, variances) = len(offsets), priors[0].reshape(2, -1, 1, 4)
        boxes = self._decode(offsets.reshape(batch, -1, self._boxes_each, 4), corners, variances)
        boxes = boxes.clip(0, 1) if self.conf.clip else boxes
        scores = scores.reshape(batch, -1, self.conf.num_classes)
        rows = np.concatenate([self._detect(image, boxes[image], scores[image]) for image in range(batch)])
        if not len(rows):
            rows = np.column_stack([np.arange(batch), np.full((batch, 6), -1)])
        return [rows.astype(scores.dtype)[None, None]]

    def _decode(self, offsets: np.ndarray, corners: np.ndarray, variances: np.ndarray) -> np.ndarray:
        moves = offsets if self.conf.variance_encoded else offsets * variances
        size = corners[..., 2:] - corners[..., :2] + self.conf.in_pixels
        if self.conf.code != "CENTER_SIZE":
            return corners + moves * (np.tile(size, 2) if self.conf.code == "CORNER_SIZE" else 1)
        with np.errstate(over="ignore", invalid="ignore"):
            centre, half = corners[..., :2] + size * (0.5 + moves[..., :2]), size * np.exp(moves[..., 2:]) / 2
            return np.concatenate([centre - half, centre + half], -1)

    def _detect(self, image: int, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """One image's rows, by class and then by falling score."""
        conf, found = self.conf, [np.zeros((0, 7))]
        passing = scores > (np.float32(conf.min_score) if conf.has("min_score") else -np.inf)
        for label in np.flatnonzero(passing.any(0)):
            if label != conf.background:
                candidates = np.flatnonzero(passing[:, label])
                candidates = candidates[_best(scores[candidates, label], conf.candidates)]
                own = boxes[candidates, 0 if conf.share_location else label]
                kept = list(_suppress(own, conf.max_overlap, conf.overlap_decay, conf.in_pixels))
                image_and_label = np.full((len(kept), 2), [image, int(label)])
                found.append(np.column_stack([image_and_label, scores[candidates[kept], label], own[kept]]))
        rows = np.concatenate(found)
        return rows[np.sort(_best(rows[:, 2], conf.keep))]


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-scores, kind="stable")[: count if count >= 0 else None]


def _areas(sides: np.ndarray, in_pixels: bool) -> np.ndarray:
    return np.where(sides < 0, 0, sides + in_pixels).prod(1)


def _suppress(boxes: np.ndarray, limit: float, decay: float, in_pixels: bool) -> Iterator[int]:
    """The boxes that no earlier, kept one overlaps by more than `limit`."""
    areas, worst = _areas(boxes[:, 2:] - boxes[:, :2], in_pixels), np.zeros(len(boxes))
    for i, box in enumerate(boxes):
        if worst[i] <= limit:
            yield i
            later = slice(i + 1, None)
            sides = np.minimum(boxes[later, 2:], box[2:]) - np.maximum(boxes[later, :2], box[:2])
            shared = _areas(sides, in_pixels)
            with np.errstate(invalid="ignore"):  # boxes without area overlap nothing
                worst[later] = np.fmax(worst[later], shared / (areas[later] + areas[i] - shared))
            limit *= decay if limit > 0.5 else 1
