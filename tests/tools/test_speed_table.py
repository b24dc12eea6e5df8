"""The table's inputs and arithmetic. Nothing here is timed."""

import numpy as np
import pytest

import netconf
from tools.bench.table import steps, whole_run
from tools.bench.table.report import Options, as_markdown, mean_and_worst

OPTIONS = Options(1, 0, 1, False, ["fast", "slow"], [], 0, "python")


def test_every_format_of_the_whole_run_holds_the_same_records(tmp_path):
    batches = []
    for form in whole_run.WRITERS:
        (folder := tmp_path / form).mkdir()
        job = whole_run.write_job(folder, form, {"train": 64, "test": 100})
        assert "dataset:" not in job.read_text()
        batches.append(netconf.Net.from_file(job, device="reference").forward(outputs=["data"])["data"])
    assert batches[0].shape == (100, 1, 28, 28) and batches[0].std() > 0.5
    for batch in batches[1:]:
        np.testing.assert_array_equal(batch, batches[0])


@pytest.mark.parametrize(("lower_is_better", "worst"), [(False, "1.00 (`a`)"), (True, "4.00 (`b`)")])
def test_the_worst_ratio_depends_on_the_direction(lower_is_better, worst):
    assert mean_and_worst({"a": 1.0, "b": 4.0}, lower_is_better) == f"geometric mean 2.00, worst {worst}"


@pytest.mark.parametrize("agree", [True, False])
def test_a_race_has_a_headline_figure_only_if_all_losses_agree(monkeypatch, agree):
    def compare(net, **_):
        ms = {"fast": 1.0, "slow": 4.0}[net]
        peers = {"tuned": {"variant": "eager", "ms": 8.0, "speedup": 8 / ms}}
        return {"netconf_ms": ms, "peers": peers, "left_out": {}, "losses": {}, "losses_agree": agree or net == "fast"}

    monkeypatch.setattr(steps, "compare", compare)
    text = as_markdown("command", "machine", {"Steps": steps.training(OPTIONS)})
    assert "| `slow` | 4.00 | 8.00 | eager | 2.00 |" in text
    assert ("geometric mean 4.00, worst 2.00 (`slow`)" in text) == agree
    assert ("**Failed:** `slow`: the losses differ" in text) != agree
