import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from netconf import Net, Trainer
from netconf.api.starter.paths import portable
from netconf.config.job import load_job
from netconf.config.schema import message_class
from netconf.interop.caffe.blobs import array_blob
from tests.cli.test_commands import answer, netconf

QUICK = "--device reference --set tensorboard.detail=NONE"
CAFFE_BODY = """
layer { name: "conv" type: "Convolution" bottom: "image" top: "conv"
  convolution_param { num_output: 2 kernel_size: 3 } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "side" type: "InnerProduct" bottom: "conv" top: "side" inner_product_param { num_output: 5 } }
layer { name: "ip" type: "InnerProduct" bottom: "conv" top: "ip" inner_product_param { num_output: 4 } }
layer { name: "head" type: "InnerProduct" bottom: "ip" top: "head" inner_product_param { num_output: 2 } }
"""
DEPLOY = f"""input: "image" input_shape {{ dim: [1, 3, 8, 8] }} {CAFFE_BODY}
layer {{ name: "prob" type: "Softmax" bottom: "head" top: "prob" }}"""
TRAIN_VAL = f"""layer {{ name: "data" type: "Data" top: "image" top: "label"
  data_param {{ source: "gone" batch_size: 9 }}
  transform_param {{ crop_size: 8 mirror: true mean_value: [1, 2, 3] scale: 0.5 }} }} {CAFFE_BODY}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "head" bottom: "label" top: "loss" }}
layer {{ name: "aux" type: "SoftmaxWithLoss" bottom: "side" bottom: "label" top: "aux" loss_weight: 0.3 }}"""


def write_images(folder, count=6, side=8):
    random = np.random.default_rng(0)
    for name, colour in [("green", [0, 200, 0]), ("red", [200, 0, 0])]:
        Path(folder, name).mkdir(parents=True)
        for i in range(count):
            pixels = random.integers(0, 50, (side + i % 2, side, 3)) + colour
            Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{name}/{i}.{'png' if i % 3 else 'JPG'}")


def write_table(path, label, rows=60):
    points = np.random.default_rng(0).uniform(-1, 1, (rows, 2))
    lines = [f"{i};{a:.2f};{b:.2f};{label(a, b)}".replace(".", ",") for i, (a, b) in enumerate(points)]
    Path(path).write_text("\n".join(["Measurements", "id;a;b;result", *lines]), "utf-8-sig", newline="\r\n")
    return points


def stores(path="model.prototxt"):
    layers = load_job(path).conf.neuralnet.layer
    return {spec.include[0]: spec.store_conf for spec in layers if spec.type == "kRecordInput"}


def predictions(inputs):
    netconf(f"predict model.prototxt {inputs} --device reference --output out.csv")
    return list(csv.reader(Path("out.csv").read_text().splitlines()))[1:]


def test_three_commands_classify_a_table_from_any_folder(monkeypatch):
    points = write_table("t.csv", lambda a, b: "up" if a > 0 else "down")
    assert answer("init --data t.csv") == {
        "job": "model.prototxt",
        "task": "classification",
        "outputs": 2,
        "records": 60,
    }
    netconf(f"train model.prototxt {QUICK} --set epochs=15")
    with monkeypatch.context() as elsewhere:
        Path("away").mkdir()
        elsewhere.chdir("away")
        assert answer("test ../model.prototxt --device reference")["test"]["accuracy"] > 0.8
    right = [(row[1] == "up") == (a > 0) for row, (a, _) in zip(predictions("t.csv"), points, strict=True)]
    assert np.mean(right) > 0.9


def test_a_regression_predicts_in_the_tables_units():
    points = write_table("t.csv", lambda a, b: 5000 + 300 * a)
    assert answer("init --data t.csv")["task"] == "regression"
    netconf(f"train model.prototxt {QUICK} --set epochs=25")
    values = np.array([float(row[1]) for row in predictions("t.csv")])
    assert np.abs(values - (5000 + 300 * points[:, 0])).mean() < 40
    assert "For 'result' in its own units, multiply" in netconf("export model.prototxt -o m.caffemodel").stderr


