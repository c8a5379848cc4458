"""The raw uncertainty outputs of U²Flow and SEA-RAFT, on synthetic models that are calibrated by construction."""

import cv2
import numpy as np
import pytest
from scipy import stats
from support import oracles, synthetic
from support.summaries import get_score

import flowkit as fk

SIZE = (96, 128)
HALF_SIZE = (48, 64)


def score_arrays(flow, uncertainty, **options):
    scorer = fk.Scorer("custom", metrics="auce,nll", **options)
    scorer.update(flow, np.zeros((*SIZE, 2)), uncertainty=uncertainty)
    return scorer.results()


def create_raw_output(kind, scale):
    """Return the network output that states the Laplace scale `scale`."""
    if kind == "u2flow":
        return 2 * np.log(2 * np.sqrt(2) * scale)
    return np.dstack([np.full_like(scale, 30), np.zeros_like(scale), np.log(scale), np.zeros_like(scale)])


def test_u2flow_output_is_laplace_with_scale_of_its_loss():
    rng = np.random.default_rng(0)
    alpha = rng.uniform(-3, 3, SIZE)
    scale = (np.exp(alpha / 2) / (2 * np.sqrt(2)))[..., None]
    errors = rng.laplace(0, scale, (*SIZE, 2))
    results = score_arrays(errors, alpha, uncertainty_kind="u2flow")
    assert get_score(results, "auce") < 0.005
    assert get_score(results, "nll") == pytest.approx(-stats.laplace.logpdf(errors, 0, scale).mean(), rel=1e-4)
    assert fk.metrics.auce(errors, 0 * errors, alpha, kind="u2flow") == pytest.approx(get_score(results, "auce"))
    assert get_score(score_arrays(errors, alpha, uncertainty_kind="log-variance"), "auce") > 0.15


def test_u2flow_output_is_clamped_before_it_is_resized_and_ranked():
    rng = np.random.default_rng(1)
    alpha = rng.uniform(-14, 14, HALF_SIZE).astype(np.float32)
    errors = rng.normal(size=(*SIZE, 2))
    expected_order = cv2.resize(np.exp(alpha).clip(1e-3, 1e4), SIZE[::-1])
    results = score_arrays(errors, alpha, uncertainty_kind="u2flow", fit="resize-corners")
    lengths = np.linalg.norm(errors, axis=-1).ravel()
    assert get_score(results, "ause") == pytest.approx(oracles.ause(lengths, expected_order.ravel()), abs=2e-4)


def test_u2flow_rejects_two_channels():
    with pytest.raises(fk.InputError, match=r"96×128×2.*u2flow"):
        score_arrays(np.zeros((*SIZE, 2)), np.zeros((*SIZE, 2)), uncertainty_kind="u2flow")


@pytest.mark.parametrize("kind", ["u2flow", "sea-raft"])
@pytest.mark.parametrize(
    ("map_size", "options"),
    [(SIZE, {"ran_at": (48, 32)}), ((48, 32), {"fit": "resize"}), ((48, 32), {"fit": "resize", "ran_at": (48, 32)})],
    ids=["ran_at", "map size", "both"],
)
def test_raw_output_is_rescaled_with_flow(kind, map_size, options):
    errors = np.random.default_rng(2).laplace(0, [1.5 * 4, 1.5 * 2], (*SIZE, 2))
    results = score_arrays(errors, create_raw_output(kind, np.full(map_size, 1.5)), uncertainty_kind=kind, **options)
    assert get_score(results, "auce") < 0.005
    assert get_score(results, "nll") == pytest.approx(-stats.laplace.logpdf(errors, 0, [6, 3]).mean(), rel=1e-4)


def test_ran_at_leaves_other_kinds_unscaled():
    errors = np.random.default_rng(3).laplace(0, 1.5, (*SIZE, 2))
    results = score_arrays(errors, np.full(SIZE, 1.5), uncertainty_kind="laplace", ran_at=HALF_SIZE)
    assert get_score(results, "auce") < 0.005


@pytest.mark.parametrize("kind", ["u2flow", "sea-raft"])
def test_raw_output_is_rescaled_once_for_each_entry_point(kind, tmp_path):
    errors = np.random.default_rng(4).laplace(0, 3, (*SIZE, 2))
    root = synthetic.write_custom(tmp_path / "data", {"a": errors}, [synthetic.create_shifted_frames(0, 0, size=SIZE)])
    flows = synthetic.write_predictions(tmp_path / "flows", {"a": 0 * errors})
    maps = synthetic.write_predictions(tmp_path / "maps", {"a": create_raw_output(kind, np.full(SIZE, 1.5))}, ".npy")
    options = {"uncertainty": maps, "uncertainty_kind": kind, "ran_at": HALF_SIZE}

    def estimate_flow(image1, image2):
        return np.zeros((*HALF_SIZE, 2)), create_raw_output(kind, np.full(HALF_SIZE, 1.5))

    predicted = fk.predict(estimate_flow, "custom", root, tmp_path / "out", size=HALF_SIZE, uncertainty_kind=kind)
    runs = [
        fk.evaluate("custom", root, flows, metrics="nll", **options),
        fk.evaluate("custom", root, fk.open_predictions("custom", root, flows, **options).load(), metrics="nll"),
        fk.evaluate("custom", root, predicted, metrics="nll"),
        fk.evaluate("custom", root, predicted, metrics="nll", uncertainty_kind=kind),
    ]
    expected = -stats.laplace.logpdf(errors, 0, 3).mean()
    assert [get_score(results, "nll") for results in runs] == pytest.approx([expected] * 4, rel=1e-4)
