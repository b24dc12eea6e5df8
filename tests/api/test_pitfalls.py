import shutil

import numpy as np
import pytest

from tests.jobs import open_trainer, write_data, write_job
from tests.support.image_files import write_classes

TRAIN, TEST = "data@train.store_conf.", "data@test.store_conf."
UNSHUFFLED = TRAIN + "shuffle=false"


@pytest.fixture
def warnings(empty_working_folder, capsys):
    write_job('layer { name: "bn" type: kBatchNorm }', "train_steps: 1 tensorboard { detail: NONE }")
    data, label = write_data("train.npz", 24)
    np.savez("sorted.npz", data=data, label=np.sort(label))
    np.savez("grouped.npz", data=data, label=np.sort(label)[::-1])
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


def test_images_overlap_by_their_content_and_not_their_names(warnings):
    write_classes("seen", each=3)
    write_classes("new", each=3, seed=1)
    folders = TRAIN + "path=seen", TEST + "path=new", TRAIN + "shape=[3,4,4]", TEST + "shape=[3,4,4]"
    assert warnings(*folders) == []
    shutil.copy("seen/cat/0.png", "new/cat/copy.png")
    assert "(1 of its 10 images)" in warnings(*folders)[0]
