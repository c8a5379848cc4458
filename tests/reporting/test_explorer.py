"""The interactive explorer, controlled through its widgets."""

import html
import re
import shutil

import cv2
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backend_bases import MouseEvent
from support import synthetic
from support.report_inputs import get_sample_results
from support.reports import normalize_label

import flowkit as fk
from flowkit.metrics.registry import METRICS

pytestmark = pytest.mark.slow


def evaluate_sample(benchmark, sample, **options):
    """Evaluate the dense method dis of `sample` and, if it has one, its window-based method correlation."""
    data, predictions = sample
    selected = {method: path for method, path in predictions.items() if method in ("dis", "correlation")}
    return fk.evaluate(benchmark, data, selected, **options)


def get_images(explorer):
    if explorer.viewer.canvas.layout.display == "none":
        return {}
    return {normalize_label(name): np.array(ax.images[0].get_array()) for name, ax in explorer.viewer.axes.items()}


def get_scale_labels(explorer):
    return re.findall(r"(?:flow:|≥) \S+ px", explorer.children[-1].value)


def get_listed_pairs(explorer):
    return [pair for _, pair in explorer.pair.options]


def read_probe(explorer, x, y):
    """Move the pointer to (`x`, `y`) in the first panel, and return the probe's lines."""
    viewer = explorer.viewer
    viewer.axes["frame"].apply_aspect()
    event = MouseEvent("motion_notify_event", viewer.canvas, *viewer.axes["frame"].transData.transform((x, y)))
    viewer.canvas.callbacks.process(event.name, event)
    return html.unescape(explorer.probe.value).splitlines()


@pytest.fixture(scope="module")
def sintel():
    return get_sample_results("sintel")


def test_explorer_opens_worst_pair_of_best_method_and_sorts_by_region(sintel):
    explorer = fk.explore(sintel)
    epe = (sintel["error"] / sintel["pixels"]).sel({"estimator": "dis"})
    assert (explorer.method.value, explorer.pair.index) == ("dis", 0)
    for region in ("all", "occ"):
        explorer.region.value = region
        assert (np.diff(epe.sel(region=region, pair=get_listed_pairs(explorer))) <= 0).all()


def test_method_change_keeps_pair_and_scales(sintel):
    explorer = fk.explore(sintel)
    explorer.pair.index = 7
    pair, before, limits = explorer.pair.value, get_images(explorer), get_scale_labels(explorer)
    explorer.method.value = "zero"
    after = get_images(explorer)
    assert explorer.pair.value == pair
    assert len(limits) == 2 and get_scale_labels(explorer) == limits
    assert np.array_equal(before["ground truth"], after["ground truth"])
    assert (after["method flow"] == 255).all()
    assert before.keys() - after.keys() == {"uncertainty"}


def test_buttons_step_rank_within_bounds(sintel):
    explorer = fk.explore(sintel)
    worst, worse, better = explorer.children[1].children[2:5]
    for button, index in ((worse, 0), (better, 1), (better, 2), (worse, 1), (better, 2), (worst, 0)):
        button.click()
        assert explorer.pair.index == index
        assert f">{get_listed_pairs(explorer)[index]}<" in explorer.sheet.value


@pytest.mark.parametrize(
    ("benchmark", "options"),
    [
        *((name, {}) for name in ("sintel", "kitti2015", "kitti2012", "shof", "spring")),
        ("mhof", {"convention": "humanflow"}),
        ("sintel", {"boundaries": True, "vectors_at": "midpoint"}),
        ("piv", {"only": {"flow_type": "mixing"}, "compare": "centres"}),
        ("piv", {"only": {"flow_type": "mixing"}, "compare": "window", "window": 32}),
        ("piv", {"only": {"flow_type": "mixing"}, "compare": "dense"}),
    ],
)
def test_selection_and_error_map_reproduce_displayed_score(get_sample, benchmark, options):
    results = evaluate_sample(benchmark, get_sample(benchmark), **options)
    explorer = fk.explore(results)
    explorer.rank.value = 2
    expected = fk.scores(results, by="pair").epe.sel(pair=explorer.pair.value)
    for method in explorer.method.options:
        explorer.method.value = method
        for _, region in explorer.region.options[:14]:
            explorer.region.value = region
            epe = expected.sel(estimator=method, region=region).item()
            ground_truth, prediction = explorer.selection()
            assert fk.metrics.epe(prediction, ground_truth) == pytest.approx(epe, rel=1e-4, nan_ok=True), (
                method,
                region,
            )
            errors = np.ma.masked_invalid(explorer.viewer.panels["method error"].values)
            assert np.ma.filled(errors.mean(), np.nan) == pytest.approx(epe, rel=1e-4, nan_ok=True)
    ax = fk.plots.scalar(fk.metrics.per_pixel(prediction, ground_truth))
    assert ax.get_title().replace("\n", " ") == f"{explorer.pair.value}, {method}"  # a long title is wrapped
    pyplot.close(ax.figure)


