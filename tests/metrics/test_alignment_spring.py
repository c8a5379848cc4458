"""Spring's four ground truth vectors per pixel, against float64 numpy."""

import re
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from support import oracles, synthetic
from support.files import write_flo5
from support.spring import PAIRS, compute_expected_scores, format_pair_id

import flowkit as fk

SIZE = (18, 28)
FINE_SIZE = (36, 56)
REGION_COMPLEMENTS = {"high-detail": "low-detail", "unmatched": "matched", "non-rigid": "rigid", "sky": "not-sky"}


@pytest.fixture(scope="module")
def spring(tmp_path_factory):
    root = tmp_path_factory.mktemp("spring")
    rng = np.random.default_rng(0)
    pairs = {}
    skies = {}
    for scene, direction, camera, frame in PAIRS:
        coarse = cv2.resize(rng.normal(0, 45, (4, 5, 2)), FINE_SIZE[::-1])
        fine_flow = (coarse + rng.normal(0, 4, (*FINE_SIZE, 2)) * (rng.random((*FINE_SIZE, 1)) < 0.3)).astype(
            np.float16
        )
        flow = (coarse[::2, ::2] + rng.normal(0, rng.uniform(0.3, 3), (*SIZE, 2))).astype(np.float32)
        flow[0] = fine_flow[0, ::2].astype(np.float32) + np.float32([1, 0])  # exactly 1 px from the first vector
        fine_flow[rng.random(FINE_SIZE) < rng.uniform(0, 0.1)] = np.nan
        name = format_pair_id(scene, direction, camera, frame)
        write_flo5(root / f"data/train/{name}.flo5", fine_flow)
        write_flo5(root / f"ours/{name}.flo5", flow)

        match = (rng.random((*SIZE, 3)) < 0.2).astype(np.uint8) * 255
        maps = {
            f"detailmap_flow_{direction}": rng.random(SIZE) < 0.2,
            f"matchmap_flow_{direction}": match,
            f"rigidmap_{direction}": rng.random(FINE_SIZE) < 0.4,
            "skymap": skies.setdefault((scene, camera, frame), rng.random(FINE_SIZE) < 0.3),
        }
        for directory, image in maps.items():
            path = root / f"data/train/{scene}/maps/{directory}_{camera}/{directory}_{camera}_{frame:04d}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
        detail, _, rigid, sky = maps.values()
        masks = [
            detail,
            match[..., :2].any(axis=-1),
            oracles.stack_subpixel_vectors(rigid).mean(axis=2) >= 0.5,
            oracles.stack_subpixel_vectors(sky).mean(axis=2) >= 0.5,
        ]
        pairs[name] = {"fine": fine_flow.astype(float), "flow": flow} | dict(
            zip(REGION_COMPLEMENTS, masks, strict=True)
        )
    return root, pairs, fk.evaluate("spring", root / "data", root / "ours")


@pytest.mark.slow
def test_spring_regions_match_server_rules(spring):
    _, pairs, results = spring
    ground_truth = np.array([oracles.stack_subpixel_vectors(pair["fine"]) for pair in pairs.values()])
    errors = np.linalg.norm(
        ground_truth - np.array([pair["flow"] for pair in pairs.values()])[..., None, :], axis=-1
    ).min(-1)
    lengths = np.linalg.norm(ground_truth, axis=-1)
    speed = lengths.mean(axis=-1)
    regions = {"all": True, "s0-10": speed < 10, "s10-40": (speed >= 10) & (speed < 40), "s40+": speed >= 40}
    for inside, outside in REGION_COMPLEMENTS.items():
        regions[inside] = np.array([pair[inside] for pair in pairs.values()])
        regions[outside] = ~regions[inside]

    scores = fk.scores(results).squeeze("estimator")
    assert set(scores.region.values) == set(regions) and len(regions) == 12
    for region, mask in regions.items():
        is_scored = mask & ~np.isnan(errors)
        actual = {metric: scores[metric].sel(region=region).item() for metric in ("epe", "out1", "fl", "wauc")}
        assert actual == pytest.approx(
            compute_expected_scores(errors[is_scored], lengths.max(axis=-1)[is_scored]), rel=1e-4
        ), region
    assert list(fk.table(results).values.columns)[1].startswith("Out-1")


