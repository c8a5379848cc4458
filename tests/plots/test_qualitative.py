"""The gallery of frames, flow fields and error maps."""

import itertools
import re

import numpy as np
import pytest
from support import oracles, synthetic
from support.report_inputs import get_sample_results
from support.reports import get_pdf_width, normalize_label

import flowkit as fk

pytestmark = pytest.mark.slow


@pytest.fixture
def comparison(tmp_path):
    """Results, ground truths and predictions. The method ours beats base on a, and loses on c, most in one patch."""
    ground_truths = {name: synthetic.create_random_flow(seed, 10 + seed) for seed, name in enumerate("abc")}
    errors = {"ours": {"a": 0.5, "b": 1.9, "c": 3.0}, "base": {"a": 4.0, "b": 2.0, "c": 1.0}}
    flows = {
        method: {name: ground_truths[name] + synthetic.create_flow(values[name]) for name in ground_truths}
        for method, values in errors.items()
    }
    flows["ours"]["c"][10:16, 30:36] += 5
    data = synthetic.write_custom(tmp_path / "data", ground_truths, [synthetic.create_shifted_frames(0, 0)] * 3)
    directories = {method: synthetic.write_predictions(tmp_path / method, values) for method, values in flows.items()}
    return fk.evaluate("custom", data, directories), ground_truths, flows


def get_texts(ax):
    return [text.get_text() for text in ax.texts]


def test_gallery_shows_pixels_and_scores_of_each_pair(comparison, tmp_path):
    results, ground_truths, flows = comparison
    figure = fk.plots.gallery(results, ["c", "a"], zoom={"c": (28, 8, 10, 9)}, cmap="gray")
    grid = np.reshape(figure.axes[:12], (2, 6))
    titles = [normalize_label(ax.get_title()) for ax in grid[0]]
    assert titles == ["frame", "ground truth", "ours", "base", "error, ours", "error, base"]
    for row, pair in zip(grid, "ca", strict=True):
        limit = fk.plots.flow_limit(ground_truths[pair])
        assert pair in get_texts(row[0]) and f"rim {limit:g} px" in get_texts(row[1])
        np.testing.assert_array_equal(row[0].images[0].get_array(), synthetic.create_shifted_frames(0, 0)[0][..., ::-1])
        for index, method in enumerate(flows):
            errors = oracles.compute_endpoint_error(flows[method][pair], ground_truths[pair])
            np.testing.assert_array_equal(
                row[2 + index].images[0].get_array(), fk.plots.flow_colours(flows[method][pair], limit)
            )
            np.testing.assert_allclose(row[4 + index].images[0].get_array(), errors, rtol=1e-5)
            assert float(get_texts(row[4 + index])[-1].split()[1]) == pytest.approx(errors.mean(), abs=0.006)
    error_images = [ax.images[0] for ax in grid[:, 4:].flat]
    assert len({(image.norm.vmax, image.cmap.name) for image in error_images}) == 1
    assert [image.colorbar is not None for image in error_images].count(True) == 1
    np.testing.assert_array_equal(
        grid[0, 4].child_axes[0].images[0].get_array(), error_images[0].get_array()[8:17, 28:38]
    )
    assert not grid[1, 4].child_axes

    figure.savefig(tmp_path / "figure.pdf")
    pdf = (tmp_path / "figure.pdf").read_bytes()
    assert (get_pdf_width(pdf), b"/Type3" in pdf) == (pytest.approx(496), False)
    assert len(re.findall(rb"/Width 40\s+/Height 24", pdf)) == 12


def test_gallery_selects_gains_losses_and_zoom_box(comparison):
    results, _, _ = comparison

    def get_pair_ids(figure):
        return [pattern for ax in figure.axes for pattern in get_texts(ax) if pattern in ("a", "b", "c")]

    assert get_pair_ids(fk.plots.gallery(results, "gains", baseline="base")) == ["a", "b"]
    losses = fk.plots.gallery(results, "losses", baseline="base", zoom=True)
    assert get_pair_ids(losses) == ["c"]
    assert losses.axes[0].patches[0].get_bbox().bounds == (29.5, 9.5, 6, 6)
    single_method = fk.plots.gallery(results, methods=["base"], count=1)
    assert (get_pair_ids(single_method), 72.27 * single_method.get_figwidth()) == (["a"], pytest.approx(237))
    invalid_options = {
        "`baseline": {"pairs": "gains"},
        "pair 'd'": {"pairs": ["d"]},
        r"zoom.*30, 0, 20, 5": {"zoom": (30, 0, 20, 5)},
    }
    for pattern, options in invalid_options.items():
        with pytest.raises(fk.InputError, match=pattern):
            fk.plots.gallery(results, **options)


@pytest.mark.parametrize("benchmark", ["kitti2015", "spring", "mhof", "piv"])
def test_gallery_supports_benchmark(benchmark):
    figure = fk.plots.gallery(get_sample_results(benchmark), zoom=True, count=1)
    assert len(figure.axes) == 8 + 2
    assert "Synthetic" in figure.texts[0].get_text()


def test_gallery_titles_do_not_overlap():
    results = get_sample_results("sintel")
    names = [f"a method with the long name {index}" for index in range(results.sizes["estimator"])]
    figure = fk.plots.gallery(results.assign_coords(estimator=names), results.pair[:1], np.array(names), width="column")
    titles = [ax.title.get_window_extent() for ax in figure.axes[: 2 + 2 * len(names)]]
    assert all(left.x1 < right.x0 for left, right in itertools.pairwise(titles))
    assert max(title.y1 for title in titles) <= figure.bbox.y1


@pytest.mark.parametrize(
    "options",
    [
        {"pairs": 3},
        {"count": 1.5},
        {"width": -1},
        {"zoom": ("a", 1, 2, 3)},
        {"zoom": (np.nan, 1, 2, 3)},
        {"error_limit": -1},
    ],
)
def test_gallery_rejects_invalid_options(options):
    with pytest.raises(fk.InputError):
        fk.plots.gallery(get_sample_results("sintel"), **options)


def test_gallery_draws_missing_frames_grey(tmp_path):
    data = synthetic.write_custom(tmp_path / "data", {"a": synthetic.create_flow(1)})
    results = fk.evaluate(
        "custom", data, synthetic.write_predictions(tmp_path / "ours", {"a": synthetic.create_flow(2)})
    )
    figure = fk.plots.gallery(results)
    assert (figure.axes[0].images[0].get_array() == 150).all()
