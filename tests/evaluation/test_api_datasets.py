"""`evaluate` returns the same scores on Datasets as on directories, whether they are lazy, loaded or edited."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import synthetic
from support.synthetic import SIZE, create_flow, create_random_flow

import flowkit as fk

pytestmark = pytest.mark.slow

STATES = {"lazy": lambda data: data, "loaded": lambda data: data.compute(), "dask": lambda data: data.chunk(pair=1)}


@pytest.fixture
def open_sample(get_sample):
    """Return a function that opens a sample's pairs and one method's predictions as lazy Datasets."""

    def open_datasets(benchmark, method="dis", **options):
        data, predictions = get_sample(benchmark)
        return fk.open_dataset(benchmark, data), fk.open_predictions(benchmark, data, predictions[method], **options)

    return open_datasets


def assert_same_scores(actual, expected):
    pd.testing.assert_frame_equal(fk.summarize(actual), fk.summarize(expected), rtol=1e-6)


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("benchmark", ["sintel", "kitti2015", "kitti2012", "shof", "mhof", "piv"])
def test_dataset_scores_equal_directory_scores(get_sample, open_sample, benchmark, state):
    if state == "dask":
        pytest.importorskip("dask.array")
    data, predictions = get_sample(benchmark)
    pairs, flows = (STATES[state](dataset.isel(pair=slice(1, 4))) for dataset in open_sample(benchmark))
    expected = fk.evaluate(benchmark, data, {"m": predictions["dis"]}, only={"id": pairs.pair.values})
    assert_same_scores(fk.evaluate(benchmark, pairs, {"m": flows}), expected)
    assert_same_scores(fk.evaluate(benchmark, pairs, {"m": predictions["dis"]}), expected)
    assert_same_scores(fk.evaluate(benchmark, data, {"m": flows}, allow_missing=True), expected)


def test_lazy_datasets_keep_files_windows_and_fingerprint(get_sample, open_sample, cli, tmp_path):
    data, predictions = get_sample("piv")
    pairs, flows = open_sample("piv", "correlation")
    results = fk.evaluate("piv", pairs, {"correlation": flows})
    xr.testing.assert_equal(results, fk.evaluate("piv", data, predictions["correlation"]))
    assert "method flow" in fk.explore(results).viewer.panels
    with pytest.raises(fk.InputError, match="interpolated"):
        fk.evaluate("piv", pairs, flows.compute())


def test_pairs_match_by_label_and_edits_apply(open_sample):
    pairs, flows = open_sample("kitti2015")
    expected = fk.scores(fk.evaluate("kitti2015", pairs, flows), by="pair")
    shuffled = fk.evaluate("kitti2015", pairs.isel(pair=[7, 2]), flows.isel(pair=slice(None, None, -1)))
    xr.testing.assert_equal(fk.scores(shuffled, by="pair").epe, expected.epe.isel(pair=[7, 2]))

    reordered = flows.isel(component=[1, 0]).transpose("component", "x", "pair", "y")
    xr.testing.assert_allclose(fk.scores(fk.evaluate("kitti2015", pairs, reordered), by="pair").epe, expected.epe)
    doubled = fk.evaluate("kitti2015", pairs, flows.assign(flow=2 * flows.flow))
    assert_same_scores(doubled, fk.evaluate("kitti2015", pairs, flows, scale=2))
    assert_same_scores(doubled, fk.evaluate("kitti2015", pairs, open_sample("kitti2015", scale=2)[1]))
    perfect = fk.scores(fk.evaluate("kitti2015", pairs, pairs.flow))
    assert perfect.epe.max() == 0

    renamed = flows.assign_coords(pair=flows.pair.values[::-1]).isel(pair=[4, 5])
    with pytest.raises(fk.InputError, match="8 of 10"):
        fk.evaluate("kitti2015", pairs, renamed)


def test_custom_crop_mask_region_and_label_apply(open_sample):
    pairs, flows = (dataset.isel(pair=slice(4)) for dataset in open_sample("sintel"))
    error = fk.metrics.per_pixel(flows, pairs)
    custom = pairs.assign(left=pairs.valid & (pairs.x < 50)).assign_coords(half=("pair", list("aabb")))
    scores = fk.scores(fk.evaluate("sintel", custom, flows), by="half").epe.squeeze()
    assert scores.sel(half="b", region="left") == pytest.approx(error[2:, :, :50].mean().item())

    cropped = fk.evaluate("sintel", pairs.isel(x=slice(20, 70)), flows)
    assert fk.scores(cropped).epe.sel(region="all").item() == pytest.approx(error[..., 20:70].mean().item())
    assert "cropped or edited" in fk.table(cropped).to_text()
    masked = fk.evaluate("sintel", pairs.assign(valid=custom.left), flows)
    assert fk.scores(masked).epe.sel(region="all").item() == pytest.approx(error[..., :50].mean().item())
    with pytest.raises(fk.InputError, match="'x'"):
        fk.evaluate("sintel", pairs.isel(x=slice(20, 70)), flows.isel(x=slice(50)))


def test_loaded_datasets_keep_holes_and_partial_ground_truth(tmp_path):
    (pair,) = synthetic.write_kitti(tmp_path, [create_random_flow(0)])
    (tmp_path / f"training/flow_occ/{pair}.png").unlink()
    synthetic.write_array(tmp_path / f"pred/{pair}.png", create_random_flow(1), np.indices(SIZE)[1] % 4 > 0)
    pairs = fk.open_dataset("kitti2012", tmp_path).compute()
    flows = fk.open_predictions("kitti2012", tmp_path, tmp_path / "pred").compute()
    results = fk.evaluate("kitti2012", pairs, {"pred": flows})
    assert_same_scores(results, fk.evaluate("kitti2012", tmp_path, tmp_path / "pred"))
    assert fk.scores(results)["yield"].sel(region="noc").item() == 75


def test_constructed_datasets_and_single_files_are_scored(open_sample, tmp_path):
    ground_truth = xr.Dataset({"flow": (("pair", "component", "y", "x"), np.zeros((2, 2, 5, 6)))})
    assert (
        fk.scores(fk.evaluate("custom", ground_truth, ground_truth.flow + np.array([3, 4])[:, None, None])).epe.item()
        == 5
    )
    files = [fk.read_flow(synthetic.write_array(tmp_path / f"{u}.flo", create_flow(u))) for u in (1, 3)]
    assert fk.scores(fk.evaluate("custom", *files)).epe.item() == 2
    pairs, flows = open_sample("sintel")
    one = fk.evaluate("sintel", pairs.isel(pair=3), flows.isel(pair=3))
    assert_same_scores(one, fk.evaluate("sintel", pairs.isel(pair=[3]), flows))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pairs, flows: fk.evaluate("kitti2012", pairs, flows), "kitti2015/training"),
        (lambda pairs, flows: fk.evaluate("kitti2015", pairs, flows, split="testing"), "kitti2015/testing"),
        (lambda pairs, flows: fk.evaluate("kitti2015", pairs, flows.isel(pair=[0])), "allow_missing=True"),
        (lambda pairs, flows: fk.evaluate("kitti2015", pairs, flows.drop_vars("flow")), "variable.*flow"),
        (lambda pairs, flows: fk.evaluate("kitti2015", pairs, flows, frame_offset=1), "frame_offset"),
        (lambda pairs, flows: fk.evaluate("kitti2015", pairs, flows.where(flows.x > 0)), "NaN"),
        (lambda pairs, flows: fk.evaluate("kitti2015", pairs.flow.fillna(0), flows), "sparse"),
        (lambda pairs, flows: fk.evaluate("kitti2015", pairs, flows.flow.values), "Scorer"),
        (lambda pairs, flows: fk.evaluate("kitti2015", pairs.compute(), flows, hash=True), "hash"),
    ],
)
def test_inconsistent_datasets_are_rejected(open_sample, call, message):
    with pytest.raises(fk.InputError, match=message):
        call(*open_sample("kitti2015"))


def test_predictions_of_other_benchmark_are_rejected(open_sample):
    pairs, _ = open_sample("kitti2015")
    _, flows = open_sample("kitti2012")
    with pytest.raises(fk.InputError, match="kitti2012"):
        fk.evaluate("kitti2015", pairs, flows)


@pytest.mark.parametrize("benchmark", ["sintel", "kitti2015", "kitti2012"])
def test_real_loaded_datasets_match_directory_scores(real, benchmark):
    directory = real / "predictions" / benchmark / ("lk" if benchmark == "kitti2012" else "dis")
    pairs = fk.open_dataset(benchmark, real / benchmark).compute()
    flows = fk.open_predictions(benchmark, real / benchmark, directory).compute()
    assert_same_scores(
        fk.evaluate(benchmark, pairs, {"m": flows}), fk.evaluate(benchmark, real / benchmark, {"m": directory})
    )


@pytest.mark.parametrize("state", ["lazy", "loaded"])
def test_pixel_and_component_labels_are_applied(get_sample, open_sample, state):
    data, predictions = get_sample("sintel")
    pairs, flows = (STATES[state](dataset.isel(pair=[0, 1])) for dataset in open_sample("sintel"))
    expected = fk.evaluate("sintel", pairs, {"dis": flows})
    stretched = [dataset.assign_coords(x=2.0 * dataset.x) for dataset in (pairs, flows)]
    assert_same_scores(fk.evaluate("sintel", stretched[0], {"dis": stretched[1]}), expected)
    flipped_rows = {"y": slice(None, None, -1)}
    assert_same_scores(fk.evaluate("sintel", pairs.isel(flipped_rows), predictions["dis"]), expected)
    assert_same_scores(fk.evaluate("sintel", data, {"dis": flows.isel(flipped_rows)}, allow_missing=True), expected)
    swapped = fk.evaluate("sintel", pairs, flows.assign_coords(component=["v", "u"]))
    assert_same_scores(swapped, fk.evaluate("sintel", pairs, flows, repair="swap"))

    halved = flows.flow.coarsen(x=2, y=2).mean() / 2
    epes = [
        fk.scores(results).epe.sel(region="all").item()
        for results in (fk.evaluate("sintel", pairs, halved, fit="resize"), expected)
    ]
    assert epes[0] == pytest.approx(epes[1], rel=0.05)
    with pytest.raises(fk.InputError, match="cropped"):
        fk.evaluate("sintel", pairs.isel(x=slice(50, None)), predictions["dis"], fit="resize")


@pytest.mark.parametrize("benchmark", ["kitti2015", "mhof"])
def test_edited_ground_truth_is_marked_and_not_merged(open_sample, benchmark):
    pairs, flows = (dataset.isel(pair=[0, 1]) for dataset in open_sample(benchmark))
    from_files = fk.evaluate(benchmark, pairs, {"files": flows})
    with_region = pairs.assign(left=pairs.valid & (pairs.x < 50)).where(pairs.frame >= 0, drop=True)
    assert "left" in fk.evaluate(benchmark, with_region, flows).region
    assert "edited" not in fk.table(fk.merge([from_files, fk.evaluate(benchmark, pairs.compute(), flows)])).to_text()

    for edited in (
        pairs.assign(flow=-pairs.flow),
        pairs.where(pairs.x < 99, 0),
        pairs.assign(image2=pairs.image2 // 2),
    ):
        results = fk.evaluate(benchmark, edited, flows)
        assert "cropped or edited" in fk.table(results).to_text()
        with pytest.raises(fk.InputError, match="truth"):
            fk.merge([from_files, results])


@pytest.mark.parametrize("benchmark", ["sintel", "kitti2015"])
def test_netcdf_round_trip_preserves_scores(open_sample, benchmark, tmp_path):
    datasets = [dataset.isel(pair=[0, 1, 2]) for dataset in open_sample(benchmark)]
    for index, dataset in enumerate(datasets):
        dataset.to_netcdf(tmp_path / f"{index}.nc")
    reloaded = [xr.load_dataset(tmp_path / f"{index}.nc") for index in (0, 1)]
    options = {"metrics": "mci"}
    assert_same_scores(fk.evaluate(benchmark, *reloaded, **options), fk.evaluate(benchmark, *datasets, **options))
