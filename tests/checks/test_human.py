"""Each check of the human-flow protocol, where it fires and where it stays quiet."""

import numpy as np
import pytest
from support import synthetic
from support.synthetic import SIZE, create_flow
from support.verdicts import LEFT, get_verdict


@pytest.mark.parametrize(
    ("methods", "status"),
    [
        ({"m": (0.1, 0.1)}, "pass"),
        ({"m": (1, 0)}, "note"),
        ({"m": (1, 0), "other": (0.5, 0.5)}, "warn"),
        ({"m": (1, 0), "other": (2, 0)}, "note"),
    ],
)
def test_background_compares_body_with_image(tmp_path, evaluate_flows, methods, status):
    pair_ids = synthetic.write_mhof(tmp_path, [create_flow(5 * LEFT)], [LEFT])
    flows = {name: [create_flow(5 * LEFT, np.where(LEFT, *errors))] for name, errors in methods.items()}
    verdict = get_verdict(evaluate_flows("mhof", pair_ids, flows), "background", "m")
    assert verdict.status == status
    assert [verdict.figures[name] for name in ("body_share", "static_share")] == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize(
    ("speed", "error", "status"),
    [(2, 1.5, "pass"), (2, 1.7, "warn"), (2, 2, "fail"), (0.2, 0.5, "warn"), (0, 1, "skipped"), (0.5, 0.1, "note")],
)
def test_small_motion_uses_body_region(tmp_path, evaluate_flows, speed, error, status):
    pair_ids = synthetic.write_mhof(tmp_path, [create_flow(speed * LEFT)], [LEFT])
    assert (
        get_verdict(
            evaluate_flows("mhof", pair_ids, {"m": [create_flow(speed * LEFT, np.where(LEFT, error, 9))]}),
            "small-motion",
        ).status
        == status
    )


@pytest.mark.parametrize(
    ("pairs", "pixels", "error", "fit", "status"),
    [
        (10, 10, 1, None, "pass"),
        (10, 10, 3, None, "note"),
        (9, 20, 1, None, "warn"),
        (10, 9, 1, None, "warn"),
        (10, 10, 1, "resize", "warn"),
    ],
)
def test_resolution_counts_finger_pixels(tmp_path, evaluate_flows, pairs, pixels, error, fit, status):
    labels = np.full(SIZE, 16)
    labels[0, :pixels] = 23
    pair_ids = synthetic.write_mhof(tmp_path, [create_flow(0)] * pairs, [labels] * pairs)
    flow = create_flow(np.where(labels == 23, error, 1))
    verdict = get_verdict(
        evaluate_flows("mhof", pair_ids, {"m": [flow[::2, ::2] if fit else flow] * pairs}, fit=fit), "resolution"
    )
    assert (verdict.status, verdict.figures["pixels_per_finger"]) == (status, pixels / 10)


@pytest.mark.parametrize(("u", "status"), [(2, "pass"), (3, "pass"), (5, "warn")])
def test_mci_coverage_warns_about_vectors_leaving_image(tmp_path, evaluate_flows, u, status):
    pair_ids = synthetic.write_mhof(tmp_path, [create_flow(2)], [LEFT], [synthetic.create_shifted_frames(2, 0)])
    verdict = get_verdict(evaluate_flows("mhof", pair_ids, {"m": [create_flow(u)]}), "mci-coverage")
    assert (verdict.status, verdict.figures["truth_dropped"]) == (status, 5)
