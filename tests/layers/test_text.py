"""Text in, and text or files out."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import netconf
from netconf.data.readers.kvfile import open_kvfile
from tests.support.jobs import JUDGE, job, layer
from tests.support.sequence_cases import dense, gru_step, unrolled


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text):
    Path("job").write_text(text)
    return "job"


def text_net(text, conf="", phase="train"):
    Path("text").write_bytes(text)
    data = layer("text", "kCharRNN", conf=f'char_rnn_conf {{ path: "text" batchsize: 2 unroll_len: 3 {conf} }}')
    return netconf.Net.from_file(saved(unrolled(3, data, layer("next", "kRNNLabel"))), phase, device="reference")


def rows(ids, vocabulary):
    return [bytes(vocabulary[int(i)] for i in row) for row in ids.reshape(3, 2).T]


def test_each_row_reads_on_and_the_end_wraps_round():
    net, letters = text_net(b"abcdefghij"), b"abcdefghij"
    batches = [net.forward(outputs=["text", "next"]) for _ in range(3)]
    assert [rows(batch["text"], letters) for batch in batches] == [[b"abc", b"fgh"], [b"def", b"ija"], [b"abc", b"fgh"]]
    assert rows(batches[1]["next"], letters) == [b"efg", b"jab"]


def test_a_vocabulary_file_gives_the_ids_and_holdout_parts_the_text():
    Path("vocabulary").write_bytes(vocabulary := b"\ncba\xffXYZ")
    conf, text = 'vocab_path: "vocabulary" holdout: 0.5', b"ab\nc\xffaXYZZYX"
    assert rows(text_net(text, conf).forward(outputs=["text"])["text"], vocabulary) == [b"ab\n", b"c\xffa"]
    assert rows(text_net(text, conf, "test").forward(outputs=["text"])["text"], vocabulary) == [b"XYZ", b"ZYX"]


@pytest.mark.parametrize(
    ("text", "message"), [(b"ab\nab\r\n", r"line 2 of 'text' has the character b'\\r'"), (b"", "found 0 in 'text'")]
)
def test_bad_texts(text, message):
    Path("vocabulary").write_bytes(b"ab\n")
    with pytest.raises(netconf.InputError, match=message):
        text_net(text, 'vocab_path: "vocabulary"').forward()


@pytest.mark.parametrize("device", [JUDGE, "cpu"])
def test_generation_feeds_back_its_output_and_carries_the_state(device):
    Path("vocabulary").write_bytes(letters := b"abcdefg")
    text = job(
        layer(
            "last",
            "kRNNDummy",
            conf='rnn_dummy_conf { shape: 1 integer: true low: 6 high: 7 dynamic_srclayer: "best" }',
        ),
        layer("code", "kOneHot"),
        layer("gru", "kGRU", conf="gru_conf { dim_hidden: 9 }"),
        dense("scores", "gru", 7),
        layer("best", "kArgSort"),
        layer("say", "kCharRNNOutput", conf='char_rnn_conf { vocab_path: "vocabulary" }'),
        settings="test_steps: 20",
    )
    trainer, random = netconf.Trainer.from_file(saved(text), device), np.random.default_rng(2)
    for param in trainer.net.params.values():
        param.value = 1.5 * random.standard_normal(param.shape)
    gru, (weight, bias) = ([param.value for param in trainer.net.layers[name].params] for name in ("gru", "scores"))
    h, ids = np.zeros(9), [6]
    for _ in range(20):
        h = gru_step(np.eye(7)[ids[-1]], h, *gru)
        ids.append((weight @ h + bias).argmax())
    assert len(set(itertools.pairwise(ids))) > len(set(ids)), "a character's successor must depend on the state"
    assert trainer.test()["text"] == trainer.test()["text"] == bytes(letters[i] for i in ids[1:]).decode()


def output_trainer(type, path):
    np.savez("data.npz", data=np.arange(6, dtype="f4").reshape(3, 2) / 4, label=[2, 0, 1])
    data = layer("data", "kRecordInput", conf='include: kTest store_conf { path: "data.npz" batchsize: 2 }')
    out = layer("out", type, conf=f'include: kTest store_conf {{ path: "{path}" }}')
    other = layer("x", "kInput", conf="include: kTrain input_conf { shape: 1 }")
    return netconf.Trainer.from_file(saved(job(other, data, out)), "reference")


def test_csv_output_replaces_the_file_and_then_adds_to_it():
    Path("out").write_text("1,2.5\n")
    trainer = output_trainer("kCSVOutput", "out")
    trainer.test({"data": np.zeros((1, 2))})
    assert Path("out").read_text() == "1,2.5\n"
    trainer.test()
    assert Path("out").read_text() == "2,0.000000,0.250000\n0,0.500000,0.750000\n1,1.000000,1.250000\n"


def test_record_output_can_be_read_back():
    output_trainer("kRecordOutput", "folder/out").test()
    records, labels = open_kvfile(Path("folder/out"), has_label=True, flat=True)
    assert records.read().tolist() == [[0, 0.25], [0.5, 0.75], [1, 1.25]] and labels.read().tolist() == [2, 0, 1]


@pytest.mark.parametrize("type", ["kCSVOutput", "kRecordOutput"])
@pytest.mark.parametrize(
    ("path", "message"), [("./data.npz", "which the job reads"), ("job", "other content"), ("x" * 300, "cannot write")]
)
def test_an_output_replaces_only_an_earlier_output(type, path, message):
    for _ in range(2):
        output_trainer(type, "out").test()
    with pytest.raises(netconf.InputError, match=message):
        output_trainer(type, path)


def test_a_net_shorter_than_its_text_layer_is_refused():
    data = layer("text", "kCharRNN", conf='char_rnn_conf { dataset: "alice" }')
    with pytest.raises(netconf.InputError, match="gives 50 time steps, but the net's unroll_len is 1"):
        netconf.Net.from_file(saved(job(data, layer("code", "kOneHot"))))


def test_a_generating_net_refuses_a_shift():
    dummy = layer("last", "kRNNDummy", conf="rnn_dummy_conf { shape: 1 }")
    with pytest.raises(netconf.InputError, match="only kGRU keeps a state"):
        netconf.Net.from_file(saved(job(dummy, layer("y", "kTanh", conf="shift: 1"))))


@pytest.mark.parametrize("ids", [[0, 3], [0, -1], [0, 0.5]])
def test_ids_out_of_range_are_refused_as_they_enter(ids):
    np.savez("ids.npz", data=np.array(ids, "f4"))
    data = layer("data", "kRecordInput", conf='store_conf { path: "ids.npz" batchsize: 2 }')
    net = netconf.Net.from_file(saved(job(data, layer("y", "kEmbedding", conf="embedding_conf { vocab_size: 3 }"))))
    for feed in ({}, {"data": np.reshape(ids, (2, 1))}):
        with pytest.raises(netconf.InputError, match="from 0 to 2"):
            net.forward(feed)
