"""Whole training runs against SINGA 0.3's own numbers; see singa/README.md."""

from pathlib import Path

import numpy as np
import pytest

import netconf

CASES = sorted(path.parent for path in Path(__file__).with_name("singa").glob("*/job.conf"))
TOLERANCE = {"rtol": 1e-4, "atol": 2e-5}


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_run_gives_singas_numbers(case, device, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    expected = dict(np.load(case / "expected.npz"))
    trainer = netconf.Trainer.from_file(case / "job.conf", device)
    if (losses := expected.pop("loss", None)) is not None:
        np.testing.assert_allclose([trainer.step()["loss"] for _ in losses], losses, **TOLERANCE)
    trainer.run()  # the steps that are left, if the case records no losses
    assert {f"param/{name}" for name, param in trainer.net.params.items() if param.owner is param} == expected.keys()
    for name, values in expected.items():
        found = trainer.net.params[name.removeprefix("param/")].value
        np.testing.assert_allclose(found, values, **TOLERANCE, err_msg=name, strict=True)
