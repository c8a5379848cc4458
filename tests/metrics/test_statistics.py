"""The statistics of predicted occlusion maps."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from support import synthetic
from support.noisy_pairs import PAIR_IDS, SIZE, NoisyPair, write_noisy_pairs

import flowkit as fk

OCCLUSION_ENCODINGS = {
    "probabilities": (".npy", lambda probabilities: probabilities[None]),
    "booleans": (".npy", lambda probabilities: probabilities > 0.5),
    "0 and 1": (".png", lambda probabilities: (probabilities > 0.5).astype(np.uint8)),
    "0 and 100": (".npy", lambda probabilities: 100 * (probabilities > 0.5).astype(np.uint16)),
    "grey": ("_occ_fwd.png", lambda probabilities: np.rint(255 * probabilities)),
    "RGB": (".png", lambda probabilities: np.dstack([np.rint(255 * probabilities)] * 3)),
    "16 bits": (".npy", lambda probabilities: np.rint(65535 * probabilities).astype(np.uint16)),
}


@pytest.mark.slow
@pytest.mark.parametrize("encoding", OCCLUSION_ENCODINGS)
def test_occlusion_f1_matches_scipy_for_each_encoding(encoding, tmp_path, cli):
    pairs = [NoisyPair("std", seed) for seed in range(6)]
    pairs[0].occluded[:] = False
    data, flows, _ = write_noisy_pairs(tmp_path, pairs)
    rng = np.random.default_rng(0)
    probabilities = np.array([0.3 * pair.occluded + 0.7 * rng.random(SIZE) for pair in pairs])
    probabilities[0] = 0
    f1 = []
    for pair, is_predicted in zip(pairs[1:], probabilities[1:] > 0.5, strict=True):
        f1.append(scipy.stats.hmean([pair.occluded[is_predicted].mean(), is_predicted[pair.occluded].mean()]))
    suffix, encode = OCCLUSION_ENCODINGS[encoding]
    synthetic.write_predictions(flows, dict(zip(PAIR_IDS, map(encode, probabilities), strict=True)), suffix)
    synthetic.write_predictions(flows, dict.fromkeys(PAIR_IDS, rng.integers(255, size=(*SIZE, 3))), "_flow.png")
    directory = flows
    if suffix == ".npy":  # in the flow directory, a .npy file would also match the pair
        directory = tmp_path / "occlusions"
        for file in list(flows.rglob("*.npy")):
            synthetic.write_array(directory / file.relative_to(flows), np.load(file))
            file.unlink()

    row = cli("score", "custom", "--data", data, "--pred", flows, "--occlusion", directory, "--json").get_score(
        "occlusion_f1", subset="all"
    )
    assert (row["value"], row["left_out"], row["average"]) == (pytest.approx(np.mean(f1)), 1, "per-image")
    opened = fk.open_predictions("custom", data, flows, occlusion=directory).load()
    assert fk.scores(fk.evaluate("custom", data, opened)).occlusion_f1.sel(region="all") == pytest.approx(np.mean(f1))
    occluded = np.array([pair.occluded for pair in pairs])
    assert fk.metrics.occlusion_f1(probabilities, occluded) == pytest.approx(np.mean(f1))
    scorer = fk.Scorer("sintel")
    scorer.update(
        opened.flow.values,
        [pair.ground_truth for pair in pairs],
        regions={"occ": occluded},
        occlusion=probabilities[:, None],
    )
    assert fk.table(scorer.results()).values["Occlusion F1 ↑"].item() == pytest.approx(np.mean(f1))


def test_occlusion_logits_and_missing_masks_are_rejected():
    flow = synthetic.create_flow(1)
    with pytest.raises(fk.InputError, match="sigmoid"):
        fk.Scorer("sintel").update(
            flow, flow, regions={"occ": flow[..., 0]}, occlusion=synthetic.create_random_flow(0)[..., 0]
        )
    with pytest.raises(fk.InputError, match="occlusion mask"):
        fk.Scorer("sintel").update(flow, flow, occlusion=flow[..., 0])