def test_a_tables_inputs_are_shown():
    Path("t.csv").write_text("day,town,y\n" + "".join(f"{45000 + i * i},{'ab'[i % 2]},{i / 7}\n" for i in range(20)))
    for text in (netconf("init --data t.csv").stderr, Path("model.prototxt").read_text()):
        assert "numbers (1): 'day'." in text and "categories (1): 'town'." in text and "ignore_column" in text


def test_an_earlier_best_is_pointed_out():
    write_table("t.csv", lambda a, b: a > 0)
    netconf("init --data t.csv")
    best = answer(f"train model.prototxt {QUICK} --set early_stopping.min_delta=9 --epochs 2")["best"]
    advice = f"name {best['checkpoint']} in place of the job"
    assert advice in netconf("predict model.prototxt t.csv --device reference").stderr
    assert answer(f"test {best['checkpoint']} --device reference")["test"]["loss"] == pytest.approx(best["value"])
    netconf(f"train model.prototxt {QUICK} --steps 1")
    assert "in place of" not in netconf("test model.prototxt --device reference").stderr


def test_a_moved_project_resumes_exactly_and_fine_tunes(monkeypatch):
    write_images("old/pets", side=16)
    monkeypatch.chdir("old")
    netconf("init --data pets")
    options = f"{QUICK} --set updater.learning_rate.cosine_conf.steps=3 --set test_steps=1"
    whole = answer(f"train model.prototxt {options} --steps 3 --workspace whole")
    netconf(f"train model.prototxt {options} --steps 1")
    netconf("init --data pets --from model.prototxt -o tuned")
    monkeypatch.chdir("..")
    Path("old").rename("new")
    assert stores("new/model.prototxt")["kTrain"].pad
    assert Trainer.from_file("new/tuned", "reference").step()["loss"] > 0
    assert answer("train new/model.prototxt --device reference --resume --steps 3")["test"] == whole["test"]


@pytest.mark.parametrize(
    ("data", "job", "written"),
    [
        ("a/pets", "a/job", "pets"),
        ("a/pets", "a/b/job", "../pets"),
        ("a/link", "a/job", "link"),
        ("a/pets", "a/b/c/job", None),
        ("a/pets", "a/pets/job", None),
        ("a/taken", "a/job", None),
        ("a/~", "a/job", None),
    ],
)
def test_near_data_is_named_relative_to_the_job(data, job, written):
    for folder in ("a/pets", "a/b/c", "a/taken", "a/~", "taken"):
        Path(folder).mkdir(parents=True)
    Path("a/link").symlink_to(Path.cwd() / "taken")
    path = str(Path(data).absolute())
    assert portable(path, Path(job)) == (written or path)


def test_settings_for_a_table_reach_the_job():
    write_table("t.csv", lambda a, b: a)
    netconf("""init --data t.csv --label b --table 'ignore_column: "result" decimal: COMMA'""")
    store = stores()["kTest"]
    assert (store.label_column, store.table.ignore_column, store.table.labels) == (["b"], ["result"], "VALUES")


def test_three_commands_classify_a_folder():
    write_images("pets")
    Path("pets/red/broken.png").write_text("no")
    assert "broken.png" in netconf("init --data pets").stderr
    netconf(f"train model.prototxt {QUICK} --set epochs=8")
    rows = predictions("pets/green pets/red/1.png")
    assert [row[1] for row in rows] == ["green"] * 6 + ["red"]


def test_splits_are_found_and_photos_are_augmented():
    for split in ("Train", "valid"):
        write_images(f"pets/{split}", 3, side=100)
    Path("pets/test").mkdir()
    Image.new("RGB", (9, 9)).save("pets/test/unknown.png")
    assert "has no labels" in netconf("init --data pets").stderr
    found = stores()
    assert {phase: Path(store.path).name for phase, store in found.items()} == {"kTrain": "Train", "kVal": "valid"}
    assert found["kTrain"].flip and found["kTrain"].random_resized_crop and not found["kTrain"].holdout


