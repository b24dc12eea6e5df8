import numpy as np
import pytest

from netconf.api.evaluation import evaluate_job
from netconf.report.classes import classes_text
from netconf.train import confusion
from tests.jobs import write_net


def evaluated(scores, labels, store="", scorer=""):
    """A net whose records are its scores."""
    np.savez("scores.npz", data=np.array(scores, np.float32), label=labels)
    data = f'layer {{ name: "data" type: kRecordInput store_conf {{ path: "scores.npz" batchsize: 3 {store} }} }}'
    loss = f'layer {{ name: "loss" type: kSoftmaxLoss srclayers: ["data", "data"] softmaxloss_conf {{ {scorer} }} }}'
    return evaluate_job(write_net(data + loss), device="reference")


def text_of(result):
    return [" ".join(line.split()) for line in classes_text(result["classes"], result["confusion"]).splitlines()]


def test_each_class_has_its_precision_and_recall():
    result = evaluated(np.eye(4)[[0, 0, 1, 1, 1]], [0, 1, 1, 1, 2], 'class_names: ["cat", "dog", "\\033[2J", "eel"]')
    assert result["confusion"] == [[1, 0, 0, 0], [1, 2, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]]
    assert result["classes"][0] == {"name": "cat", "count": 1, "precision": 0.5, "recall": 1, "f1": 2 / 3}
    assert result["classes"][3] == {"name": "eel", "count": 0, "precision": None, "recall": None, "f1": None}
    lines = text_of(result)
    assert lines[2:5] == ["1 dog 3 0.667 0.667 0.667", "2 '\\x1b[2J' 1 - 0.000 0.000", "mean of all 0.583 0.556 0.444"]
    assert lines[-2] == "1 dog 1 2 ."


def test_ties_count_as_they_do_for_the_accuracy():
    random = np.random.default_rng(0)
    result = evaluated(random.integers(2, size=(20, 3)), random.integers(3, size=20))
    assert np.trace(result["confusion"]) / 20 == pytest.approx(result["test"]["accuracy"])


def test_a_segmentation_counts_the_pixels_that_are_not_ignored():
    random = np.random.default_rng(0)
    scores, labels = random.normal(size=(4, 3, 5, 6)), random.choice([0, 1, 2, 255], (4, 5, 6))
    result = evaluated(scores, labels, scorer="axis: 1 ignore_label: 255")
    expected = [[np.sum((labels == i) & (scores.argmax(axis=1) == j)) for j in range(3)] for i in range(3)]
    assert result["confusion"] == expected


def test_a_thousand_classes_fit_a_screen():
    result = evaluated(np.eye(1000)[[*range(150), 3, 3]], [*range(150), 700, 700])
    lines = text_of(result)
    assert np.shape(result["confusion"]) == (1000, 1000) and len(lines) < 50
    assert (lines[2], lines[-1]) == ("700 700 2 - 0.000 0.000", "700 3 2")


def test_too_many_classes_have_no_matrix(monkeypatch):
    monkeypatch.setattr(confusion, "MOST_CLASSES_IN_MATRIX", 2)
    result = evaluated(np.eye(3), [0, 1, 1])
    assert result["confusion"] is None and text_of(result)[2] == "1 1 2 1.000 0.500 0.667"
