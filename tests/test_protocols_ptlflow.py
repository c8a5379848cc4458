"""The ptlflow convention masks the ground truth of FlyingThings3D and TartanAir differently."""

import numpy as np
import pytest
from support import oracles, synthetic
from support.summaries import get_score
from support.things import write_things

import flowkit as fk

SIZE = (6, 8)


def write_tartanair(root):
    """Write two trajectories of one scene, and return each pair's ground truth, prediction and mask."""
    pairs = []
    for seed, path in enumerate(("Easy/P000", "Hard/P000")):
        ground_truth = synthetic.create_random_flow(seed, size=SIZE)
        mask = np.random.default_rng(seed).choice(np.uint8([0, 0, 1, 100]), SIZE)
        prediction = ground_truth + synthetic.create_flow(1 + 5 * (mask > 0) + seed, size=SIZE)
        synthetic.write_array(root / f"data/town/{path}/flow/000000_000001_flow.npy", ground_truth)
        synthetic.write_array(root / f"data/town/{path}/flow/000000_000001_mask.npy", mask)
        synthetic.write_array(root / f"ours/town/{path}/000000.flo", prediction)
        pairs.append((ground_truth, prediction, mask))
    return pairs


@pytest.fixture(params=["things", "tartanair"])
def ptlflow_case(request, tmp_path):
    """Return a benchmark, its pairs, and their EPE by ptlflow's rule."""
    is_things = request.param == "things"
    pairs = write_things(tmp_path) if is_things else write_tartanair(tmp_path)
    limit = 1000 if is_things else 10000
    means = [
        oracles.compute_endpoint_error(pair[1], pair[0])[(abs(pair[0]) < limit).all(axis=-1)].mean() for pair in pairs
    ]
    return request.param, pairs, np.mean(means)


@pytest.mark.slow
def test_ptlflow_masks_apply_to_directories_datasets_and_scorers(tmp_path, ptlflow_case):
    benchmark, pairs, expected = ptlflow_case
    dataset = fk.open_dataset(benchmark, tmp_path / "data")
    for data in (tmp_path / "data", dataset):
        results = fk.evaluate(benchmark, data, tmp_path / "ours", convention="ptlflow")
        assert get_score(results) == pytest.approx(expected, rel=1e-5)
    scorer = fk.Scorer(benchmark, convention="ptlflow")
    for ground_truth, prediction, *_ in pairs:
        scorer.update(prediction, ground_truth)
    assert scorer.compute()["epe/all"] == pytest.approx(expected, rel=1e-5)

    fk.save_results(results, tmp_path / "results.nc")
    files = fk.ScoredFiles(tmp_path / "results.nc")
    errors = [fk.metrics.epe(files.prediction(pair, "ours"), files.truth(pair)) for pair in results.pair.values]
    assert np.mean(errors) == pytest.approx(expected, rel=1e-5)
    shards = [results.isel(pair=0), results.isel(pair=slice(1, None))]
    assert get_score(fk.merge(shards)) == pytest.approx(expected, rel=1e-5)


def test_ptlflow_rejects_masked_ground_truth(tmp_path, ptlflow_case):
    benchmark, pairs, _ = ptlflow_case
    dataset = fk.open_dataset(benchmark, tmp_path / "data").compute()
    with pytest.raises(fk.InputError, match="ptlflow"):
        fk.evaluate(benchmark, dataset, tmp_path / "ours", convention="ptlflow")
    with pytest.raises(fk.InputError, match="ptlflow"):
        fk.Scorer(benchmark, convention="ptlflow").update(pairs[0][1], dataset.isel(pair=0))


@pytest.mark.slow
def test_stored_results_never_change_masks(tmp_path, ptlflow_case):
    benchmark, _, expected = ptlflow_case
    standard = fk.evaluate(benchmark, tmp_path / "data", tmp_path / "ours")
    ptlflow = fk.evaluate(benchmark, tmp_path / "data", tmp_path / "ours", convention="ptlflow")
    for results, other, convention in ((standard, ptlflow, "ptlflow"), (ptlflow, standard, "pooled")):
        for function in (fk.scores, fk.table, fk.compare, fk.reopen):
            with pytest.raises(fk.InputError, match=f'convention="{convention}"'):
                function(results, convention=convention)
        with pytest.raises(fk.InputError, match="convention="):
            fk.merge([results.isel(pair=[0]), other.isel(pair=[1])])
    assert "ptlflow" not in fk.explain(standard, get_score(standard)).matches["conventions"].sum()
    assert "ptlflow" in fk.explain(ptlflow, f"{expected:.5f}").matches["conventions"][0]
    assert "ptlflow" in fk.explain(standard, "123456.7").text


def test_ptlflow_uses_tartanair_mask_as_occlusion(tmp_path):
    write_tartanair(tmp_path)
    results = fk.evaluate("tartanair", tmp_path / "data", tmp_path / "ours", convention="ptlflow")
    assert (get_score(results, region="noc"), get_score(results, region="occ")) == pytest.approx((1.5, 6.5))
