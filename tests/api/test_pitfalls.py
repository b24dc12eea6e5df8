import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.jobs import open_trainer, write_data, write_job, write_net
from tests.support.image_files import write_classes

TRAIN, TEST = "data@train.store_conf.", "data@test.store_conf."
UNSHUFFLED = TRAIN + "shuffle=false"


@pytest.fixture
def warnings(empty_working_folder, capsys):
    write_job('layer { name: "bn" type: kBatchNorm }', "train_steps: 1 tensorboard { detail: NONE }")
    data, label = write_data("train.npz", 24)
    np.savez("sorted.npz", data=data, label=np.sort(label))
    np.savez("grouped.npz", data=data, label=np.sort(label)[::-1])
    np.savez("joined.npz", data=np.tile(data, (5, 1, 1, 1)), label=np.arange(120) // 20 % 3)
    np.savez("mixed.npz", data=np.roll(data, 1, axis=0), label=np.roll(label, 1))
    np.savez("part.npz", data=data[5:15], label=label[5:15])

    def of(*overrides):
        open_trainer(*overrides).run()
        return [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning: ")]

    return of


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([TEST + "path=train.npz"], "'train.npz' overlaps the training data"),
        ([TEST + "path=train.npz", TRAIN + "holdout=0.9"], "overlaps"),
        ([TEST + "path=part.npz"], "'part.npz' overlaps"),
        ([TEST + "path=mixed.npz", TEST + "holdout=0.25", TRAIN + "holdout=0.25"], "remove the copies"),
        ([TRAIN + "path=joined.npz", UNSHUFFLED], "are sorted"),
        (["bn.batchnorm_conf.use_running_stats=false"], "layer 'bn': the test net normalises by each batch"),
        (["test_steps=2"], "are 8 records, but array 'data' of 'test.npz' has 10, so each result is of only"),
        (["test_steps=3"], "some count more often"),
        (["test_steps=1", TEST + "batchsize=5"], "2 batches would cover it"),
        ([TRAIN + "path=sorted.npz", UNSHUFFLED], "'sorted.npz' are sorted and shuffling is off"),
        ([TRAIN + "path=grouped.npz", UNSHUFFLED, TRAIN + "random_skip=9"], "are sorted"),
    ],
)
def test_a_plausible_mistake_gets_one_warning(warnings, overrides, message):
    (warning,) = warnings(*overrides)
    assert message in warning


@pytest.mark.parametrize(
    "overrides",
    [
        [UNSHUFFLED],
        [TRAIN + "path=sorted.npz"],
        [TEST + "path=train.npz", TEST + "holdout=0.25", TRAIN + "holdout=0.25"],
        [TEST + "path=train.npz", "test_steps=0"],
        [TEST + "batchsize=5", "test_steps=2"],
    ],
)
def test_a_sound_job_gets_none(warnings, overrides):
    assert warnings(*overrides) == []


@pytest.mark.parametrize(("values", "overlaps"), [(1000, True), (3, False)])
def test_small_records_overlap_unless_chance_explains_it(warnings, values, overlaps):
    cells = np.random.default_rng(0).integers(values, size=(100, 2))
    rows = [f"{a}.5,{b}.5,{'pqr'[i % 3]}\n" for i, (a, b) in enumerate(cells)]
    Path("all.csv").write_text("".join(["a,b,label\n", *rows]))
    Path("last.csv").write_text("".join(["a,b,label\n", *rows[80:]]))
    assert len(warnings(TRAIN + "path=all.csv", TEST + "path=last.csv")) == overlaps


@pytest.mark.parametrize("labels", [np.arange(30) // 10, np.eye(3)[np.arange(30) // 10]], ids=["numbers", "one-hot"])
def test_sorted_labels_are_found_in_a_layer_of_their_own(warnings, labels):
    np.save("x.npy", np.ones((30, 2)))
    np.save("y.npy", labels)
    store = "batchsize: 5 shuffle: false has_label: false"
    layers = [f'layer {{ name: "{n}" type: kRecordInput store_conf {{ path: "{n}.npy" {store} }} }}' for n in "yx"]
    write_net(
        f"""{"".join(layers)}
        layer {{ name: "fc" type: kInnerProduct innerproduct_conf {{ num_output: {labels[0].size} }} }}
        layer {{ name: "loss" type: kMSELoss srclayers: ["fc", "y"] }}""",
        "train_steps: 1 updater { learning_rate { base_lr: 0.01 } } tensorboard { detail: NONE }",
    )
    (warning,) = warnings()
    assert "'y.npy' are sorted" in warning


def test_images_overlap_by_their_content_and_not_their_names(warnings):
    write_classes("seen", each=3)
    write_classes("new", each=3, seed=1)
    folders = TRAIN + "path=seen", TEST + "path=new", TRAIN + "shape=[3,4,4]", TEST + "shape=[3,4,4]"
    assert warnings(*folders) == []
    shutil.copy("seen/cat/0.png", "new/cat/copy.png")
    assert "(1 of its 10 images)" in warnings(*folders)[0]
