"""Regions that are computed by a function: `textureless=True` and the keyword `regions`."""

import shlex
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from support import oracles, synthetic
from support.synthetic import SIZE, create_random_flow

import flowkit as fk
from flowkit.results.provenance import format_command

IDS = ("first", "second", "third")


def find_textureless_exactly(frame):
    """Return the textureless mask by the documented definition, pixel by pixel in rational arithmetic."""
    grey = frame.astype(object) @ [Fraction("0.299"), Fraction("0.587"), Fraction("0.114")]
    is_flat = np.zeros(SIZE, bool)
    for y, x in np.ndindex(SIZE):
        top, bottom = max(y - 1, 0), min(y + 1, SIZE[0] - 1)
        left, right = max(x - 1, 0), min(x + 1, SIZE[1] - 1)
        gradient_y = (grey[bottom, x] - grey[top, x]) / (bottom - top)
        gradient_x = (grey[y, right] - grey[y, left]) / (right - left)
        is_flat[y, x] = gradient_x**2 + gradient_y**2 < 4
    mask = [is_flat[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].all() for y, x in np.ndindex(SIZE)]
    return np.reshape(mask, SIZE)


def create_frame(seed):
    """Return weak colour noise, with a grey ramp whose gradient equals the threshold in the top rows."""
    frame = np.random.default_rng(seed).integers(100, [104, 104, 112], (*SIZE, 3)).astype(np.uint8)
    frame[:6] = 2 * np.arange(SIZE[1])[:, None] + seed
    return frame


def is_brighter(image1, image2, threshold=0):
    return (image2 - image1)[..., 2] > threshold


def is_moving_left(ground_truth):
    return ground_truth[..., 0] < 0


@pytest.fixture
def run(tmp_path):
    ground_truths = [create_random_flow(seed) for seed in range(3)]
    ground_truths[0][10:14] = np.nan
    flows = [create_random_flow(seed + 10) for seed in range(3)]
    frames = [(create_frame(seed), create_frame(seed + 10)) for seed in range(3)]
    bgr_frames = [(image1[..., ::-1], image2[..., ::-1]) for image1, image2 in frames]
    data = synthetic.write_custom(tmp_path / "data", dict(zip(IDS, ground_truths, strict=True)), bgr_frames)
    predictions = synthetic.write_predictions(tmp_path / "ours", dict(zip(IDS, flows, strict=True)))

    def evaluate(name="ours", **options):
        return fk.evaluate("custom", data, {name: predictions}, **options)

    return SimpleNamespace(ground_truths=ground_truths, flows=flows, frames=frames, data=data, evaluate=evaluate)


def assert_region_matches_masks(results, run, region, masks):
    masks = [mask & np.isfinite(flow[..., 0]) for mask, flow in zip(masks, run.ground_truths, strict=True)]
    assert all(0 < mask.mean() < 1 for mask in masks)
    assert results.pixels.sel(region=region).values.ravel().tolist() == [mask.sum() for mask in masks]
    expected = oracles.score_pairs("epe", list(zip(run.flows, run.ground_truths, masks, strict=True)), "per-image")
    assert fk.scores(results).epe.sel(region=region).item() == pytest.approx(expected)


def run_scorer(run, **options):
    scorer = fk.Scorer("custom", **options)
    for flow, ground_truth, frames in zip(run.flows, run.ground_truths, run.frames, strict=True):
        scorer.update(flow, ground_truth, images=frames)
    return scorer


def test_textureless_matches_exact_definition(run):
    masks = np.array([find_textureless_exactly(image1) for image1, _ in run.frames])
    assert not masks[:, :6].any()
    for results in (run.evaluate(textureless=True), run_scorer(run, textureless=True).results()):
        assert_region_matches_masks(results, run, "textureless", masks)
        assert_region_matches_masks(results, run, "textured", ~masks)
        assert any("textureless" in note and "definition" in note for note in fk.table(results).notes)