def test_sea_raft_and_ptlflow_conventions_match_oracle(spring):
    _, pairs, results = spring
    by_pair = {"sea-raft": [], "ptlflow": []}
    for pair in pairs.values():
        first = np.nan_to_num(pair["fine"][::2, ::2])
        errors = np.linalg.norm(first - pair["flow"], axis=-1)
        by_pair["sea-raft"].append(
            compute_expected_scores(errors, np.linalg.norm(first, axis=-1)) | {"out1": 100 * (errors >= 1).mean()}
        )
        ground_truth = oracles.stack_subpixel_vectors(pair["fine"])
        errors = np.linalg.norm(ground_truth - pair["flow"][..., None, :], axis=-1)
        valid_mask = ~np.isnan(errors).any(axis=-1)
        nearest = np.take_along_axis(
            np.linalg.norm(ground_truth, axis=-1)[valid_mask], errors[valid_mask].argmin(-1)[:, None], -1
        )
        by_pair["ptlflow"].append(compute_expected_scores(errors[valid_mask].min(axis=-1), nearest[:, 0]))

    for convention, expected_by_pair in by_pair.items():
        scores = fk.scores(results, convention=convention).sel(region="all")
        expected = {
            metric: np.mean([pair_scores[metric] for pair_scores in expected_by_pair]) for metric in expected_by_pair[0]
        }
        assert {metric: scores[metric].item() for metric in expected} == pytest.approx(expected, rel=1e-4)
        assert f"under the convention {convention}" in fk.explain(results, f"{expected['epe']:.6g}").text


@pytest.mark.slow
def test_spring_datasets_and_scorer_match_directory_scores(spring):
    root, pairs, results = spring
    expected = fk.scores(results).epe.squeeze().to_series()
    data = fk.open_dataset("spring", root / "data")
    flows = fk.open_predictions("spring", root / "data", root / "ours")
    assert (data.flow.shape[1:3], data.sky.shape[1:], data.subpixel_flow.shape[3:]) == (SIZE, SIZE, (4, 2))
    for dataset in (data, data.compute()):
        actual = fk.scores(fk.evaluate("spring", dataset, {"ours": flows})).epe.squeeze().to_series()
        assert actual.to_dict() == pytest.approx(expected.to_dict())

    scorer = fk.Scorer("spring")
    for pair in pairs.values():
        scorer.update(pair["flow"], pair["fine"], regions={"sky": pair["sky"]})
    actual = fk.scores(scorer.results()).epe.squeeze().to_series()
    assert actual.to_dict() == pytest.approx(expected[actual.index].to_dict())
    assert "not-sky" in actual

    with pytest.raises(fk.InputError, match=r"four|4"):
        fk.Scorer("spring").update(pair["flow"], pair["fine"][::2, ::2])
    with pytest.raises(fk.InputError, match="subpixel_flow"):
        fk.evaluate("spring", data.drop_vars("subpixel_flow"), {"ours": flows})
    with pytest.raises(fk.InputError, match=r"mean.*subpixel_flow"):
        fk.evaluate("spring", data.assign(flow=2 * data.flow), {"ours": flows})


@pytest.mark.slow
def test_spring_val_split_and_tool_layouts_are_matched(spring, tmp_path, cli):
    root, pairs, results = spring
    val = fk.evaluate("spring", root / "data", root / "ours", split="val")
    assert set(val.scene.values) == {"0045"} and val.sizes["pair"] == 8

    for scene, direction, camera, frame in PAIRS:
        name = format_pair_id(scene, direction, camera, frame)
        write_flo5(tmp_path / f"spring_submission/{name}.flo5", pairs[name]["flow"])
        synthetic.write_array(tmp_path / f"spring_submission/{name}.png", np.zeros((*SIZE, 3)))
        write_flo5(tmp_path / f"test/raft_things/spring/{name}.flo5", pairs[name]["flow"])
        if direction == "FW":
            synthetic.write_array(
                tmp_path / f"validate/spring-val/flows/{scene}/frame_{camera}_{frame:04d}.flo", pairs[name]["flow"]
            )
    for directory in ("spring_submission", "test"):
        assert (fk.evaluate("spring", root / "data", tmp_path / directory).error.values == results.error.values).all()

    command = ["score", "spring", "--data", root / "data", "--pred", tmp_path / "validate", "--json"]
    assert re.search(r"8 of 16.*flow_BW.*--only direction=FW", cli(*command).err)
    forward = fk.scores(results, by="direction").epe.sel(direction="FW", region="all").item()
    assert cli(*command, "--only", "direction=FW").get_score()["value"] == pytest.approx(forward)


def test_corrupt_ground_truth_error_omits_region_maps(spring, tmp_path):
    root = shutil.copytree(spring[0], tmp_path / "spring")
    name = format_pair_id(*PAIRS[0])
    (root / f"data/train/{name}.flo5").write_bytes(b"truncated")
    with pytest.raises(fk.InputError, match=f"{name}.flo5") as error:
        fk.evaluate("spring", root / "data", root / "ours")
    assert ".png" not in str(error.value)
