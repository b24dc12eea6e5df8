import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

from tools.bench import inference_comparison
from tools.bench.inference_nets import Stage, write_stage
from tools.bench.inference_worker import InferenceWorker

TOOL = Path(__file__).parents[2] / "tools" / "benchmark_inference.py"
TIMES = {"netconf": [1, 2, 9], "ONNX Runtime": [6, 6, 6], "OpenCV": [3, 4, 5]}


def test_netconf_and_onnx_runtime_give_the_same_scores(tmp_path):
    stage = write_stage(Stage("mlp", is_bundled=True), [3], tmp_path, threads=1)
    assert stage["outputs"] == ["ip3"]
    for name in ("netconf", "ONNX Runtime"):
        (worker := InferenceWorker(name, threads=1)).prepare([stage], [3], tmp_path)
        assert list(worker.time_round(0)) == [3]
    assert inference_comparison._error(tmp_path / "ONNX Runtime 3.npz", tmp_path / "netconf 3.npz") < 1e-5


@pytest.mark.parametrize(
    ("ours", "theirs", "agree"), [([1, 2], [1, 2], True), ([1, 2], [1, 2.01], False), ([1, np.nan], [1, 2], False)]
)
def test_a_row_has_the_ratio_to_the_faster_peer_and_checks_the_outputs(tmp_path, ours, theirs, agree):
    for name in TIMES:
        np.savez(tmp_path / f"{name} 1", ours if name == "netconf" else theirs)
    row = inference_comparison._row("net", 1, TIMES, tmp_path)
    assert (row["speedup"], row["outputs_agree"]) == (2, agree)
    table = inference_comparison.as_markdown({"rows": [row], "mean_speedup": 2, "setting": {}})
    assert "| net | 1 | 2.00 | 6.00 | 4.00 | 2.00 |" in table and ("DIFFER" in table) != agree


def test_an_unknown_net_is_bad_input():
    finished = subprocess.run([sys.executable, TOOL, "googelnet"], capture_output=True, text=True)
    assert finished.returncode == 2 and "did you mean 'googlenet'" in finished.stderr
