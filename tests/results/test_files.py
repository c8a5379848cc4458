"""`reopen` assigns seeds to variants."""

import numpy as np
import pytest
from support import synthetic

import flowkit as fk


@pytest.mark.slow
def test_variants_can_be_renamed_and_assigned(seed_results):
    renamed = fk.reopen(seed_results, variant={"ours": "Ours"})
    assert list(fk.scores(renamed).variant.values) == ["base"] * 3 + ["Ours"] * 3 + ["noisy"] * 3
    assigned = seed_results.assign_coords(variant=("estimator", ["a"] * 6 + ["b"] * 3))
    assert "6 seeds of a; 3 seeds of b" in " ".join(fk.table(assigned).notes)

    ours = seed_results.sel(estimator=["ours/1"])
    other = seed_results.sel(estimator=["ours/2"]).assign_coords(estimator=["ours/1"])
    with pytest.raises(fk.InputError, match=r"ours/1.*variant"):
        fk.merge([ours, other])
    with pytest.raises(fk.InputError, match=r"ours/1.*ours.*theirs"):
        fk.merge([ours, fk.reopen(ours, variant="theirs")])


def test_prediction_with_backward_directory_is_not_reported_as_changed(tmp_path):
    flow = synthetic.create_random_flow(0)
    data = synthetic.write_custom(tmp_path / "data", {"a": flow})
    forward = synthetic.write_predictions(tmp_path / "first", {"a": flow + 1})
    backward = synthetic.write_predictions(tmp_path / "second", {"a": -flow})
    results = fk.evaluate("custom", data, {"ours": forward}, backward=backward)
    np.testing.assert_array_equal(fk.ScoredFiles(results).prediction("a", "ours"), flow + 1)
