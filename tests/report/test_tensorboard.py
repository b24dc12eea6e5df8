import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data

from netconf.layers.param import Param
from netconf.report import pictures, summaries
from netconf.report.budget import Budget
from tests.jobs import CONVOLUTION, SETTINGS, STATEFUL, bits, open_net, open_trainer, problems_of, write_job

RUN = Path("runs/job/001")


@pytest.fixture(autouse=True)
def job(empty_working_folder):
    write_job(CONVOLUTION, f"{SETTINGS} test_freq: 2")


def granting(monkeypatch, answer):
    monkeypatch.setattr(Budget, "grants", lambda self: answer)


def events(phase=""):
    return EventAccumulator(str(RUN / phase), size_guidance={"histograms": 0, "images": 0, "tensors": 0}).Reload()


def html(tensor):
    return markdown_to_safe_html(tensor.string_val[0])


def test_every_tab_has_its_events_with_no_configuration():
    open_trainer("conv.convolution_conf.num_filters=3").run()
    train, test = events("train"), events("test")
    assert set(train.Tags()["scalars"]) == {"loss", "accuracy", "learning_rate", "samples_per_second"}
    params = ["conv.weight", "conv.bias", "fc.weight", "fc.bias"]
    assert set(train.Tags()["histograms"]) == {"input/data"} | {
        f"{k}/{p}" for k in ("weights", "gradients") for p in params
    }
    assert set(train.Tags()["images"]) == {"batch/data", "filters/conv"}
    assert set(test.Tags()["images"]) == {"confusion_matrix", "worst_mistakes/images"}
    assert set(test.Tags()["tensors"]) == {"classes", "worst_mistakes/records"}
    assert "num_filters: 3" in html(train.Tensors("job")[0].tensor_proto)
    assert {node.name: list(node.input) for node in train.Graph().node} == {
        "data": [],
        "conv": ["data"],
        "fc": ["conv"],
        "loss": ["fc", "data"],
    }
    content = events().SummaryMetadata(SESSION_START_INFO_TAG).plugin_data.content
    values = {k: v.number_value for k, v in parse_session_start_info_plugin_data(content).hparams.items()}
    assert (values["momentum"], values["batch_size"], values["conv.convolution_conf.num_filters"]) == (0.9, 8, 3)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_no_summary_changes_what_is_learnt(monkeypatch, device):
    granting(monkeypatch, True)
    write_job(STATEFUL, f"{SETTINGS} test_freq: 2 test_steps: 1")
    settings = ["tensorboard.detail=NONE", "tensorboard.detail=CURVES", "tensorboard.projector=conv"]
    plain, *others = (open_trainer(each, "data@train.store_conf.mirror=true", device=device).run() for each in settings)
    for other in others:
        assert (bits(other["checkpoint"]), other["test"]) == (bits(plain["checkpoint"]), plain["test"])
    assert not list(RUN.rglob("events.*"))


@pytest.mark.parametrize(
    ("granted", "steps", "tests"), [(False, [0, 5], [6]), (True, [0, 1, 2, 3, 4, 5], [0, 2, 4, 6])]
)
def test_gradients_are_read_only_at_the_steps_that_show_them(monkeypatch, granted, steps, tests):
    granting(monkeypatch, granted)
    read, gradient = [], Param.gradient.fget
    monkeypatch.setattr(Param, "gradient", property(lambda param: read.append(param.name) or gradient(param)))
    open_trainer("conv.frozen=true").run()
    assert read == ["fc.weight", "fc.bias"] * len(steps)
    assert [each.step for each in events("train").Histograms("gradients/fc.bias")] == steps
    assert [each.step for each in events("test").Images("confusion_matrix")] == tests


def test_histograms_hold_the_values_of_their_step():
    open_trainer().run()
    stepped, train = open_trainer(), events("train")
    for _ in range(6):
        stepped.step()
    param = stepped.net.params["fc.weight"]
    for tag, values in (("weights/fc.weight", param.value), ("gradients/fc.weight", param.gradient)):
        last = train.Histograms(tag)[-1].histogram_value
        assert (last.min, last.max, sum(last.bucket)) == (values.min(), values.max(), values.size)


def test_the_batch_shown_is_the_one_that_the_net_gets():
    overrides = ["data@train.store_conf.mean_value=5", "data@train.store_conf.mirror=true"]
    open_trainer(*overrides).run()
    batch = open_net(phase="train", overrides=overrides).forward(outputs=["data"])["data"]
    assert events("train").Histograms("input/data")[0].histogram_value.max == batch.max()
    shown = np.asarray(Image.open(io.BytesIO(events("train").Images("batch/data")[0].encoded_image_string)))
    expected = (batch[0, 0] - batch.min()) / np.ptp(batch) * 255
    assert shown[4:84:20, 4:84:20, 0] == pytest.approx(expected, abs=0.51)


def test_a_run_that_stops_early_shows_its_last_test(monkeypatch):
    granting(monkeypatch, False)
    summary = open_trainer("early_stopping.patience=1", "early_stopping.min_delta=9", "tensorboard.projector=fc").run()
    assert [each.step for each in events("test").Images("confusion_matrix")] == [summary["step"]] == [2]
    assert events("train").Histograms("weights/fc.bias")[-1].step == 2
    assert (RUN / "test/vectors.tsv").exists()


