"""The bundled benchmarks that a manifest alone defines: Chairs, Things, HD1K, TartanAir and VIPER."""

import itertools
import re

import numpy as np
import pytest
from support import synthetic
from support.files import write_pfm
from support.oracles import compute_wauc_terms
from support.synthetic import SIZE, create_flow, create_random_flow

import flowkit as fk

BLACK_FRAME = np.zeros((*SIZE, 3))


def compute_norm(vectors):
    return np.linalg.norm(np.asarray(vectors, float), axis=-1)


def get_score(results, metric="epe", **labels):
    return fk.scores(results)[metric].sel(region="all", **labels).item()


@pytest.mark.parametrize(("benchmark", "epe"), [("chairs", 6.053030), ("tartanair", 37.724465)])
@pytest.mark.slow
def test_real_pairs_match_reference_epe(real, tmp_path, benchmark, epe):
    for method in ("zero", "dis"):
        fk.predict(fk.estimators.built_in(method, False), benchmark, real / benchmark, tmp_path / method)
    results = fk.evaluate(benchmark, real / benchmark, [tmp_path / "zero", tmp_path / "dis"])
    assert get_score(results, estimator="zero") == pytest.approx(epe, rel=1e-6)
    assert set(fk.verdict(results, "vectors")["status"]) <= {"pass", "note"}
    assert ("masks" in " ".join(fk.table(results).notes)) == (benchmark == "tartanair")
    assert fk.verdict(results, "truth-sign")["status"].tolist() == ["pass", "pass"]


@pytest.mark.slow
def test_chairs_split_follows_list_file(tmp_path, cli):
    for number in range(1, 6):
        synthetic.write_array(
            tmp_path / f"chairs/data/{number:05d}_flow.flo", create_flow(number, size=(number + 2, 5))
        )
        synthetic.write_array(tmp_path / f"pred/{number:05d}_img1.flo", create_flow(0, size=(number + 2, 5)))
    command = ["score", "chairs", "--data", tmp_path / "chairs", "--pred", tmp_path / "pred", "--json"]
    assert "FlyingChairs_train_val.txt" in cli(*command).err
    (tmp_path / "chairs/FlyingChairs_train_val.txt").write_bytes(b"1\r\n2\r\n1\r\n1\r\n2\r\n")
    row = cli(*command).get_score()
    assert (row["value"], row["average"], row["of"]) == (pytest.approx((2 * 4 + 5 * 7) / 11), "pooled", 640)
    assert cli(*command, "--split", "train").get_score()["pairs"] == 3
    assert cli(*command).get_score(region="s0-10")["value"] == row["value"]
    (tmp_path / "chairs/FlyingChairs_train_val.txt").write_text("1\n2\n")
    assert re.search(r"train_val\.txt.*2 lines.*\b5\b", cli(*command).err)


@pytest.mark.parametrize("with_frames", [True, False])
def test_things_has_both_directions_and_speed_limit(tmp_path, with_frames):
    errors = []
    for seed, (camera, direction, frame) in enumerate(
        itertools.product(("left", "right"), ("future", "past"), (6, 7, 8))
    ):
        ground_truth = create_random_flow(seed, 200)
        name = f"A/0003/into_{direction}/{camera}/OpticalFlowInto{direction.title()}_{frame:04d}_{camera[0].upper()}"
        write_pfm(tmp_path / f"data/optical_flow/TEST/{name}.pfm", ground_truth)
        write_pfm(tmp_path / f"data/optical_flow/TRAIN/{name}.pfm", -ground_truth)
        for pass_name in ("clean", "final"):
            synthetic.write_array(
                tmp_path / f"pred/{pass_name}/TEST/{name}.flo", ground_truth + create_random_flow(seed + 50, 1)
            )
            if with_frames:
                synthetic.write_array(
                    tmp_path / f"data/frames_{pass_name}pass/TEST/A/0003/{camera}/{frame:04d}.png", BLACK_FRAME + frame
                )
        if frame != {"future": 8, "past": 6}[direction]:
            errors.append(compute_norm(create_random_flow(seed + 50, 1))[compute_norm(ground_truth) < 400])

    results = fk.evaluate("things", tmp_path / "data", tmp_path / "pred")
    assert results.sizes["pair"] == 16
    assert get_score(results, **{"pass": "final"}) == pytest.approx(np.concatenate(errors).mean(), rel=1e-4)
    if with_frames:
        backward_pair = fk.open_dataset("things", tmp_path / "data").sel(pair="clean/A/0003/into_past/left/0007")
        assert (backward_pair.image1.max().item(), backward_pair.image2.max().item()) == (7, 6)
    with pytest.raises(fk.InputError, match="7,866"):
        fk.evaluate("things", tmp_path / "data", tmp_path / "pred", split="val")


