import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

from netconf.cli.main import main
from netconf.train.checkpoint import Checkpoint
from tests.jobs import open_trainer, write_net

# Each character is followed by the next in the vocabulary.
GENERATOR = """
layer { name: "data" type: kRNNDummy rnn_dummy_conf { shape: 1 integer: true high: 1 dynamic_srclayer: "best" } }
layer { name: "next" type: kEmbedding embedding_conf { vocab_size: 5 feature_dim: 5 } param { name: "w" } }
layer { name: "untrained" type: kPReLU }
layer { name: "best" type: kArgSort }
layer { name: "spell" type: kCharRNNOutput char_rnn_conf { vocab_path: "vocabulary" } }
"""
SPELT = "\x1b\ufffd\t\na\x1b"


@pytest.fixture(autouse=True)
def job(empty_working_folder):
    Path("vocabulary").write_bytes(b"a\x1b\xff\t\n")
    safetensors.numpy.save_file({"w": np.roll(np.eye(5), 1, axis=1)}, "weights")
    write_net(GENERATOR, 'test_steps: 6 checkpoint_path: "weights"')


def run_test(*options):
    return CliRunner(catch_exceptions=False).invoke(main, ["test", "job.conf", "--device=reference", *options])


def test_the_text_goes_to_standard_output_without_control_codes():
    result = run_test()
    assert (result.exit_code, result.stdout) == (0, "\\x1b\ufffd\t\na\\x1b\n")
    assert "These start afresh: 'untrained'" in result.stderr


def test_json_has_the_text_as_it_is():
    answer = json.loads(run_test("--json").stdout)
    assert (answer["text"], answer["test"]) == (SPELT, {})


def test_each_test_from_python_starts_afresh():
    trainer = open_trainer()
    assert trainer.test() == trainer.test() == {"text": SPELT}


def test_generating_needs_test_steps():
    write_net(GENERATOR, 'checkpoint_path: "weights"')
    result = run_test()
    assert result.exit_code == 2 and "expected test_steps above 0" in result.stderr


def test_a_checkpoint_keeps_the_vocabulary():
    layers = """
    layer { name: "data" type: kCharRNN char_rnn_conf { path: "vocabulary" vocab_path: "vocabulary" unroll_len: 1 } }
    layer { name: "next" type: kEmbedding embedding_conf { vocab_size: 5 feature_dim: 5 } }
    layer { name: "loss" type: kSoftmaxLoss srclayers: ["next", "data"] }
    """
    checkpoint = Checkpoint(Path(open_trainer(path=write_net(layers, "train_steps: 1")).run()["checkpoint"]))
    assert checkpoint.progress.data["data"]["vocabulary"].encode("latin-1") == Path("vocabulary").read_bytes()