@pytest.fixture
def comparison(tmp_path):
    """An explorer with the baseline base. The method ours has its highest EPE on a, and its largest loss on c."""
    frames = synthetic.create_shifted_frames(2, 0)
    ground_truths = dict.fromkeys("abc", synthetic.create_flow(2))
    ours = {"a": synthetic.create_flow(9), "b": synthetic.create_flow(2.5), "c": synthetic.create_flow(2)}
    ours["c"][10:20, 20:40] += [3, 4]
    base = {"a": synthetic.create_flow(10), "b": synthetic.create_flow(2.375), "c": synthetic.create_flow(2.25)}
    directories = {
        "ours": synthetic.write_predictions(tmp_path / "ours", ours),
        "base": synthetic.write_predictions(tmp_path / "base", base),
    }
    return fk.explore(
        fk.evaluate("custom", synthetic.write_custom(tmp_path / "data", ground_truths, [frames] * 3), directories),
        "base",
    )


def test_baseline_ranks_by_loss_and_adds_signed_difference(comparison):
    assert [label for label, _ in comparison.pair.options] == ["c: +0.792 px", "b: +0.125 px", "a: −1.000 px"]
    assert "ours: EPE 1.042 px · base: EPE 0.250 px" in comparison.sheet.value
    difference = comparison.viewer.panels["difference"]
    assert (difference.sel(x=30, y=15), difference.sel(x=3, y=3)) == (4.75, -0.25)
    worse, better = get_images(comparison)["difference"][[15, 3], [30, 3]].astype(int)
    assert worse[0] > worse[2] and better[2] > better[0]
    comparison.baseline.label = "none"
    assert comparison.baseline.index == 0
    assert get_listed_pairs(comparison) == ["a", "c", "b"] and "difference" not in get_images(comparison)


def test_probe_is_cleared_by_pair_change_and_beyond_image(comparison):
    hint = comparison.probe.value.splitlines()
    assert read_probe(comparison, 30, 15) == [
        "ours at x = 30, y = 15: (5.00, 4.00), ground truth (2.00, 0.00), error 5.00 px",
        "base at x = 30, y = 15: (2.25, 0.00), ground truth (2.00, 0.00), error 0.25 px",
    ]
    comparison.rank.value = 2
    assert comparison.probe.value.splitlines() == hint

    comparison.viewer.axes["frame"].set(xlim=(20, 60), ylim=(40, 10))
    for x, y in [(39.6, 15), (30, 23.6), (5, 15)]:  # the last is outside the axes
        assert read_probe(comparison, 39.4, 23.4)[0].startswith("ours at x = 39, y = 23: (2.50, 0.00)")
        assert read_probe(comparison, x, y) == hint


