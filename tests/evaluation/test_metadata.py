"""The fingerprint of a run."""

import numpy as np
import pytest
from support import synthetic


@pytest.mark.slow
@pytest.mark.parametrize(
    "arrange",
    [lambda flow: np.ascontiguousarray(flow.transpose(2, 0, 1)), np.asfortranarray],
    ids=["planar", "fortran"],
)
def test_fingerprint_ignores_memory_layout(arrange, tmp_path, cli):
    ground_truths = {pair: synthetic.create_random_flow(seed) for seed, pair in enumerate("abc")}
    flows = dict.fromkeys(ground_truths, synthetic.create_random_flow(9))
    root = synthetic.write_custom(tmp_path / "data", ground_truths)
    synthetic.write_predictions(tmp_path / "one", flows, ".npy")
    synthetic.write_predictions(tmp_path / "other", flows | {"b": arrange(flows["b"])}, ".npy")
    one, other = (
        cli("score", "custom", "--data", root, "--pred", tmp_path / name, "--json") for name in ("one", "other")
    )
    assert one.json["fingerprint"] == other.json["fingerprint"]
    assert other.get_check("duplicates")["status"] == one.get_check("duplicates")["status"] != "pass"
    assert other.get_check("duplicates")["pairs"] == one.get_check("duplicates")["pairs"]
