"""The density check's matched ratio, and the ratio in the report's table."""

import pytest
from support import synthetic

import flowkit as fk


def test_density_verdict_reports_table_ratio_only_if_it_differs(tmp_path):
    """The EPE ratios of the two flow types are 4 and 1. Their geometric mean is 2; the ratio of means is 14 / 11."""
    errors = {"a": 0.4, "b": 0.1, "c": 1.0, "d": 1.0}
    labels = {"flow_type": ["jet", "jet", "wake", "wake"], "density": [0.001, 0.01] * 2}
    data = synthetic.write_custom(
        tmp_path / "data",
        dict.fromkeys(errors, synthetic.create_flow(5.0)),
        [synthetic.create_shifted_frames(5, 0)] * 4,
        **labels,
    )
    directory = synthetic.write_predictions(
        tmp_path / "ours", {name: synthetic.create_flow(5 + error) for name, error in errors.items()}
    )
    results = fk.evaluate("piv", data, directory)
    (verdict,) = fk.check(results).query("id == 'density'").itertuples()
    assert verdict.status == "note"
    assert verdict.figures["ratio"] == pytest.approx(2, rel=1e-4)
    assert (verdict.figures["worst"], verdict.figures["best"]) == (0.001, 0.01)
    assert all(fragment in verdict.message for fragment in ("2.00", "table", "1.27"))
    assert "table" not in fk.verdict(results.sel(pair=["a", "b"]), "density")["message"].item()
