"""The plan selects statistics from the available inputs, and rejects metrics that it cannot compute."""

import pytest
from support import oracles, synthetic
from support.noisy_pairs import NoisyPair, write_noisy_pairs
from support.synthetic import create_flow

import flowkit as fk


def test_mci_is_computed_without_ground_truth(tmp_path, cli):
    frames = synthetic.create_shifted_frames(2, 0)
    for suffix, frame in zip((10, 11), frames, strict=True):
        synthetic.write_array(tmp_path / f"testing/image_2/000000_{suffix}.png", frame)
    prediction_directory = synthetic.write_predictions(tmp_path / "pred", {"000000_10": create_flow(1.5)})
    command = ("score", "kitti2015", "--data", tmp_path, "--pred", prediction_directory, "--split", "testing")
    assert "flowkit submit" in cli(*command).err
    result = cli(*command, "--metrics", "mci", "--json")
    assert result.get_score("mci")["value"] == pytest.approx(oracles.mci(*frames, create_flow(1.5)), rel=1e-5)
    assert result.get_score("mci_dropped")["value"] == pytest.approx(100 / 40)
    assert "MCI" in cli(*command, "--metrics", "mci").out


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"metrics": "nll"}, "score.*nll|nll.*score"),
        ({"metrics": "auce", "uncertainty_kind": "confidence"}, "confidence"),
        ({"metrics": "within_sigma", "uncertainty_kind": "laplace"}, "Gaussian"),
        ({"metrics": "occlusion_f1"}, "occlusion="),
        ({"metrics": "ause/ocx"}, "'ocx'.*'occ'"),
        ({"metrics": "auce/occ", "uncertainty_kind": "std"}, "auce.*region"),
        ({"uncertainty_kind": "sea-raft"}, "frame_0001.npy.*40×60.*sea-raft"),
        ({"uncertainty_kind": "laplace-mixture"}, "frame_0001.npy.*laplace-mixture"),
    ],
)
def test_metric_unsupported_by_uncertainty_kind_is_rejected(options, pattern, tmp_path):
    data, flows, maps = write_noisy_pairs(tmp_path, [NoisyPair("std", seed) for seed in range(6)])
    with pytest.raises(fk.InputError, match=pattern):
        fk.evaluate("custom", data, flows, uncertainty=maps, **options)


def test_scorer_rejects_unsupported_metric_on_construction():
    with pytest.raises(fk.InputError, match=r"score.*nll|nll.*score"):
        fk.Scorer("sintel", metrics="nll")
