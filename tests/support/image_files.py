"""Writing image files, and opening a data layer on them."""

from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import jobs


def save(path, pixels, **options):
    """`pixels` is one of Pillow's images, or an array of (H, W) or (H, W, C)."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(path, **options)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def write_classes(folder, names=("cat", "dog", "emu"), each=6, seed=0):
    """PNG and JPEG files of mixed sizes. Each class is a little stronger in one colour."""
    random = np.random.default_rng(seed)
    for name in names:
        for i in range(each):
            pixels = random.normal(110 + random.normal(0, 20, 3), 30, (*random.integers(8, 20, 2), 3))
            pixels[..., ord(name.lower()[0]) % 3] += 35
            save(f"{folder}/{name}/{i}.{['png', 'JPG'][i % 2]}", pixels.clip(0, 255).astype(np.uint8))


def data_layer(fields, phase="train", batch=4, above="", settings=""):
    conf = f"store_conf {{ batchsize: {batch} {fields} }}"
    text = jobs.job(jobs.layer("data", "kRecordInput", conf=conf), above, settings=settings)
    return jobs.open_net(text, phase=phase).layers["data"]


def loaded(fields, phase="train"):
    """The source, and all its records and labels."""
    layer = data_layer(fields, phase)
    layer.load()
    return layer.source, *layer.source.batch(np.arange(layer.source.count), 0)
