"""Turns a user's arrays into records: one or a batch, with the channels first or last, of any size of image."""

import math

import numpy as np

from netconf.api.predicting.preprocessing import Preprocessing
from netconf.config.errors import InputError
from netconf.data.images.decoding import Decoding
from netconf.data.images.resampling import framed
from netconf.data.stored import shape_text
from netconf.data.tables.source import encode_rows
from netconf.plan.tensor import Shape

_PICTURE_CHANNELS = (1, 3, 4)


def is_one_record(shape: Shape, how: Preprocessing) -> bool:
    """Whether an array of this shape is a single record, as opposed to a batch."""
    record = how.record_shape
    if how.fitted:
        return len(shape) < 2 and not (shape and len(how.fitted["inputs"]) == 1)
    if shape and _fits(shape[1:], record):
        return False
    if len(record) == len(shape) == 3:
        return shape[0] == record[0] or shape[-1] in _PICTURE_CHANNELS
    is_picture = how.decoding and (len(shape) == 2 or (len(shape) == 3 and shape[-1] in _PICTURE_CHANNELS))
    return _fits(shape, record) or (bool(is_picture) and len(record) > 1) or not shape


def as_records(batch: np.ndarray, how: Preprocessing, name: str) -> np.ndarray:
    """Records of `how.record_shape`, not yet normalised."""
    if how.fitted:
        return encode_rows(batch.reshape(len(batch), -1), how.fitted).reshape(-1, *how.record_shape)
    with np.errstate(over="ignore"):
        values = batch if batch.dtype == np.uint8 else batch.astype(np.float32)
    if values.dtype != np.uint8 and not (finite := np.isfinite(values)).all():
        raise InputError(f"{name}: expected finite float32 values, found {batch[~finite][0]}")
    if len(how.record_shape) == 3 and how.decoding and values.size:
        if values.ndim in (3, 4):
            return _as_images(values, how.decoding, how.record_shape, name)
        if _fits(values.shape[1:], how.record_shape):
            return _as_images(values.reshape(-1, *how.record_shape), how.decoding, how.record_shape, name)
    elif _fits(values.shape[1:], how.record_shape):
        return values.reshape(-1, *how.record_shape)
    raise InputError(f"{name}: expected records of {shape_text(how.record_shape)}, found {shape_text(batch.shape[1:])}")


def _fits(shape: Shape, record: Shape) -> bool:
    """Whether reshaping is all that it takes: the axes are the same, or one side is flat."""
    found, wanted = ([size for size in each if size != 1] for each in (shape, record))
    return math.prod(shape) == math.prod(record) and (found == wanted or min(len(found), len(wanted)) == 1)


def _as_images(batch: np.ndarray, decoding: Decoding, record: Shape, name: str) -> np.ndarray:
    batch = batch[:, None] if batch.ndim == 3 else batch
    if batch.shape[1] not in (1, record[0]):
        batch = _from_pictures(batch, decoding, record, name)
    window = decoding.framing.window(batch.shape[2], batch.shape[3], None, name)
    if window.only_cuts:
        batch = batch[:, :, *window.slices]
    else:
        batch = np.stack([framed(image, decoding.framing, None, name) for image in batch])
    return np.broadcast_to(batch, (len(batch), *record))


def _from_pictures(batch: np.ndarray, decoding: Decoding, record: Shape, name: str) -> np.ndarray:
    """Arrays of (H, W, C) in RGB, as image libraries give them, get the colours that a file would."""
    if batch.shape[-1] not in (*_PICTURE_CHANNELS, record[0]):
        expected = f"images of ({record[0]}, H, W) or (H, W, {record[0]})"
        raise InputError(f"{name}: expected {expected}, found {shape_text(batch.shape[1:])}")
    if record[0] == 1 < batch.shape[-1]:
        return (batch[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32))[:, None]
    planes = np.moveaxis(batch, -1, 1)[:, : record[0]]
    if planes.shape[1] not in (1, record[0]):
        raise InputError(f"{name}: expected images with {record[0]} channels, found {shape_text(batch.shape[1:])}")
    return planes[:, [2, 1, 0, 3][: record[0]]] if decoding.bgr and planes.shape[1] in (3, 4) else planes