@pytest.mark.parametrize(
    ("benchmark", "options"),
    [
        ("kitti2015", {"metrics": ["wauc", "mci", "ause/occ"]}),
        ("shof", {}),
        ("piv", {"only": {"flow_type": "mixing"}, "metrics": ["bias_u"]}),
    ],
)
def test_every_metric_sorts_pairs_worst_first(get_sample, benchmark, options):
    results = evaluate_sample(benchmark, get_sample(benchmark), **options)
    scores = fk.scores(results, by="pair").sel(estimator="dis")
    explorer = fk.explore(results)
    explorer.method.value = "dis"
    assert {metric for _, metric in explorer.metric.options} == set(scores) & set(METRICS)
    for _, metric in explorer.metric.options:
        explorer.metric.value = metric
        explorer.region.index = len(explorer.region.options) // 2
        values = scores[metric].sel(region=explorer.region.value, pair=get_listed_pairs(explorer)).dropna("pair")
        losses = {"higher": -values, "nearer 0": abs(values)}.get(METRICS[metric].better, values)
        assert (np.diff(losses) <= 0).all(), metric
        assert sum(": no " not in label for label, _ in explorer.pair.options) == len(values), metric
        assert "method error" in get_images(explorer), explorer.sheet.value


def test_metric_change_keeps_region_only_if_metric_has_it(sintel):
    explorer = fk.explore(sintel, "zero")
    explorer.region.value = "occ"
    explorer.metric.value = "fl"
    assert explorer.region.value == "occ" and "dis: Fl-occ" in explorer.sheet.value
    explorer.metric.value = "ause"
    assert explorer.region.options == (("all", "all"),) and "zero: no AUSE" in explorer.sheet.value


def test_baseline_ranks_by_loss_in_metric_where_higher_is_better():
    data, predictions = fk.samples.example("kitti2015")
    results = fk.evaluate("kitti2015", data, predictions, metrics="wauc")
    explorer = fk.explore(results, "farneback")
    explorer.method.value, explorer.metric.value = "dis", "wauc"
    wauc = fk.scores(results, by="pair").wauc.sel(region=explorer.region.value)
    expected = (wauc.sel(estimator="dis") - wauc.sel(estimator="farneback")).to_series().sort_values()
    assert get_listed_pairs(explorer) == list(expected.index)
    labels = [label.split()[1].replace("−", "-") for label, _ in explorer.pair.options]
    assert list(map(float, labels)) == pytest.approx(list(expected), abs=0.006)


def test_frames_benchmark_sorts_by_mci_and_fb_error(tmp_path):
    video = fk.samples.example("sintel").data / "training/clean/synthetic_1"
    directories = {
        method: fk.predict(method, "frames", video, tmp_path / method, with_backward=True) for method in ("dis", "zero")
    }
    results = fk.evaluate("frames", video, directories)
    explorer = fk.explore(results, "zero")
    assert list(get_images(explorer)) == ["frame", "method flow", "baseline flow"]
    assert read_probe(explorer, 30, 15)[1] == "zero at x = 30, y = 15: (0.00, 0.00)"
    for metric in ("mci", "fb_error"):
        explorer.metric.value = metric
        scores = fk.scores(results, by="pair")[metric].sel(region="all", pair=get_listed_pairs(explorer))
        assert (np.diff(scores.sel(estimator="dis") - scores.sel(estimator="zero")) < 0).all()
    explorer.frame.value = "frame 2, warped"
    data, prediction = explorer.selection()
    assert np.array_equal(prediction.flow, cv2.readOpticalFlow(str(tmp_path / f"dis/{explorer.pair.value}.flo")))
    assert "image1" in data and "flow" not in data


def test_probe_names_window_centre_without_ground_truth(tmp_path):
    frames = [synthetic.create_shifted_frames(2, 0, size=(64, 96))]
    data = synthetic.write_custom(tmp_path / "data", {"a": synthetic.create_flow(2)}, frames)
    (data / "pairs.csv").write_text("id,image1,image2\na,image1/a.png,image2/a.png\n")
    results = fk.evaluate("piv", data, fk.predict("correlation", "piv", data, tmp_path / "windows"))
    explorer = fk.explore(results)
    for _, metric in explorer.metric.options:
        explorer.metric.value = metric
        (line,) = read_probe(explorer, 45, 30)
        assert re.fullmatch(r"windows in the window centred at x = 47.5, y = 31.5: \(\S+, \S+\)", line)


