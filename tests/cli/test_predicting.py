"""`netconf predict`, and `Net.predict`."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import netconf
from netconf.api.predicting.preprocessing import describe_preprocessing
from netconf.cli.main import main
from tests.jobs import CLASSIFIER, STATEFUL, open_net, open_trainer, write_net
from tests.support.image_files import noise, save, write_classes
from tests.support.record_files import datum, serialised, write_lmdb

SETTINGS = "train_steps: 12 updater { type: kAdam learning_rate { base_lr: 0.02 } }"
PHOTOS = "shape: [3, 6, 6] mean_value: [120, 121, 122] std_value: 60"


def run(*arguments, status=0):
    result = CliRunner().invoke(main, [*map(str, arguments), "--device", "reference"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)


def train(train_store, test_store=None, layers=CLASSIFIER):
    """Returns the checkpoint."""
    stores = {"kTrain": train_store, "kTest": test_store}
    data = "".join(
        f'layer {{ name: "data" type: kRecordInput include: {phase} store_conf {{ batchsize: 7 {store} }} }}'
        for phase, store in stores.items()
        if store
    )
    return open_trainer(path=write_net(data + layers, SETTINGS)).run()["checkpoint"]


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def checkpoint():
    write_classes("train", ["=cat", "dog", "emu"], each=3)
    return train(f'path: "train" {PHOTOS} flip: true', layers=STATEFUL + CLASSIFIER)


@pytest.mark.parametrize(
    "fields",
    [
        PHOTOS,
        "resize_shorter: 8 crop_size: 6 interpolation: BICUBIC std_value: 255 channel_order: BGR",
        'resize: [8, 8] crop_size: 5 mean_file: "mean.npy" scale: 0.02 pad: 1 cutout: 2',
        "crop_size: 7 random_resized_crop: true channels: 1 std_value: 255",
        "crop_size: 7 std_value: 255",
    ],
)
def test_a_checkpoint_alone_predicts_a_folder_as_testing_does(fields):
    write_classes("train")
    write_classes("test", ["dog", "emu"], each=8, seed=1)
    np.save("mean.npy", noise(3, 8, 8))
    checkpoint = train(f'path: "train" {fields}', f'path: "test" {fields}', STATEFUL + CLASSIFIER)
    tested = as_json("test", "job.conf")["test"]
    shutil.rmtree("train")
    Path("mean.npy").unlink()
    assert as_json("test", checkpoint)["test"] == tested
    Path("test").rename("new")
    for job in (checkpoint, "job.conf"):
        predictions = as_json("predict", job, "new", "--top", 3)["predictions"]
        truths = [Path(each["file"]).parent.name for each in predictions]
        assert sum(each["class"] == truth for each, truth in zip(predictions, truths)) == tested["accuracy"] * 16
        chances = [
            c["probability"] for each, truth in zip(predictions, truths) for c in each["top"] if c["class"] == truth
        ]
        assert -np.log(chances).mean() == pytest.approx(tested["loss"], rel=1e-5)


def write_table(path, count, seed, label):
    random = np.random.default_rng(seed)
    sizes, colours = random.normal(50, 10, count).round(2), random.choice(["red", "blue"], count)
    rows = [f"{size};{colour};{label(size + random.normal(0, 5))}" for size, colour in zip(sizes, colours)]
    Path(path).write_text("\n".join(["size;colour;label", *rows]))
    return [row.split(";") for row in rows]


def test_a_checkpoint_alone_predicts_a_table_as_testing_does():
    def label(size):
        return ["small", "middling", "large"][int(np.digitize(size, [45, 55]))]

    write_table("train.csv", 60, 0, label)
    rows = write_table("test.csv", 32, 1, label)
    checkpoint = train('path: "train.csv"', 'path: "test.csv"')
    accuracy = as_json("test", "job.conf")["test"]["accuracy"]
    Path("train.csv").unlink()
    Path("new.csv").write_text("\n".join(["colour,size", *(f"{colour},{size}" for size, colour, _ in rows)]))
    for name in ("test.csv", "new.csv"):
        run("predict", checkpoint, name, "--output", "out.csv", "--force")
        header, *found = rows_of("out.csv")
        assert header == ["file", "class", "probability"] and found[0][0] == f"{name}:2"
        assert sum(each[1] == row[2] for each, row in zip(found, rows)) == accuracy * 32
    net = open_net(checkpoint)
    np.testing.assert_array_equal(
        net.predict([[float(size), colour] for size, colour, _ in rows]), net.predict("new.csv")
    )


def test_a_regression_is_in_the_tables_units():
    rows = write_table("train.csv", 60, 0, lambda size: round(1000 + size, 3))
    layers = CLASSIFIER.replace("3", "1").replace("kSoftmaxLoss", "kMSELoss")
    run("predict", train('path: "train.csv"', layers=layers), "train.csv", "-o", "out.csv")
    header, *found = rows_of("out.csv")
    assert header == ["file", "label"] and max(abs(float(a[1]) - float(b[2])) for a, b in zip(found, rows)) < 80


def test_outputs(checkpoint):
    probabilities = open_net(checkpoint).predict("train")
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-6)
    for name in ("out.npy", "out.json", "out.csv"):
        run("predict", checkpoint, "train", "--output", name, "--top", 9)
    np.testing.assert_array_equal(np.load("out.npy"), probabilities)
    first = json.loads(Path("out.json").read_text())["predictions"][0]
    assert np.float32([each["probability"] for each in first["top"]]).tolist() == sorted(probabilities[0], reverse=True)
    assert len(rows := rows_of("out.csv")) == 1 + 9 * 3 and {row[1] for row in rows[1:]} == {"'=cat", "dog", "emu"}
    assert run("predict", checkpoint, "train/=cat/0.png").stdout.split("\t")[:2] == [first["file"], first["class"]]
    run("predict", checkpoint, "train", "--blob", "conv", "--output", "features.npy")
    assert np.load("features.npy").shape == (9, 2, 4, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "-o", "mine.csv"], "already exists"),
        (["mine.csv", "-o", "mine.csv", "--force"], "another input"),
        (["train", "-o", "out.xlsx"], "the ending chooses"),
        (["trian"], "did you mean 'train'"),
        (["train", "--blob", "cnov"], "did you mean 'conv'"),
        (["train", "--blob", "loss"], "depends on labels"),
        (["train", "--blob", "conv", "--top", "1"], "a row of scores"),
        (["train", "--scale", "nan"], "a finite number"),
        (["train", "--scale", "2"], "for a bare input"),
        (["mine.csv"], "expected records of 3 x 6 x 6, found 2"),
        (["train", "bad.jpg", "-o", "out.csv"], "'bad.jpg' is not an image"),
    ],
)
def test_refusals_write_nothing(checkpoint, arguments, message):
    Path("mine.csv").write_text("1,2")
    Path("bad.jpg").write_text("<html>")
    before = set(Path().iterdir())
    assert message in as_json("predict", checkpoint, *arguments, status=2)["error"]
    assert set(Path().iterdir()) == before and Path("mine.csv").read_text() == "1,2"


def test_unreadable_files_can_be_reported_and_skipped(checkpoint):
    Path("train/dog/bad.png").touch()
    result = as_json("predict", checkpoint, "train", "--skip-unreadable")
    assert (result["count"], result["skipped"]) == (9, ["train/dog/bad.png"])


def test_every_form_of_an_image_gives_one_answer(checkpoint):
    net, picture = open_net(checkpoint), Image.open(path := "train/dog/0.png")
    planes = np.asarray(picture).transpose(2, 0, 1)
    np.save("one.npy", planes)
    np.savez("batch.npz", pictures=[np.asarray(picture)])
    expected = net.predict(path)
    assert expected.shape == (1, 3) and net.class_names == ["=cat", "dog", "emu"]
    forms = [Path(path), picture, np.asarray(picture), planes, planes[None], "one.npy", "batch.npz"]
    for form in forms:
        np.testing.assert_array_equal(net.predict(form), expected)
    np.testing.assert_allclose(net.predict(forms), expected.repeat(len(forms), 0), atol=1e-6)
    np.testing.assert_array_equal(open_trainer(resume=True).net.predict(path), expected)
    for bad in ([], np.zeros((0, 3, 6, 6)), np.full((3, 6, 6), np.nan), np.zeros((2, 5, 6, 6)), {}, None, [1, 2]):
        with pytest.raises(netconf.InputError):
            net.predict(bad)


def test_the_preprocessing_as_data(checkpoint):
    described = json.loads(json.dumps(describe_preprocessing(open_net(checkpoint)._graph)))
    assert described["data"] == {
        "shape": [3, 6, 6],
        "channel_order": "RGB",
        "resize": [6, 6],
        "interpolation": "BILINEAR",
        "mean": [120, 121, 122],
        "std": [60],
        "scale": 1,
        "class_names": ["=cat", "dog", "emu"],
    }


def test_segmentation_gives_label_images():
    for i in range(4):
        save(f"photos/{i}.png", pixels := noise(6, 6, seed=i))
        save(f"masks/{i}.png", pixels // 128)
    layers = """layer { name: "conv" type: kConvolution convolution_conf { num_filters: 2 kernel: 1 } }
    layer { name: "loss" type: kSoftmaxLoss srclayers: ["conv", "data"] softmaxloss_conf { axis: 1 } }"""
    store = 'path: "photos" label_path: "masks" channels: 1 mean_value: 100 std_value: 50'
    checkpoint = train(store, store, layers)
    shares = as_json("predict", checkpoint, "photos", "--output", "found")["predictions"][0]["classes"]
    found, true = (np.array([Image.open(f"{folder}/{i}.png") for i in range(4)]) for folder in ("found", "masks"))
    assert (found == true).mean() == pytest.approx(as_json("test", checkpoint)["test"]["accuracy"])
    assert shares[0]["share"] == pytest.approx((found[0] == shares[0]["class"]).mean())
    assert "not empty" in as_json("predict", checkpoint, "photos", "-o", "found", status=2)["error"]
    assert "an input lies" in as_json("predict", checkpoint, "photos", "-o", "photos", "--force", status=2)["error"]
    Path("list.txt").write_text("photos/0.png\nmasks/0.png\nphotos/1.png\n")
    assert "an input lies" in as_json("predict", checkpoint, "list.txt", "-o", "masks", "--force", status=2)["error"]
    run("predict", checkpoint, "list.txt", "masks/0.png", "-o", "listed")
    assert {path.name for path in Path("listed").iterdir()} == {"0.png", "0-2.png", "0-3.png", "1.png"}


CAFFE_DATA = """layer { name: "data" type: "Data" top: "data" top: "label"
  data_param { source: "db" backend: LMDB batch_size: 2 }
  transform_param { mean_file: "mean" crop_size: 2 scale: 0.01 } }"""
CAFFE_INPUT = 'layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [2, 3, 2, 2] } } }'


@pytest.mark.parametrize("kind", ["database", "database gone", "deploy"])
def test_caffe_nets_take_bgr_less_the_mean_and_its_centre(kind):
    mean, pixels = noise(3, 4, 4, seed=1), noise(4, 4, 3)
    save("photo.png", pixels)
    Path("mean").write_bytes(serialised("CaffeBlob", data=mean.ravel(), channels=3, height=4, width=4))
    if kind == "database":
        write_lmdb("db", [datum(mean, 0)])
    first, options = (CAFFE_INPUT, ["--mean", "mean", "--scale", 0.01]) if kind == "deploy" else (CAFFE_DATA, [])
    flat = 'layer { name: "flat" type: "Flatten" bottom: "data" top: "flat" }'
    Path("net").write_text(first + flat + 'layer { name: "prob" type: "Softmax" bottom: "flat" top: "prob" }')
    (found,) = as_json("predict", "net", "photo.png", *options)["predictions"]
    powers = np.exp(0.01 * (pixels.transpose(2, 0, 1)[::-1] * 1.0 - mean)[:, 1:3, 1:3])
    assert (found["class"], found["probability"]) == (powers.argmax(), pytest.approx(powers.max() / powers.sum()))