@pytest.mark.slow
def test_things_val_split_matches_unimatch(tmp_path):
    source = write_pfm(tmp_path / "one.pfm", create_flow(1, size=(3, 4)))
    sequences = [f"{'ABC'[number % 3]}/{number // 3:04d}" for number in range(437)]
    pair_ids = []
    for direction, sequence in itertools.product(("future", "past"), sorted(sequences)):
        directory = tmp_path / f"optical_flow/TEST/{sequence}/into_{direction}/left"
        directory.mkdir(parents=True)
        for frame in range(6, 16):
            (directory / f"OpticalFlowInto{direction.title()}_{frame:04d}_L.pfm").hardlink_to(source)
        frames = range(6, 15) if direction == "future" else range(7, 16)
        pair_ids += [f"clean/{sequence}/into_{direction}/left/{frame:04d}" for frame in frames]
    dataset = fk.open_dataset("things", tmp_path, split="val", only={"pass": "clean"})
    assert dataset.pair.values.tolist() == sorted(pair_ids[:-698][::7]) and dataset.sizes["pair"] == 1024


def test_hd1k_uses_kitti_averaging_and_skips_last_flow(tmp_path):
    errors = []
    for sequence, frame in itertools.product((0, 1), range(3)):
        name = f"{sequence:06d}_{frame:04d}.png"
        valid = np.random.default_rng(frame).random(SIZE) < 0.2 + 0.3 * frame
        synthetic.write_array(tmp_path / "hd1k_flow_gt/flow_occ" / name, create_random_flow(frame), valid)
        synthetic.write_array(tmp_path / "hd1k_input/image_2" / name, BLACK_FRAME)
        if frame < 2:
            synthetic.write_array(
                tmp_path / "pred/flows" / name, create_random_flow(frame) + create_random_flow(9, 1 + frame)
            )
            errors.append(compute_norm(create_random_flow(9, 1 + frame))[valid])
    results = fk.evaluate("hd1k", tmp_path, tmp_path / "pred")
    assert get_score(results) == pytest.approx(np.mean([error.mean() for error in errors]))
    assert get_score(results, "fl") == pytest.approx(100 * (np.concatenate(errors) > 3).mean())
    assert fk.ranked_by(results) == ("fl", "all")


@pytest.mark.parametrize("name", ["town/Hard/P001/flow/000004_000005_flow.npy", "flows/000004_left.flo"])
def test_tartanair_scores_pixels_with_zero_mask(tmp_path, name):
    mask = np.random.default_rng(0).choice(np.uint8([0, 0, 1, 10, 100]), SIZE)
    synthetic.write_array(tmp_path / "data/town/Hard/P001/flow/000004_000005_flow.npy", create_random_flow(0))
    np.save(tmp_path / "data/town/Hard/P001/flow/000004_000005_mask.npy", mask)
    synthetic.write_array(tmp_path / "pred" / name, create_random_flow(1))
    results = fk.evaluate("tartanair", tmp_path / "data", tmp_path / "pred")
    assert get_score(results) == pytest.approx(
        compute_norm(create_random_flow(0) - create_random_flow(1))[mask == 0].mean()
    )


def test_viper_excludes_large_components_and_ranks_by_wauc(tmp_path):
    ground_truth = create_random_flow(0, 300).astype(np.float16)
    ground_truth[0, :2] = [[512, -512], [0, 513]]
    (tmp_path / "val/flow/007").mkdir(parents=True)
    np.savez(tmp_path / "val/flow/007/007_00010.npz", u=ground_truth[..., 0], v=ground_truth[..., 1])
    flow = ground_truth + create_random_flow(1, 1)
    synthetic.write_array(tmp_path / "pred/007_00010.flo", flow)
    results = fk.evaluate("viper", tmp_path, tmp_path / "pred")
    valid_mask = (abs(ground_truth) <= 512).all(axis=-1)
    assert (fk.ranked_by(results), results.pixels.item()) == (("wauc", "all"), valid_mask.sum())
    assert get_score(results, "wauc") == pytest.approx(
        compute_wauc_terms(compute_norm(flow - ground_truth)[valid_mask]).mean(), rel=1e-4
    )
    scorer = fk.Scorer("viper")
    scorer.update(flow, ground_truth)
    assert get_score(scorer.results(), "wauc") == get_score(results, "wauc")
