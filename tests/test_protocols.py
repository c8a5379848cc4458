"""Each benchmark's regions and averaging under each convention, against the oracles."""

import json
import shlex

import numpy as np
import pytest
from support import oracles, synthetic
from support.summaries import index_scores
from support.synthetic import SIZE, create_flow, create_random_flow

import flowkit as fk
from flowkit.datasets.ground_truth import PARTS

ERROR_METRICS = ("epe", "fl", "out1", "out2", "out3", "out4", "out5")


def create_masks(seed, fraction, count):
    return list(np.random.default_rng(seed).random((count, *SIZE)) < fraction)


def assert_scores(scores, subset, regions, predictions, ground_truths, averages, empty_is_zero=False):
    for region, masks in regions.items():
        for metric, average in averages.items():
            pairs = list(zip(predictions, ground_truths, masks, strict=True))
            row = scores.loc[subset, region, metric]
            assert row["value"] == pytest.approx(oracles.score_pairs(metric, pairs, average, empty_is_zero), rel=1e-6)
            assert (row["average"], row["pixels"]) == (average, np.sum(masks))
            assert row["pairs"] == len(masks) - row["left_out"] == sum(mask.any() for mask in masks)


@pytest.mark.slow
def test_real_samples_match_expected_scores(real, cli, monkeypatch):
    monkeypatch.chdir(real)
    for case in json.loads((real / "expected.json").read_text()):
        result = cli(*shlex.split(case["command"]), "--json")
        for row in case["scores"]:
            actual = result.get_score(row["metric"], row["region"], subset=row["subset"])["value"]
            assert actual == pytest.approx(row["value"], rel=case["rtol"]), (case["command"], row)


@pytest.mark.parametrize(
    ("benchmark", "convention", "epe_average", "fl_average", "out_average", "empty_is_zero"),
    [
        ("kitti2015", "standard", "per-image", "pooled", "pooled", False),
        ("kitti2012", "standard", "per-image", "pooled", "per-image", False),
        ("kitti2015", "raft", "per-image", "pooled", "pooled", False),
        ("kitti2015", "u2flow", "per-image", "pooled", "pooled", True),
        ("kitti2015", "ptlflow", "per-image", "per-image", "per-image", True),
        ("kitti2012", "pooled", "pooled", "pooled", "pooled", False),
    ],
)
def test_kitti_scores_match_oracle_for_each_convention(
    tmp_path, benchmark, convention, epe_average, fl_average, out_average, empty_is_zero
):
    ground_truths = [create_random_flow(seed, 50) for seed in range(3)]
    predictions = [ground_truth + create_random_flow(9, 1 + index) for index, ground_truth in enumerate(ground_truths)]
    valid = np.array([create_masks(index, 0.2 + 0.3 * index, 1)[0] for index in range(3)])
    occluded = np.array(create_masks(5, 0.3, 3))
    foreground = np.array(create_masks(6, 0.4, 3))
    occluded[1] = False
    ids = synthetic.write_kitti(
        tmp_path / "data", ground_truths, list(valid), list(occluded), benchmark == "kitti2015" and list(foreground)
    )
    prediction_directory = synthetic.write_predictions(tmp_path / "pred", dict(zip(ids, predictions, strict=True)))
    scores = index_scores(fk.evaluate(benchmark, tmp_path / "data", prediction_directory, convention=convention))
    regions = {"all": valid, "noc": valid & ~occluded, "occ": valid & occluded}
    if benchmark == "kitti2015":
        regions |= {"bg": valid & ~foreground, "fg": valid & foreground}
        regions |= {"noc-bg": valid & ~occluded & ~foreground, "noc-fg": valid & ~occluded & foreground}
    averages = dict.fromkeys(ERROR_METRICS, out_average) | {"epe": epe_average, "fl": fl_average}
    assert_scores(scores, "all", regions, predictions, ground_truths, averages, empty_is_zero)
    assert set(scores.index.get_level_values("region")) == set(regions)