def test_pictures_of_trains_are_a_class():
    write_images("pets")
    Path("pets/red").rename("pets/train")
    assert answer("init --data pets")["outputs"] == 2


def test_a_lists_images_are_found_from_elsewhere(monkeypatch):
    write_images("pets")
    Path("lists").mkdir()
    Path("lists/all.txt").write_text("".join(f"{path} {path.parent.name}\n" for path in Path("pets").glob("*/*")))
    netconf("init --data lists/all.txt")
    assert stores()["kTrain"].path_prefix == "../"
    netconf(f"train model.prototxt {QUICK} --steps 1")
    Path("new.txt").write_text("pets/red/1.png\n")
    assert [row[0] for row in predictions("new.txt")] == ["pets/red/1.png"]
    monkeypatch.chdir("pets/red")
    assert answer("predict ../../model.prototxt ../../lists/all.txt --device reference")["count"] == 12


@pytest.mark.parametrize(
    ("shape", "labels", "task"),
    [
        ((5,), np.arange(12) % 3, "classification"),
        ((2, 40), np.arange(12) * 17, "regression"),
        ((1, 9, 9), np.eye(3)[np.arange(12) % 3], "multi-label classification"),
        ((3,), np.arange(24).reshape(12, 2) / 7, "regression"),
    ],
)
def test_arrays_get_a_net_that_steps(shape, labels, task):
    np.savez("d.npz", data=np.random.default_rng(0).random((12, *shape)), label=labels)
    assert answer("init --data d.npz")["task"] == task
    assert Trainer.from_file("model.prototxt", "reference").step()["loss"] > 0


@pytest.mark.parametrize(
    ("names", "arrays"),
    [
        ("X y", {"kTrain": ("X", "y"), "kTest": ("X", "y")}),
        ("y_test x_test y_train x_train", {"kTrain": ("x_train", "y_train"), "kTest": ("x_test", "y_test")}),
        ("train_images train_labels test_images", dict.fromkeys(["kTrain", "kTest"], ("train_images", "train_labels"))),
    ],
)
def test_arrays_are_known_by_their_usual_names(names, arrays):
    np.savez(
        "d.npz", **{name: np.arange(8) % 2 if "y" in name or "lab" in name else np.eye(8) for name in names.split()}
    )
    assert answer("init --data d.npz")["outputs"] == 2
    assert {phase: (store.array, store.label_array) for phase, store in stores().items()} == arrays


def test_data_that_would_be_misread_is_refused():
    for names, message in [("a b", "x and y"), ("x y labels", "'y', 'labels', found both")]:
        np.savez("d.npz", **dict.fromkeys(names.split(), np.eye(8)))
        assert message in netconf("init --data d.npz", 2).stderr
    write_images("set")
    Path("set/red").rename("set/images")
    Path("set/green").rename("set/Masks")
    assert "found label images" in netconf("init --data set", 2).stderr