@pytest.mark.parametrize("overrides", [[], ["test_steps=2"]])
def test_the_worst_mistakes_are_the_surest_wrong_choices(overrides):
    checkpoint = open_trainer("train_steps=2", *overrides).run()["checkpoint"]
    records = np.load("test.npz")
    scores = open_net(checkpoint).forward({"data": records["data"]}, ["fc"])["fc"]
    sureness = np.exp(scores).max(axis=1) / np.exp(scores).sum(axis=1)
    tested = np.arange(8, 16) % 10 if overrides else range(10)
    wrong = sorted((i for i in tested if scores[i].argmax() != records["label"][i]), key=lambda i: -sureness[i])
    cells = html(events("test").Tensors("worst_mistakes/records")[-1].tensor_proto).split("<td>")[1::4]
    assert wrong and [cell.partition("<")[0] for cell in cells] == [f"record {i}" for i in wrong]


def test_the_projector_gets_each_test_records_outputs():
    checkpoint = open_trainer("tensorboard.projector=conv").run()["checkpoint"]
    expected = open_net(checkpoint).forward({"data": np.load("test.npz")["data"]}, ["conv"])["conv"]
    assert np.loadtxt(RUN / "test/vectors.tsv") == pytest.approx(expected.reshape(10, -1), rel=1e-4)
    assert (RUN / "test/records.tsv").read_text().splitlines()[:3] == ["class\trecord", "0\trecord 0", "1\trecord 1"]
    assert 'tensor_name: "conv"' in (RUN / "test/projector_config.pbtxt").read_text()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["tensorboard.projector=cnv"], "did you mean 'conv'?"),
        (["tensorboard.projector=loss"], "but 'loss' has shape ()"),
        (["tensorboard.projector=conv", "test_steps=0"], "needs records to project"),
        (["tensorboard.projector=conv", "tensorboard.detail=NONE"], "found NONE"),
    ],
)
def test_what_cannot_be_projected_is_refused_before_training(overrides, message):
    assert message in problems_of(open_trainer(*overrides).run)[0]
    assert not RUN.exists()


def test_users_text_stays_text():
    text = "<img src=x> [a](http://b) | *c*\n# d"
    for value in (summaries.plain_text("t", text), summaries.text_table("t", ["h"], [[text]])):
        page = html(value.tensor)
        assert "img src" in page and not any(f"<{tag}" in page for tag in ("img", "a ", "em", "h1"))
    assert page.count("<td>") == 1


def test_names_in_a_job_stay_text_in_every_tab():
    name, written = "<img src=x>|*a*\x1b\t\n# b", r'"<img src=x>|*a*\033\t\n# b"'
    job = Path("job.conf").read_text().replace('"conv"', written)
    job = job.replace("batchsize", f'class_names: [{written}, "[c](http://d)", "```"] batchsize')
    Path("job.conf").write_text(f"name: {written} tensorboard {{ projector: {written} }} {job}")
    open_trainer("train_steps=1", workspace=RUN.parent).run()
    train, test = events("train"), events("test")
    assert "weights/" + name.replace("\x1b", r"\x1b") + ".bias" in train.Tags()["histograms"]
    assert "_img_src_x___a______b" in [node.name for node in train.Graph().node]
    for tab, tag in ((train, "job"), (test, "classes"), (test, "worst_mistakes/records")):
        page = html(tab.Tensors(tag)[-1].tensor_proto)
        assert set(re.findall(r"<(\w+)", page)) <= {"pre", "code", "table", "thead", "tbody", "tr", "th", "td"}
        assert "img src" in page and "\x1b" not in page
    assert [line.count("\t") for line in (RUN / "test/records.tsv").read_text().splitlines()] == [1] * 11


@pytest.mark.parametrize("values", [[0, 0], [np.nan, np.inf], [np.nan, 1, 3e38, -3e38], np.tile([0, 1, 2], 20_000)])
def test_awkward_values_make_a_histogram_and_a_picture(values):
    array = np.array(values, np.float32)
    histogram = summaries.histogram("t", array).histo
    assert np.isfinite([*histogram.bucket_limit, *histogram.bucket, histogram.sum]).all()
    assert histogram.max == max(array[np.isfinite(array)], default=0)
    assert pictures.sheet(pictures.to_bytes(array.reshape(1, 1, 2, -1), False), 38).width <= 46


@pytest.mark.parametrize("count", [1, 30, 31, 1000])
def test_a_confusion_matrix_of_any_size_fits_a_screen(count):
    picture = pictures.confusion_picture(np.eye(count, dtype=int), ["名 " * 99] * count)
    assert all(200 < side < 1200 for side in picture.size)


def test_a_budget_holds_its_share_whatever_a_summary_costs():
    for cost in (0.001, 0.5, 20):
        now, spent = [0.0], 0
        budget = Budget(0.01, lambda now=now: now[0])
        for _ in range(10_000):
            now[0] += 1
            if budget.grants():
                with budget.spending():
                    now[0], spent = now[0] + cost, spent + cost
        assert min(10_000 * cost, 75) * 0.99 <= spent <= 0.01 * now[0]
