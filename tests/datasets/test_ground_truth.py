"""Reading and validating a pair's ground truth and part labels."""

import numpy as np
import pytest
from support.files import SIZE, create_unique_flow, get_error_message, write_exr, write_flo, write_mhof_tree

import flowkit as fk

FLOW = create_unique_flow(0)
LEFT_HALF = np.indices(SIZE)[1] < 4


def test_scorer_validates_ground_truth_and_accepts_large_flow():
    scorer = fk.Scorer("custom")
    with pytest.raises(fk.InputError, match="−512"):
        scorer.update(FLOW, 0 * FLOW - 512)
    scorer.update(FLOW, FLOW, valid=LEFT_HALF & ~LEFT_HALF)
    with pytest.raises(fk.InputError, match=r"no (valid )?pixel"):
        scorer.results()
    scorer.update(FLOW - 512, FLOW - 512)
    assert fk.summarize(scorer.results()).query("metric == 'zero_epe'")["value"].item() > 700


@pytest.mark.parametrize(
    ("labels", "expected_fragment"),
    [(np.full(SIZE, value), "0…52") for value in (53, 1.5, -1, 256, np.nan)] + [(np.zeros((3, 4)), "3×4")],
)
def test_invalid_part_labels_are_rejected(labels, expected_fragment, tmp_path, cli):
    write_flo(tmp_path / "pred/1/00000.flo", write_mhof_tree(tmp_path / "data/test", [1], [0])[1, 0])
    write_exr(tmp_path / "data/test/1/segm_EXR/00000.exr", labels)
    error = get_error_message(cli("score", "mhof", "--data", tmp_path / "data", "--pred", tmp_path / "pred"))
    assert "00000.exr" in error and expected_fragment in error