@pytest.mark.parametrize("text", [DEPLOY, TRAIN_VAL], ids=["deploy", "train_val"])
def test_a_caffe_net_keeps_its_weights_and_preprocessing(text):
    write_images("pets")
    Path("net").write_text(text)
    saved, random = message_class("caffe.NetParameter")(name="net"), np.random.default_rng(0)
    saved.layer.add(name="data", transform_param={"mean_value": [1, 2, 3], "scale": 0.5})
    shapes = {"conv": (2, 3, 3, 3), "side": (5, 72), "ip": (4, 72), "head": (2, 4)}
    weights = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    for name, values in weights.items():
        saved.layer.add(name=name, blobs=[array_blob(values), array_blob(np.zeros(len(values)))])
    Path("w").write_bytes(saved.SerializeToString())

    assert "pass them with --weights" in netconf("init --data pets --from net", 2).stderr
    assert "does not fit" in netconf("init --data pets --from net --weights w --size 12", 2).stderr
    netconf("init --data pets --from net --weights w")
    store = stores()["kTest"]
    assert (store.mean_value, store.scale, store.channel_order, store.shape) == ([1, 2, 3], 0.5, "BGR", [3, 8, 8])
    net = Net.from_file("model.prototxt", "train", device="reference")
    assert list(net.layers) == ["image", "conv", "relu", "ip", "head2", "loss"]
    np.testing.assert_array_equal(net.layers["ip"].params[0].value, weights["ip"])


def test_a_checkpoint_is_fine_tuned_on_the_same_columns():
    write_table("old.csv", lambda a, b: a > 0)
    write_table("new.csv", lambda a, b: 7 * b)
    netconf("init --data old.csv -o old")
    checkpoint = answer(f"train old {QUICK} --steps 2")["checkpoint"]
    netconf(f"init --data new.csv --from {checkpoint}")
    old, new = (Net.from_file(path, device="reference") for path in (checkpoint, "model.prototxt"))
    np.testing.assert_array_equal(new.layers["hidden1"].params[0].value, old.layers["hidden1"].params[0].value)
    assert new.shapes["head"][1] == 1
    Path("new.csv").write_bytes(Path("new.csv").read_bytes().replace(b";a;b;", b";b;a;"))
    assert "the net has column 'a' where" in netconf(f"init --data new.csv --from {checkpoint} --force", 2).stderr


def test_a_net_of_one_layer_has_nothing_to_fine_tune():
    write_table("t.csv", lambda a, b: a > 0)
    Path("job").write_text("""train_steps: 1 updater { learning_rate { base_lr: 0.1 } } neuralnet {
      layer { name: "data" type: kRecordInput store_conf { path: "t.csv" label_column: "result" batchsize: 4 } }
      layer { name: "fc" type: kInnerProduct innerproduct_conf { num_output: 2 } }
      layer { name: "loss" type: kSoftmaxLoss srclayers: ["fc", "data"] } }""")
    netconf(f"train job {QUICK}")
    assert "only 'fc' has weights" in netconf("init --data t.csv --from job", 2).stderr


def test_check_and_test_warn_of_a_partial_test():
    write_table("t.csv", lambda a, b: a > 0)
    netconf("init --data t.csv")
    netconf(f"train model.prototxt {QUICK} --steps 1")
    for command in ("check", "test --device reference"):
        options = "--set test_steps=1 --set data@test.store_conf.batchsize=5"
        assert "only a part" in netconf(f"{command} model.prototxt {options}").stderr


def test_names_cannot_command_the_terminal():
    write_table("t\x1b[2J.csv", lambda a, b: a)
    for line in ("init --data t\x1b[2J.csv -o j\x1b]0", "data mean t\x1b[2J.csv -o m\x1b]0.npy"):
        assert "\x1b" not in netconf(line).output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data t.cvs", "did you mean 't.csv'"),
        ("--data t.csv --label reslt", "did you mean 'result'"),
        ("--data t.csv --size 9", "--size is for images"),
        ("--data t.csv --task regression", "expected a number, found 'same'"),
        ("--data t.csv", "at least two classes"),
        ("--data t.csv --from resnet19", "did you mean 'resnet18'"),
        ("--data t.csv --table decimals:COMMA", "did you mean 'decimal'"),
        ("--from resnet18", "need --data"),
        ("--data t.csv --weights w", "--weights needs the net"),
    ],
)
def test_a_wrong_request_writes_nothing(options, message):
    write_table("t.csv", lambda a, b: "same" if "size" not in options else a)
    assert message in netconf(f"init {options}", 2).stderr
    assert not Path("model.prototxt").exists()
