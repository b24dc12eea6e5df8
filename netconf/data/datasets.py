"""The data sets that a job can name. One is bundled, and the others are fetched into the user's cache."""

import shutil
import tarfile
from pathlib import Path
from typing import NamedTuple

from netconf.backends.cache import cache_folder
from netconf.config.errors import InputError, suggest
from netconf.data.readers.cifar import open_cifar
from netconf.data.readers.idx import open_idx
from netconf.data.stored import Contents
from netconf.data.whole_file import whole_file

BUNDLED = "fashion-mnist-mini"
_CIFAR = "cifar10"
_CIFAR_FILES = (*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin")
_BUNDLED_FOLDER = Path(__file__).parent / BUNDLED


class Published(NamedTuple):
    summary: str
    mirrors: tuple[str, ...]
    checksums: dict[str, tuple[str, ...]]  # MD5, by file name
    classes: tuple[str, ...] | None  # None for those of the bundled set


PUBLISHED = {
    "mnist": Published(
        "70,000 handwritten digits, 1 x 28 x 28 (12 MB)",
        ("https://ossci-datasets.s3.amazonaws.com/mnist", "https://storage.googleapis.com/cvdf-datasets/mnist"),
        {
            "train-images-idx3-ubyte.gz": ("f68b3c2dcbeaaa9fbdd348bbdeb94873",),
            "train-labels-idx1-ubyte.gz": ("d53e105ee54ea40749a09fcbcd1e9432",),
            "t10k-images-idx3-ubyte.gz": ("9fb629c4189551a2d022fa330f9573f3",),
            "t10k-labels-idx1-ubyte.gz": ("ec29112dd5afa0611ce80d1b7f02629c",),
        },
        tuple("0123456789"),
    ),
    "fashion-mnist": Published(
        "70,000 clothes in 10 classes, 1 x 28 x 28 (31 MB)",
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        ),
        {  # the authors' files, and then Debian's, which are compressed anew
            "train-images-idx3-ubyte.gz": ("8d4fb7e6c68d591d4c3dfef9ec88bf0d", "cf8536b0aa1a6ac5fa3f23001093305c"),
            "train-labels-idx1-ubyte.gz": ("25c81989df183df01b3e8a0aad5dffbe", "10bea18fdb374794d4bb42e356e600c9"),
            "t10k-images-idx3-ubyte.gz": ("bef4ecab320f06d8554ea6380940ec79", "f78720b4224f21cce2f2ccf2d7a94c9a"),
            "t10k-labels-idx1-ubyte.gz": ("bb300cfdad3c16e7a12a480ee83cd310", "0d30e22e447f3c33dab9ed536400ac01"),
        },
        None,
    ),
    _CIFAR: Published(
        "60,000 photos in 10 classes, 3 x 32 x 32 (170 MB)",
        ("https://www.cs.toronto.edu/~kriz",),
        {"cifar-10-binary.tar.gz": ("c32a1d4ab5d03f1284b67883e8d87530",)},
        ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    ),
}


def find_dataset(name: str) -> str | None:
    """The set's own name, for any spelling such as CIFAR-10."""
    return next((each for each in (BUNDLED, *PUBLISHED) if _letters(each) == _letters(name)), None)


def dataset_name(name: str) -> str:
    if (found := find_dataset(name)) is None:
        raise InputError(f"unknown dataset {name!r}{suggest(name, [*PUBLISHED, BUNDLED])}")
    return found


def dataset_folder(name: str) -> Path:
    return _BUNDLED_FOLDER if name == BUNDLED else cache_folder() / "datasets" / name


def is_fetched(name: str) -> bool:
    files = _CIFAR_FILES if name == _CIFAR else PUBLISHED[name].checksums if name in PUBLISHED else ()
    return all((dataset_folder(name) / file).is_file() for file in files)


def open_dataset(name: str, phase: str) -> tuple[Contents, list[str]]:
    """The split for this phase, and the names of the classes. Validation uses the test split."""
    if not is_fetched(name := dataset_name(name)):
        raise InputError(f"dataset {name!r} has not been fetched yet; run: netconf data get {name}")
    classes = PUBLISHED[name].classes if name in PUBLISHED else None
    names = classes or (_BUNDLED_FOLDER / "classes.txt").read_text(encoding="utf-8").splitlines()
    return _contents(name, training=phase == "train"), list(names)


def unpack(name: str) -> None:
    """CIFAR-10 comes as an archive. Only its known files are taken, whatever their folders."""
    if name == _CIFAR:
        folder = dataset_folder(name)
        with tarfile.open(folder / next(iter(PUBLISHED[name].checksums))) as archive:
            for member in archive:
                if (file := Path(member.name).name) in _CIFAR_FILES and (content := archive.extractfile(member)):
                    with whole_file(folder / file) as target:
                        shutil.copyfileobj(content, target)


def _letters(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _contents(name: str, training: bool) -> Contents:
    folder = dataset_folder(name)
    if name == _CIFAR:
        return open_cifar(folder, training, has_label=True)[0]
    if name == BUNDLED:
        files = [f"{'train' if training else 'test'}-{part}.gz" for part in ("images", "labels")]
    else:
        files = [f"{'train' if training else 't10k'}-{part}-ubyte.gz" for part in ("images-idx3", "labels-idx1")]
    return Contents(open_idx(folder / files[0]), open_idx(folder / files[1]))