@pytest.mark.parametrize(
    ("convention", "average", "empty_is_zero"),
    [
        ("standard", "pooled", False),
        ("raft", "pooled", False),
        ("u2flow", "per-image", True),
        ("ptlflow", "per-image", True),
    ],
)
def test_sintel_scores_match_oracle_for_each_convention(tmp_path, convention, average, empty_is_zero):
    ids = ["a/frame_0001", "a/frame_0002", "b/frame_0001"]
    ground_truths = [create_random_flow(0, 30), create_random_flow(1, 2), create_random_flow(2, 12)]
    ground_truths[0][0, :2] = (10, 0), (0, 40)
    occluded = np.array(create_masks(0, 0.2, 3))
    speed = oracles.compute_magnitude(ground_truths)
    data = synthetic.write_sintel(
        tmp_path / "data", dict(zip(ids, ground_truths, strict=True)), dict(zip(ids, occluded, strict=True))
    )
    flows = {
        name: [flow + create_random_flow(index, noise) for index, flow in enumerate(ground_truths)]
        for name, noise in (("clean", 2), ("final", 4))
    }
    for name, predictions in flows.items():
        synthetic.write_predictions(tmp_path / "pred" / name, dict(zip(ids, predictions, strict=True)))
    scores = index_scores(fk.evaluate("sintel", data, tmp_path / "pred", metrics="aae"), convention=convention)
    regions = {"all": speed >= 0, "noc": ~occluded, "occ": occluded}
    regions |= {"s0-10": speed < 10, "s10-40": (speed >= 10) & (speed < 40), "s40+": speed >= 40}
    averages = dict.fromkeys((*ERROR_METRICS, "aae"), average)
    for name, predictions in flows.items():
        assert_scores(scores, name, regions, predictions, ground_truths, averages, empty_is_zero)
    assert set(scores["of"]) == {1041}


def test_pooled_and_per_image_averages_are_labelled(tmp_path, cli):
    data = synthetic.write_custom(
        tmp_path / "data", {"a": create_flow(0, size=(1, 1)), "b": create_flow(0, size=(1, 3))}
    )
    prediction_directory = synthetic.write_predictions(
        tmp_path / "pred", {"a": create_flow(4, size=(1, 1)), "b": create_flow(0, size=(1, 3))}
    )
    for convention, expected in (("standard", ("per-image", 2)), ("pooled", ("pooled", 1))):
        row = cli(
            "score", "custom", "--data", data, "--pred", prediction_directory, "--convention", convention, "--json"
        ).get_score()
        assert (row["average"], row["value"]) == expected


def test_kitti_regions_exclude_pair_without_ground_truth(tmp_path, cli):
    size = (1, 3)
    is_last_pixel = np.array([[False, False, True]])
    valid_masks = [np.ones(size, bool), np.zeros(size, bool)]
    ids = synthetic.write_kitti(tmp_path, [create_flow(0, size=size)] * 2, valid_masks, [is_last_pixel] * 2)
    prediction_directory = synthetic.write_predictions(
        tmp_path / "pred", dict.fromkeys(ids, create_flow(np.array([1, 1, 10]), size=size))
    )
    result = cli("score", "kitti2015", "--data", tmp_path, "--pred", prediction_directory, "--json")
    assert [result.get_score("epe", region)["value"] for region in ("all", "noc", "occ")] == [4, 1, 10]
    assert (result.get_score()["pairs"], result.get_score()["left_out"]) == (1, 1)
    assert "bg, fg" in " ".join(result.json["notes"])


def test_kitti_noc_region_uses_flow_noc_file(tmp_path):
    (name,) = synthetic.write_kitti(tmp_path, [create_flow(0)])
    synthetic.write_array(tmp_path / f"training/flow_noc/{name}.png", create_flow(5))
    scores = index_scores(
        fk.evaluate("kitti2015", tmp_path, synthetic.write_predictions(tmp_path / "pred", {name: create_flow(1)}))
    )["value"]
    assert [scores["all", region, "epe"] for region in ("all", "noc")] == [1, 4]


