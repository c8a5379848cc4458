"""RobustSpring's mean gives each corruption the same weight."""

import itertools

import numpy as np
import pytest
from support import synthetic
from support.summaries import get_score

import flowkit as fk

SIZE = (6, 8)


def test_robust_spring_breakdown_equals_its_slices(tmp_path):
    for (corruption, error), scene, frame in itertools.product((("clean", 0), ("fog", 1), ("snow", 9)), "12", (1, 2)):
        directory = f"{corruption}/test/000{scene}"
        for frame_number in (frame, frame + 1):
            synthetic.write_array(
                tmp_path / f"data/{directory}/frame_left/frame_left_{frame_number:04d}.png", np.zeros((*SIZE, 3))
            )
        if (corruption, scene, frame) != ("fog", "2", 2):
            path = tmp_path / f"ours/{directory}/flow_FW_left/flow_FW_left_{frame:04d}.flo"
            synthetic.write_array(path, synthetic.create_flow(1 + error, size=SIZE))
    results = fk.evaluate(
        "robust-spring", tmp_path / "data", tmp_path / "ours", only={"direction": "FW"}, allow_missing=True
    )
    assert results.sizes["pair"] == 7 and get_score(results) == pytest.approx(5)
    assert fk.scores(results, by="scene").epe.values.ravel() == pytest.approx([5, 5])
    assert fk.summarize(results, by="scene").query("metric == 'epe'")["value"].tolist() == pytest.approx([5, 5])

    assert get_score(results, convention="pooled") == pytest.approx((3 * 1 + 4 * 9) / 7)

    doubled = results.assign(error=2 * results.error).assign_coords(estimator=["doubled"])
    differences = fk.compare(fk.merge([doubled, results]), by="scene", metric="epe")
    assert differences["difference"].tolist() == pytest.approx([5, 5])