def test_frame_toggle_and_shared_zoom(comparison):
    viewer = comparison.viewer
    frame1 = get_images(comparison)["frame"]
    comparison.frame.value = "frame 2, warped"
    is_changed = (get_images(comparison)["frame"] != frame1).any(axis=-1)
    assert not is_changed[:10, :36].any() and is_changed[10:20, 20:30].mean() > 0.9

    viewer.axes["difference"].set(xlim=(21.5, 31.5), ylim=(17.5, 11.5))
    comparison.region.value = "all"
    comparison.method.value = "base"
    comparison.method.value = "ours"
    assert {ax.get_xlim() for ax in viewer.axes.values()} == {(21.5, 31.5)}
    assert len(np.unique(get_images(comparison)["method error"].reshape(-1, 3), axis=0)) == 1
    comparison.rank.value = 2
    assert {ax.get_xlim() for ax in viewer.axes.values()} == {(-0.5, 39.5)}


def test_pair_dropdown_lists_200_of_146020_pairs(tmp_path):
    """All pair ids refer to three prediction files, so only three pairs are evaluated."""
    pair_count = 146_020
    data = synthetic.write_custom(tmp_path / "data", {f"p{row}": synthetic.create_flow(1) for row in range(3)})
    synthetic.write_predictions(
        tmp_path / "ours", {f"e{error}": synthetic.create_flow(1 + error) for error in range(3)}
    )
    table = tmp_path / "ours.csv"

    def write_tables(errors):
        (data / "pairs.csv").write_text("id,flow\n" + "".join(f"p{row},flow/p0.flo\n" for row in range(len(errors))))
        table.write_text("id,file\n" + "".join(f"p{row},ours/e{error}.flo\n" for row, error in enumerate(errors)))

    write_tables([0, 1, 2])
    results = fk.evaluate("custom", data, table)
    errors = np.arange(pair_count) % 2
    errors[100_000] = 2
    write_tables(errors)
    explorer = fk.explore(results.isel(pair=errors).assign_coords(pair=[f"p{row}" for row in range(pair_count)]))
    assert explorer.pair.value == "p100000" and len(explorer.pair.options) == 200
    explorer.pair.value = "p146018"
    assert explorer.rank.value == pair_count and "EPE 0.000 px" in explorer.sheet.value
    assert explorer.pair.label == "p146018: EPE 0.000 px"
    explorer.rank.value = 2
    assert explorer.pair.value == "p1" and len(explorer.pair.options) == 200


def test_pairs_with_empty_region_sort_last():
    explorer = fk.explore(get_sample_results("shof"))
    explorer.region.value = "s3-10"
    is_empty = [label.endswith("no EPE") for label, _ in explorer.pair.options]
    assert is_empty == sorted(is_empty)
    explorer.region.value = "s10+"
    explorer.pair.index = len(is_empty) - 1
    assert "no EPE" in explorer.sheet.value
    assert (get_images(explorer)["method error"] == 150).all()


def test_images_apply_repair_option():
    data, predictions = fk.samples.example("kitti2015")
    plain, swapped = (
        fk.explore(fk.evaluate("kitti2015", data, predictions["dis"], repair=repair)) for repair in ((), "swap")
    )
    swapped.pair.value = plain.pair.value
    assert np.array_equal(get_images(plain)["ground truth"], get_images(swapped)["ground truth"])
    assert not np.array_equal(get_images(plain)["method flow"], get_images(swapped)["method flow"])


def test_names_are_escaped_and_missing_file_is_reported(tmp_path):
    data, predictions = fk.samples.example("kitti2015")
    directory = shutil.copytree(predictions["zero"], tmp_path / "zero")
    explorer = fk.explore(fk.evaluate("kitti2015", data, {"<i>x</i>": directory}))
    assert "&lt;i&gt;x" in explorer.sheet.value and "<i>" not in explorer.sheet.value
    assert read_probe(explorer, 5, 5)[0].startswith("<i>x</i> at") and "<i>" not in explorer.probe.value
    deleted = directory / f"{get_listed_pairs(explorer)[1]}.flo"
    deleted.unlink()
    explorer.pair.index = 1
    assert deleted.name in explorer.sheet.value and not get_images(explorer)
    explorer.pair.index = 2
    assert "method flow" in get_images(explorer)