def test_textureless_is_reproduced_by_command_and_files(run, cli):
    results = run.evaluate(textureless=True)
    output = cli("score", *shlex.split(format_command(results))[2:-2], "--json")
    assert output.get_score(region="textureless")["pixels"] == results.pixels.sel(region="textureless").sum()
    files = fk.ScoredFiles(results)
    errors = files.align("second", "ours", "textureless").errors
    np.testing.assert_array_equal(np.isfinite(errors), find_textureless_exactly(run.frames[1][0]))

    synthetic.write_array(run.data / "image1/third.png", create_frame(99))
    with pytest.raises(fk.InputError, match=r"third.*changed"):
        files.align("third", "ours", "textureless")


def test_run_without_option_has_no_texture_regions(run):
    results = run.evaluate()
    assert results.region.values.tolist() == ["all"] and "frames_hash" not in results


@pytest.mark.slow
def test_function_regions_match_oracle_and_keep_pictures(run):
    regions = {"brighter": is_brighter, "leftward": is_moving_left}
    brighter_masks = [image2[..., 2] > image1[..., 2] for image1, image2 in run.frames]
    results = run.evaluate(regions=regions)
    for scored in (results, run_scorer(run, regions=regions).results()):
        assert_region_matches_masks(scored, run, "brighter", brighter_masks)
        assert_region_matches_masks(scored, run, "leftward", [flow[..., 0] < 0 for flow in run.ground_truths])
    assert format_command(results) == ""
    assert sum(len(ax.images) for ax in fk.plots.gallery(results).axes) >= len(IDS)
    with pytest.raises(fk.InputError, match="leftward"):
        fk.ScoredFiles(results).align("first", "ours", "leftward")


def test_function_cannot_modify_scored_arrays(run):
    def overwrite_inputs(image1, ground_truth):
        image1[:] = ground_truth[:] = 0
        return np.ones(SIZE, bool)

    scores = fk.scores(run.evaluate(regions={"everything": overwrite_inputs}, metrics=["mci"])).sel(region="all")
    expected = fk.scores(run.evaluate(metrics=["mci"])).sel(region="all")
    assert (scores.epe.item(), scores.mci.item()) == (expected.epe.item(), expected.mci.item())


@pytest.mark.slow
def test_merge_requires_equal_functions(run):
    first = run.evaluate(regions={"part": is_moving_left}, only={"id": IDS[:1]})
    merged = fk.merge([first, run.evaluate(regions={"part": is_moving_left}, only={"id": IDS[1:]})])
    assert_region_matches_masks(merged, run, "part", [flow[..., 0] < 0 for flow in run.ground_truths])
    for name, ids in [("ours", IDS[1:]), ("theirs", IDS[:1])]:
        with pytest.raises(fk.InputError, match="region_part"):
            fk.merge([first, run.evaluate(name, regions={"part": is_brighter}, only={"id": ids})])
    with pytest.raises(fk.InputError, match="merged"):
        run_scorer(run, regions={"part": is_moving_left}).merge(run_scorer(run, regions={"part": is_brighter}))


@pytest.mark.parametrize(
    ("regions", "pattern"),
    [
        ([is_moving_left], "list.*dict"),
        ({"part": np.ones(SIZE, bool)}, "part.*function"),
        ({"part": lambda frame: frame}, "part.*image1"),
        ({"part": lambda image1: image1[:5, :, 0] > 0}, "part"),
        ({"part": lambda image1: image1[..., 0]}, "part.*float32"),
        ({"part": lambda image1: None}, "part"),
        *(({name: is_moving_left}, f"'{name}'") for name in ("all", "occ", "shared", "textured")),
    ],
)
def test_invalid_region_raises_input_error(run, regions, pattern):
    with pytest.raises(fk.InputError, match=pattern):
        run.evaluate(regions=regions, textureless=True)


def test_frames_are_required_only_by_functions_that_name_them():
    flows = (create_random_flow(0), create_random_flow(1))
    fk.Scorer("custom", regions={"leftward": is_moving_left}).update(*flows)
    with pytest.raises(fk.InputError, match=r"brighter.*image1"):
        fk.Scorer("custom", regions={"brighter": is_brighter}).update(*flows)
    with pytest.raises(fk.InputError, match=r"textureless.*frames"):
        fk.Scorer("custom", textureless=True).update(*flows)