@pytest.mark.parametrize("convention", ["standard", "humanflow"])
def test_mhof_part_scores_match_oracle(tmp_path, convention):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 53, (3, 24, 10)).repeat(4, axis=-1) * (rng.random((3, *SIZE)) < 0.8)
    labels[0][labels[0] == PARTS["head"]] = 0
    ground_truths = [create_random_flow(seed, 4) * (rng.random((*SIZE, 1)) < 0.7) for seed in range(3)]
    predictions = [ground_truth + create_random_flow(7, 1 + index) for index, ground_truth in enumerate(ground_truths)]
    predictions[1][labels[1] == PARTS["neck"]] = ground_truths[1][labels[1] == PARTS["neck"]]
    frames = [synthetic.create_shifted_frames(1, 0, seed) for seed in range(3)]
    ids = synthetic.write_mhof(tmp_path, ground_truths, labels, frames)
    prediction_directory = synthetic.write_predictions(tmp_path / "pred", dict(zip(ids, predictions, strict=True)))
    scores = index_scores(fk.evaluate("mhof", tmp_path, prediction_directory, convention=convention))
    speed = oracles.compute_magnitude(ground_truths)
    errors = oracles.compute_endpoint_error(predictions, ground_truths)
    parts = {name: labels == label for name, label in PARTS.items()}
    if convention == "humanflow":
        parts = {
            name: mask & (speed > 0) & (errors * mask * (speed > 0)).any(axis=(1, 2), keepdims=True)
            for name, mask in parts.items()
        }
    groups = {"all": labels >= 0, "body": labels > 0, "background": labels == 0, "hands": np.isin(labels, (21, 22))}
    groups |= {"fingers": labels >= 23, "s0-0.5": speed < 0.5, "s1-3": (speed >= 1) & (speed < 3), "s10+": speed >= 10}
    assert_scores(
        scores, "all", parts | groups, predictions, ground_truths, dict.fromkeys(("epe", "zero_epe"), "per-image")
    )
    for region in ("all", "body"):
        expected = np.mean(
            [oracles.mci(*frames[index], predictions[index], groups[region][index]) for index in range(3)]
        )
        assert scores.loc[("all", region, "mci"), "value"] == pytest.approx(expected, rel=1e-5)


def test_mhof_parts_have_documented_labels():
    documented = {"global": 1, "spine1": 7, "head": 16, "rightHand": 22, "lIndex0": 23, "rThumb0": 32, "lPinky1": 35}
    assert documented.items() <= PARTS.items()
    assert (len(PARTS), PARTS["rThumb2"]) == (52, 52)


@pytest.mark.slow
def test_shof_negates_ground_truth_and_reports_missing_masks(tmp_path, cli):
    for index, frame in enumerate(synthetic.create_shifted_frames(2, 1)):
        synthetic.write_array(tmp_path / f"s/{index}.png", frame)
    synthetic.write_array(tmp_path / "s/0.flo", create_flow(-2, -1))
    (tmp_path / "test.txt").write_text("s/0.png s/1.png s/0.flo\n")
    predictions = synthetic.write_predictions(tmp_path / "pred", {"s/0": create_flow(2, 1.5)})
    command = ("score", "shof", "--data", tmp_path, "--pred", predictions)
    assert cli(*command, "--json").get_score()["value"] == 0.5
    text = " ".join(cli(*command).out.split())
    assert "body-only EPE" in text
    assert "whole-image EPE" in text


def test_piv_scores_are_averaged_per_pair_for_each_label_combination(tmp_path):
    ground_truths = [create_random_flow(seed, 1 + seed) + 0.01 for seed in range(8)]
    predictions = [
        ground_truth + create_random_flow(20 + index, 0.3) + 0.1 for index, ground_truth in enumerate(ground_truths)
    ]
    labels = {"flow_type": ["a"] * 4 + ["b"] * 4, "density": ["0.010", "1e-3"] * 4, "speed": [1, 1, 4.0, 4.0] * 2}
    ids = [f"p{index}" for index in range(8)]
    data = synthetic.write_custom(tmp_path, dict(zip(ids, ground_truths, strict=True)), **labels)
    scores = index_scores(
        fk.evaluate(
            "piv", data, synthetic.write_predictions(tmp_path / "pred", dict(zip(ids, predictions, strict=True)))
        )
    )
    averages = dict.fromkeys(("epe", "nepe", "relative_epe", "bias_u", "bias_v", "random_u", "random_v"), "per-image")
    subsets = {"all": range(8), "flow_type=b": range(4, 8), "density=0.01": range(0, 8, 2), "speed=4": (2, 3, 6, 7)}
    for subset, rows in (subsets | {"density=0.001,speed=1": (1, 5), "flow_type=a,density=0.01,speed=4": (2,)}).items():
        selected_flows = [[flows[row] for row in rows] for flows in (predictions, ground_truths)]
        assert_scores(scores, subset, {"all": np.ones((len(rows), *SIZE), bool)}, *selected_flows, averages)
    assert scores.index.get_level_values("subset").nunique() == 27
    speed = oracles.compute_magnitude(ground_truths)
    bands = {"s1-2": (speed >= 1) & (speed < 2), "s8+": speed >= 8}
    assert_scores(scores, "all", bands, predictions, ground_truths, dict.fromkeys(averages, "pooled"))
