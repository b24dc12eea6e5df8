"""Compares netconf's JPEG loader with PyTorch's DataLoader, in speed and memory, on one set and on ten times as much.

    python tools/benchmark_loader.py [--images 1000] [--side 224] [--augment]

Both deliver shuffled batches of bytes, and use every core that the process may. Each runs in a process of its own, for
one warm-up batch and then whole epochs. Memory is the peak proportional size of that process and its workers.
"""

import math
import multiprocessing
import os
import random
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import psutil
from PIL import Image

BATCH = 50
CLASSES = 10
PHOTO_SIZE = (500, 375)  # as is usual in ImageNet


def write_sets(folder, count):
    """The larger set has links to the smaller one's files."""
    numbers = np.random.default_rng(0)
    for i in range(count):
        smooth = Image.fromarray(numbers.integers(256, size=(12, 16, 3), dtype=np.uint8)).resize(PHOTO_SIZE)
        grainy = np.asarray(smooth) + numbers.normal(0, 6, (*PHOTO_SIZE[::-1], 1))
        small, large = (folder / name / str(i % CLASSES) for name in ("1", "10"))
        for each in (small, large):
            each.mkdir(parents=True, exist_ok=True)
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(small / f"{i}.jpg", quality=90)
        for copy in range(10):
            os.link(small / f"{i}.jpg", large / f"{i}-{copy}.jpg")


def netconf_batches(folder, side, augment):
    import netconf

    extras = "random_resized_crop: true flip: true" * augment
    store = f'path: "{folder}" shape: [3, {side}, {side}] batchsize: {BATCH} {extras}'
    job = folder.with_suffix(".prototxt")
    job.write_text(f'neuralnet {{ layer {{ name: "data" type: kRecordInput store_conf {{ {store} }} }} }}')
    batches = netconf.Net.from_file(job, "train", device="reference").layers["data"].batches
    while True:
        yield batches.next()


class PillowDataset:
    """What torchvision's ImageFolder does with Resize, or RandomResizedCrop and a flip, and then PILToTensor."""

    def __init__(self, folder, side, augment):
        self.files, self.side, self.augment = sorted(map(str, folder.glob("*/*.jpg"))), side, augment

    def __len__(self):
        return len(self.files)

    def __getitem__(self, number):
        image = Image.open(self.files[number]).convert("RGB")
        image = image.crop(random_part(*image.size)) if self.augment else image
        image = image.resize((self.side, self.side), Image.Resampling.BILINEAR)
        if self.augment and random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return np.array(image).transpose(2, 0, 1), int(Path(self.files[number]).parent.name)


def random_part(width, height):
    while True:
        area, aspect = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        wide, tall = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if wide <= width and tall <= height:
            left, top = random.randint(0, width - wide), random.randint(0, height - tall)
            return left, top, left + wide, top + tall


def torch_batches(folder, side, augment):
    from torch.utils.data import DataLoader

    workers = {"num_workers": len(psutil.Process().cpu_affinity()), "multiprocessing_context": "fork"}
    loader = DataLoader(PillowDataset(folder, side, augment), BATCH, shuffle=True, persistent_workers=True, **workers)
    while True:
        yield from loader


def deliver(open_batches, arguments, images, results):
    start, batches = time.perf_counter(), open_batches(*arguments)
    next(batches)
    ready = time.perf_counter()
    for _ in range(images // BATCH):
        next(batches)
    results.put((ready - start, images // BATCH * BATCH / (time.perf_counter() - ready)))
    batches.close()


def measure(open_batches, arguments, images):
    """Seconds until the first batch, images a second after it, and the most bytes in use."""
    context = multiprocessing.get_context("spawn")
    results, peak = context.SimpleQueue(), 0
    child = context.Process(target=deliver, args=(open_batches, arguments, images, results))
    child.start()
    while child.is_alive():
        with suppress(psutil.Error):  # it has just ended
            process = psutil.Process(child.pid)
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
        child.join(0.5)
    if results.empty():
        raise click.ClickException(f"{open_batches.__name__} failed")
    return *results.get(), peak


@click.command(help=__doc__)
@click.option("--images", default=1000, type=click.IntRange(BATCH), help="How many the smaller set has.")
@click.option("--side", default=224, help="Of the images delivered. netconf decodes a set of under 64 MiB only once.")
@click.option("--augment", is_flag=True, help="Take random resized crops, and flip them.")
def main(images, side, augment):
    with tempfile.TemporaryDirectory() as folder:
        write_sets(Path(folder), images)
        print(f"{'loader':8} {'images':>7} {'start (s)':>10} {'images/s':>9} {'memory (MB)':>12}")
        for times in (1, 10):
            for name, open_batches in {"netconf": netconf_batches, "PyTorch": torch_batches}.items():
                start, rate, peak = measure(open_batches, (Path(folder, str(times)), side, augment), 10 * images)
                print(f"{name:8} {times * images:7,} {start:10.2f} {rate:9,.0f} {peak / 1e6:12,.0f}", flush=True)


if __name__ == "__main__":
    main()