def test_data_without_ground_truth_shows_frames_and_prediction(tmp_path):
    shutil.copytree(fk.samples.example("kitti2015").data / "training/image_2", tmp_path / "testing/image_2")
    model = fk.estimators.with_uncertainty(fk.estimators.zero)
    prediction_directory = fk.predict(model, "kitti2015", tmp_path, tmp_path / "saved", split="testing")
    explorer = fk.explore(fk.evaluate("kitti2015", tmp_path, prediction_directory, split="testing", metrics="mci"))
    assert list(get_images(explorer)) == ["frame", "method flow", "uncertainty"]


def test_missing_frames_are_drawn_grey(tmp_path):
    data = synthetic.write_custom(tmp_path / "data", {"a": synthetic.create_flow(1)})
    results = fk.evaluate(
        "custom", data, synthetic.write_predictions(tmp_path / "ours", {"a": synthetic.create_flow(2)})
    )
    explorer = fk.explore(results)
    explorer.frame.value = "frame 2, warped"
    assert "no frames" in explorer.viewer.axes["frame"].get_title()
    assert (get_images(explorer)["frame"] == 150).all()


def test_scorer_results_raise_input_error():
    scorer = fk.Scorer("kitti2015")
    scorer.update(np.ones((5, 6, 2)), np.zeros((5, 6, 2)))
    with pytest.raises(fk.InputError, match="in memory"):
        fk.explore(scorer.results())


def test_selection_applies_prediction_options():
    results = evaluate_sample("kitti2015", fk.samples.example("kitti2015"), scale={"dis": 0.9})
    explorer = fk.explore(results)
    explorer.method.value, explorer.pair.value = "dis", "000005_10"
    ground_truth, prediction = explorer.selection()
    sums = results.sel({"estimator": "dis", "pair": "000005_10", "region": "all"})
    assert fk.metrics.epe(prediction, ground_truth) == pytest.approx((sums["error"] / sums["pixels"]).item())


@pytest.mark.parametrize("suffix", [".flo", "_uncertainty.npy"])
def test_modified_file_is_reported_and_identical_copy_is_not(suffix, tmp_path):
    data, predictions = fk.samples.example("kitti2015")
    directory = shutil.copytree(predictions["dis"], tmp_path / "dis")
    explorer = fk.explore(fk.evaluate("kitti2015", data, directory))
    changed, copied = (f"{pair}{suffix}" for pair in get_listed_pairs(explorer)[1:3])
    shutil.copy(predictions["farneback"] / changed, directory)
    shutil.copy(predictions["dis"] / copied, directory)
    explorer.pair.index = 1
    assert changed in explorer.sheet.value and "changed" in explorer.sheet.value and not get_images(explorer)
    with pytest.raises(fk.InputError, match="changed"):
        explorer.selection()
    explorer.pair.index = 2
    assert "method flow" in get_images(explorer)


def test_modified_mask_is_reported(tmp_path):
    data, predictions = fk.samples.example("sintel")
    copy = shutil.copytree(data, tmp_path / "data")
    explorer = fk.explore(fk.evaluate("sintel", copy, predictions["zero"], only={"pass": "clean"}))
    name = get_listed_pairs(explorer)[1].removeprefix("clean/")
    shutil.copy(copy / f"training/invalid/{name}.png", copy / f"training/occlusions/{name}.png")
    explorer.pair.index = 1
    assert "changed" in explorer.sheet.value


def test_selected_confidence_reproduces_ause_and_plots_have_titles():
    data, predictions = fk.samples.example("kitti2015")
    results = fk.evaluate("kitti2015", data, predictions["dis"], uncertainty_kind="confidence")
    explorer = fk.explore(results)
    ground_truth, prediction = explorer.selection()
    ause = fk.metrics.ause(fk.metrics.per_pixel(prediction, ground_truth), prediction.uncertainty)
    assert ause == pytest.approx(results.ause.sel(pair=explorer.pair.value).item())
    assert fk.plots.outliers(prediction, ground_truth).get_title() == f"{explorer.pair.value}, dis"
    pyplot.close("all")
    with pytest.raises(fk.InputError, match=r"pair.*nope"):
        explorer.pair.value = "nope"
