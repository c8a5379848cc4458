"""The inputs that a `Scorer` accepts and rejects."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import oracles, synthetic
from support.synthetic import SIZE, FakeTensor, create_flow, create_random_flow

import flowkit as fk

GROUND_TRUTHS = np.stack([create_random_flow(seed, 20) for seed in range(6)])
FLOWS = GROUND_TRUTHS + np.stack([create_random_flow(seed, 2) for seed in range(6, 12)])
VALID, OCCLUDED, UNCERTAINTY = np.random.default_rng(0).random((3, 6, *SIZE)) < np.reshape(
    [0.7, 0.2, 0.5], (3, 1, 1, 1)
)


def get_values(results):
    return fk.summarize(results).set_index(["subset", "region", "metric"])["value"].sort_index()


def to_data_array(array, order=range(6)):
    dims = ("pair", "y", "x", "component")[: array.ndim]
    return xr.DataArray(array, {"pair": list("abcdef")}, dims).isel(pair=list(order))


@pytest.mark.slow
def test_spring_scorer_results_reopen_with_files(get_sample):
    data, predictions = get_sample("spring")
    ground_truth = fk.open_dataset("spring", data).isel(pair=0)
    scorer = fk.Scorer("spring")
    flow = fk.open_predictions("spring", data, predictions["dis"]).isel(pair=0)
    scorer.update(flow.flow, ground_truth, labels={"id": ground_truth.pair.item()})
    reopened = fk.reopen(scorer.results(), data=data, pred=predictions["dis"])
    assert fk.ScoredFiles(reopened).sample(1) == [ground_truth.pair.item()]


def test_scorer_rejects_mci_of_window_vectors():
    grid = (("y", "x"), np.ones((2, 2)))
    vectors = xr.Dataset({"u": grid, "v": grid, "chc": grid}, {"y": [8, 16], "x": [8, 24]})
    with pytest.raises(fk.InputError, match=r"MCI.*dense"):
        fk.Scorer("custom", metrics="mci", y_axis="down").update(
            vectors, synthetic.create_flow(1), images=synthetic.create_shifted_frames(1, 0)
        )


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", ["sintel", "kitti2015", "mhof"])
def test_scorer_matches_directory_scores(get_sample, benchmark):
    data, predictions = get_sample(benchmark)
    ground_truth = fk.open_dataset(benchmark, data)
    flows = fk.open_predictions(benchmark, data, predictions["dis"])
    scorer = fk.Scorer(benchmark, "dis")
    for index in range(ground_truth.sizes["pair"]):
        pair = ground_truth.isel(pair=index)
        prediction = flows.isel(pair=index)
        scorer.update(
            prediction["flow"].fillna(0),
            pair["flow"],
            regions={name: pair[name] for name in ("occluded", "foreground", "parts") if name in pair},
            uncertainty=prediction.get("uncertainty"),
            images=(pair["image1"], pair["image2"]) if benchmark == "mhof" else None,
            labels={name: pair[name].item() for name in ("pass", "scene", "sequence") if name in pair.coords},
        )
    expected = fk.summarize(fk.evaluate(benchmark, data, {"dis": predictions["dis"]}))
    pd.testing.assert_frame_equal(fk.summarize(scorer.results()), expected, rtol=1e-5)


def test_batches_layouts_and_tensors_match_oracle():
    unbatched = fk.Scorer("kitti2015")
    batched = fk.Scorer("kitti2015")
    for index in range(6):
        unbatched.update(
            FLOWS[index],
            GROUND_TRUTHS[index][None],
            VALID[index],
            regions={"occ": OCCLUDED[index], "custom": UNCERTAINTY[index]},
        )
    tensors = [
        FakeTensor(np.ascontiguousarray(array.transpose(0, 3, 1, 2)), "bfloat16") for array in (FLOWS, GROUND_TRUTHS)
    ]
    batched.update(
        *tensors, valid=FakeTensor(VALID[:, None].astype("f4")), regions={"noc": ~OCCLUDED, "custom": UNCERTAINTY}
    )
    actual = get_values(batched.results())
    pd.testing.assert_series_equal(get_values(unbatched.results()), actual)
    for region, mask in {"all": VALID, "occ": VALID & OCCLUDED, "custom": VALID & UNCERTAINTY}.items():
        pairs = list(zip(FLOWS, GROUND_TRUTHS, mask, strict=True))
        assert actual["all", region, "epe"] == pytest.approx(oracles.score_pairs("epe", pairs, "per-image"), rel=1e-6)
        assert actual["all", region, "fl"] == pytest.approx(oracles.score_pairs("fl", pairs, "pooled"), rel=1e-6)


def test_merge_combines_workers_and_counts_padded_pair_once():
    def create_scorer(rows):
        scorer = fk.Scorer("kitti2015")
        scorer.update(FLOWS[rows], GROUND_TRUTHS[rows], uncertainty=UNCERTAINTY[rows], labels={"id": rows})
        return pickle.loads(pickle.dumps(scorer))

    merged = fk.Scorer("kitti2015").merge(create_scorer([0, 2, 4, 0]), create_scorer([1, 3, 5]), fk.Scorer("kitti2015"))
    pd.testing.assert_series_equal(get_values(merged.results()), get_values(create_scorer(list(range(6))).results()))
    with pytest.raises(fk.InputError, match="benchmark"):
        merged.merge(fk.Scorer("sintel"))
    merged.update(FLOWS[1], GROUND_TRUTHS[1], uncertainty=UNCERTAINTY[0], labels={"id": 0})
    with pytest.raises(fk.InputError, match="id '0'"):
        merged.results()


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"prediction": FLOWS[:2]}, r"\b2\b.*\b6\b"),
        ({"prediction": FLOWS[:, :20]}, "20×40.*24×40"),
        ({"prediction": np.where(np.arange(6)[:, None, None, None] == 5, np.nan, FLOWS)}, "NaN"),
        ({"valid": VALID[0]}, "shape"),
        ({"uncertainty": UNCERTAINTY}, "uncertainty"),
        ({"regions": {"occ": OCCLUDED}}, "occ"),
        ({"labels": {"scene": ["a", "b"]}}, r"scene.*\b2\b.*\b6\b"),
    ],
)
def test_failed_update_adds_no_pairs(overrides, pattern):
    scorer = fk.Scorer("sintel")
    scorer.update(FLOWS, GROUND_TRUTHS)
    with pytest.raises(fk.InputError, match=pattern):
        scorer.update(**{"prediction": FLOWS, "truth": GROUND_TRUTHS} | overrides)
    assert scorer.results().sizes["pair"] == 6


def test_diagnostics_survive_buffer_reuse():
    scorer = fk.Scorer("sintel")
    buffer = np.empty_like(FLOWS)
    buffer[:] = FLOWS[..., ::-1]
    scorer.update(buffer, GROUND_TRUTHS)
    buffer[:] = FLOWS
    assert fk.check(scorer.results()).set_index("id").loc["vectors", "figures"]["option"] == "--repair swap"


@pytest.mark.parametrize(("labels", "has_interval"), [(None, False), ({"scene": list("abcdef")}, True)])
def test_sintel_interval_requires_scene_labels(labels, has_interval):
    scorer = fk.Scorer("sintel")
    scorer.update(FLOWS, GROUND_TRUTHS, labels=labels)
    assert fk.summarize(scorer.results())["low"].notna().any() == has_interval


def test_scorer_accepts_fit_and_pivpy_vectors():
    scorer = fk.Scorer("piv", fit="resize")
    scorer.update(create_flow(1, 1, (12, 10)), create_flow(4, 2))
    assert get_values(scorer.results())["all", "all", "epe"] == 0
    grid = np.ones((2, 3, 2))
    vectors = xr.Dataset(
        {"u": (("y", "x", "t"), 4 * grid), "v": (("y", "x", "t"), -2 * grid), "chc": (("y", "x", "t"), grid)}
    )
    scorer = fk.Scorer("piv", y_axis="up")
    scorer.update(vectors.assign_coords(y=[8, 16], x=[8, 16, 24]), np.stack([create_flow(4, 2), create_flow(4, 3)]))
    assert get_values(scorer.results())["all", "all", "epe"] == 0.5


def test_empty_scorer_raises():
    with pytest.raises(fk.InputError, match="no pairs"):
        fk.Scorer("sintel").results()


def test_shuffled_pairs_are_aligned_by_label():
    plain = fk.Scorer("sintel")
    shuffled = fk.Scorer("sintel")
    scenes = np.array(list("xxyyzz"))
    plain.update(
        FLOWS, GROUND_TRUTHS, VALID, regions={"occ": OCCLUDED}, uncertainty=UNCERTAINTY, labels={"scene": scenes}
    )
    shuffled.update(
        to_data_array(FLOWS[..., ::-1], [5, 4, 3, 2, 1, 0]).assign_coords(component=["v", "u"]),
        to_data_array(GROUND_TRUTHS).assign_coords(component=["u", "v"]),
        to_data_array(VALID, [1, 0, 2, 3, 4, 5]),
        regions={"occ": to_data_array(OCCLUDED, [0, 2, 1, 3, 4, 5])},
        uncertainty=to_data_array(UNCERTAINTY, [3, 1, 2, 0, 4, 5]),
        labels={"scene": to_data_array(scenes, [4, 1, 2, 3, 0, 5])},
    )
    xr.testing.assert_equal(shuffled.results(), plain.results())


@pytest.mark.parametrize(("prediction_index", "ground_truth_index"), [([0, 1], [0, 2]), (0, 1), ([0], 1)])
def test_mismatched_pair_labels_are_rejected(prediction_index, ground_truth_index):
    with pytest.raises(fk.InputError, match="pair"):
        fk.Scorer("sintel").update(
            to_data_array(FLOWS).isel(pair=prediction_index), to_data_array(GROUND_TRUTHS).isel(pair=ground_truth_index)
        )


@pytest.mark.parametrize("fill_value", [0, -512])
def test_filled_sparse_ground_truth_requires_mask(fill_value):
    filled = np.where(VALID[..., None], GROUND_TRUTHS, fill_value)
    with pytest.raises(fk.InputError, match=r"\bvalid\b"):
        fk.Scorer("kitti2015").update(FLOWS, filled)
    masked = fk.Scorer("kitti2015")
    with_nan = fk.Scorer("kitti2015")
    masked.update(FLOWS, filled, VALID)
    with_nan.update(FLOWS, np.where(VALID[..., None], GROUND_TRUTHS, np.nan))
    pd.testing.assert_series_equal(get_values(masked.results()), get_values(with_nan.results()))


def test_real_sparse_ground_truth_requires_mask_only_on_sparse_benchmark(real):
    ground_truth = fk.read_flow(real / "kitti2015/training/flow_occ/000010_10.png")
    flow = fk.read_flow(real / "predictions/kitti2015/dis/000010_10.png")
    filled = ground_truth.flow.fillna(0)
    scorer = fk.Scorer("kitti2015")
    with pytest.raises(fk.InputError, match=r"\bvalid\b"):
        scorer.update(flow, filled)
    scorer.update(flow, filled, ground_truth.valid)
    assert get_values(scorer.results())["all", "all", "fl"] == pytest.approx(10.09188)
    dense = fk.Scorer("mhof")
    dense.update(flow, filled)
    assert dense.results()["pixels"].sel(region="all") == ground_truth.valid.size


def test_scorer_rejects_few_unmasked_holes_but_accepts_zero_crossing():
    ramp = create_flow(np.arange(SIZE[1]) / 4)
    scorer = fk.Scorer("kitti2015")
    scorer.update(ramp, ramp)
    assert scorer.compute()["epe/all"] == 0

    with_holes = ramp.copy()
    with_holes[5:8, 20:24] = 0
    with pytest.raises(fk.InputError, match=r"\(0, 0\).*valid"):
        scorer.update(ramp, with_holes)


def test_custom_occ_region_adds_noc():
    is_occluded = np.indices((4, 6))[1] < 2
    scorer = fk.Scorer("custom")
    scorer.update(is_occluded[..., None] * [3.0, 4.0], np.zeros((4, 6, 2)), regions={"occ": is_occluded})
    assert fk.scores(scorer.results()).epe.sel(region=["noc", "occ"]).values.ravel().tolist() == [0, 5]


def test_batch_of_large_pairs_equals_single_updates():
    ground_truths = np.array([synthetic.create_random_flow(seed, size=(256, 256)) for seed in range(5)])
    predictions = ground_truths + np.float32(0.1) * np.arange(1, 6, dtype=np.float32)[:, None, None, None]
    predictions[3] *= -1
    batched, single = fk.Scorer("sintel"), fk.Scorer("sintel")
    batched.update(predictions, ground_truths)
    for prediction, ground_truth in zip(predictions, ground_truths, strict=True):
        single.update(prediction, ground_truth)
    assert batched.results().identical(single.results())
    assert (batched.results()["fault"] != "").values.tolist() == [[False, False, False, True, False]]

    predictions[4, 0, 0] = np.nan
    with pytest.raises(fk.InputError, match=r"NaN.*1 pixel"):
        batched.update(predictions, ground_truths)
    assert batched.results().sizes["pair"] == 5
