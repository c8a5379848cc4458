"""Each check of any benchmark, where it fires and where it stays quiet."""

import numpy as np
import pytest
from support import synthetic
from support.synthetic import SIZE, create_flow
from support.verdicts import LEFT, add_noise, compute_epe, create_smooth_flow, get_verdict, parse_keywords, score_arrays

import flowkit as fk


@pytest.mark.parametrize(
    ("other", "status"), [(create_flow(4 * LEFT[:, ::-1] * (np.arange(40) > 37)), "warn"), (create_flow(4), "note")]
)
def test_fl_regions_warns_if_ranking_depends_on_region(tmp_path, evaluate_flows, other, status):
    pair_ids = synthetic.write_kitti(tmp_path, [create_flow(0)], occluded=[LEFT])
    verdict = get_verdict(
        evaluate_flows("kitti2015", pair_ids, {"m": [create_flow(4 * LEFT)], "other": [other]}), "fl-regions", "m"
    )
    assert verdict.status == status
    assert "Fl-all is 10.00 % on 100 % of the pixels, Fl-noc is 0.00 % on 90 % of the pixels" in verdict.message


@pytest.mark.parametrize(
    ("benchmark", "trained_on", "status"),
    [
        ("kitti2015", (), "note"),
        ("kitti2015", "sintel", "note"),
        ("kitti2015", "sintel,kitti2015", "warn"),
        ("mhof", "mhof", "pass"),
        ("mhof", "mhof/test", "warn"),
    ],
)
def test_split_warns_about_training_data(tmp_path, evaluate_flows, benchmark, trained_on, status):
    pair_ids = (
        synthetic.write_kitti(tmp_path, [create_flow(30)])
        if benchmark == "kitti2015"
        else synthetic.write_mhof(tmp_path, [create_flow(30)], [LEFT])
    )
    results = evaluate_flows(
        benchmark, pair_ids, {"m": [create_flow(30)], "other": [create_flow(34)]}, trained_on={"m": trained_on}
    )
    assert get_verdict(results, "split", "m").status == status
    table = fk.table(results)
    assert (table.values.iloc[0, 0].startswith("m †"), table.best.iloc[0, 1]) == (status == "warn", status != "warn")


@pytest.mark.parametrize(
    ("trained_on", "suggested"),
    [
        ("sintl", "'sintel'"),
        ("MPI-Sintel", "'sintel'"),
        ("sintel_final", "'sintel'"),
        ("kitti", "'kitti2015'"),
        ("kitti-2015", "'kitti2015'"),
        ("KITTI15", "'kitti2015'"),
        ("kitti2015/train", "'training'"),
    ],
)
def test_misspelled_benchmark_in_trained_on_is_rejected(tmp_path, evaluate_flows, trained_on, suggested):
    with pytest.raises(fk.InputError, match=f"Did you mean.* {suggested}"):
        evaluate_flows(
            "kitti2015",
            synthetic.write_kitti(tmp_path, [create_flow(0)]),
            {"m": [create_flow(0)]},
            trained_on=trained_on,
        )
    with pytest.raises(fk.InputError, match=suggested):
        fk.Scorer("sintel", trained_on=trained_on)


def test_other_training_data_is_kept(tmp_path, cli):
    names = "autoflow,chairs,things,hd1k,spring,viper,tartanair,kubric,vkitti2,kitti-raw,sintel-raw,mhof/valid"
    files = [synthetic.write_array(tmp_path / f"{name}.flo", create_flow(1)) for name in "ab"]
    stored = cli("score", *files, "--trained-on", names, "--json").json["methods"]["b.flo"]["trained_on"]
    assert ",".join(stored) == names.replace("valid", "val")


@pytest.mark.slow
def test_complete_warns_about_missing_pair(tmp_path, evaluate_flows):
    pair_ids = synthetic.write_kitti(tmp_path, [create_flow(0, size=(2, 3))] * 200)
    assert (
        get_verdict(
            evaluate_flows("kitti2015", pair_ids, {"m": [create_flow(0, size=(2, 3))] * 200}), "complete"
        ).status
        == "pass"
    )
    verdict = get_verdict(
        evaluate_flows("kitti2015", pair_ids[1:], {"fewer": [create_flow(0, size=(2, 3))] * 199}, allow_missing=True),
        "complete",
    )
    assert (verdict.status, "199 of 200" in verdict.message) == ("warn", True)


@pytest.mark.parametrize(("valid", "statuses"), [(True, []), (~LEFT, ["note"]), (LEFT, ["warn"])])
def test_holes_status_follows_yield(tmp_path, valid, statuses):
    (name,) = synthetic.write_kitti(tmp_path, [create_flow(1)])
    synthetic.write_array(tmp_path / f"pred/{name}.png", create_flow(1), valid)
    assert (
        list(fk.check(fk.evaluate("kitti2015", tmp_path, tmp_path / "pred")).query("id == 'holes'").status) == statuses
    )


@pytest.mark.parametrize(
    ("ground_truth", "status"), [((2, 1), "pass"), ((-2, -1), "fail"), ((2, -1), "fail"), ((0, 0), "skipped")]
)
def test_ground_truth_sign_is_compared_with_frames(tmp_path, evaluate_flows, ground_truth, status):
    pair_ids = synthetic.write_mhof(
        tmp_path, [create_flow(*ground_truth)], [LEFT], [synthetic.create_shifted_frames(2, 1)]
    )
    assert (
        get_verdict(evaluate_flows("mhof", pair_ids, {"m": [create_flow(*ground_truth)]}), "truth-sign").status
        == status
    )


@pytest.mark.parametrize(
    ("errors", "speed", "statuses"), [((0.1, 0.2), 3, ["pass", "pass"]), ((0.2, 0.1), 5, ["warn", "note"])]
)
def test_check_across_compares_rankings_and_speeds(tmp_path, evaluate_piv, evaluate_flows, errors, speed, statuses):
    fluid = evaluate_piv([(create_flow(2), create_flow(2, 0.1))], others={"b": [create_flow(2, 0.2)]})
    flows = {name: [create_flow(speed, error)] for name, error in zip("mb", errors, strict=True)}
    scenes = evaluate_flows("mhof", synthetic.write_mhof(tmp_path, [create_flow(speed)], [LEFT]), flows)
    assert fk.check_across({"piv": fluid, "mhof": scenes}).status.tolist() == statuses


@pytest.mark.parametrize(
    ("listed_count", "predicted_count", "status"), [(11, 10, "note"), (11, 9, "warn"), (99, 10, "warn")]
)
def test_complete_tolerates_small_difference_from_unconfirmed_count(tmp_path, listed_count, predicted_count, status):
    flows = {f"p{index}x": create_flow(1) for index in range(10)}
    synthetic.write_predictions(tmp_path / "data/flow", flows)
    manifest = tmp_path / "tiles.yml"
    manifest.write_text(
        'name: tiles\nprotocol: general\nid: "{name}"\nfiles: {flow: "flow/{name}.flo"}\ndefault: [test]\n'
        f"splits: {{test: {{pairs: {listed_count}, confirmed: false}}}}\n"
    )
    predictions = synthetic.write_predictions(tmp_path / "m", dict(list(flows.items())[:predicted_count]))
    results = fk.evaluate(manifest, tmp_path / "data", predictions, allow_missing=True)
    assert get_verdict(results, "complete").status == status


def test_complete_warns_about_few_mhof_pairs(tmp_path, evaluate_flows):
    pair_ids = synthetic.write_mhof(tmp_path, [create_flow(0)] * 2, [LEFT] * 2)
    assert get_verdict(evaluate_flows("mhof", pair_ids, {"m": [create_flow(0)] * 2}), "complete").status == "warn"


@pytest.mark.parametrize(("row_count", "status"), [(1, "warn"), (20, "pass")])
def test_sparse_mask_warns(tmp_path, evaluate_flows, row_count, status):
    ground_truth = create_smooth_flow(0, size=(50, 64))
    synthetic.write_custom(tmp_path, {"a": ground_truth}, mask=[np.indices((50, 64))[0] < row_count])
    verdict = get_verdict(evaluate_flows("custom", ["a"], {"m": [ground_truth]}), "mask")
    assert verdict.status == status and f"{2 * row_count} %" in verdict.message


@pytest.mark.parametrize("sigma", [0, 2])
def test_ground_truth_sign_is_skipped_on_featureless_frames(tmp_path, evaluate_flows, sigma):
    frames = np.random.default_rng(0).normal(128, sigma, (2, *SIZE, 3)).astype(np.uint8)
    synthetic.write_custom(tmp_path, {"a": create_flow(1, 0.5)}, [list(frames)])
    assert get_verdict(evaluate_flows("custom", ["a"], {"m": [create_flow(1)]}), "truth-sign").status == "skipped"


@pytest.mark.parametrize(("is_damaged", "status"), [(True, "warn"), (False, "pass")])
def test_ground_truth_with_repeated_half_warns(tmp_path, evaluate_flows, real, is_damaged, status):
    sintel = real / "sintel/training"
    ground_truth = fk.read_flow(sintel / "flow/alley_1/frame_0002.flo").flow.values.copy()
    if is_damaged:
        ground_truth[218:] = ground_truth[:218]
    synthetic.write_array(tmp_path / "a.flo", ground_truth)
    frames = [sintel / f"clean/alley_1/frame_000{number}.png" for number in (2, 3)]
    (tmp_path / "pairs.csv").write_text(f"id,flow,image1,image2\na,a.flo,{frames[0]},{frames[1]}\n")
    flow = fk.read_flow(real / "predictions/sintel/dis/clean/alley_1/frame0002.flo").flow.values
    results = evaluate_flows("custom", ["a"], {"m": [flow]})
    assert results["truth_mci_ratio"].notnull().all()
    assert get_verdict(results, "truth-sign").status == status


@pytest.mark.parametrize(("error", "status"), [(3, "warn"), (0, "pass")])
def test_ground_truth_that_fits_worse_than_prediction_warns(tmp_path, evaluate_flows, error, status):
    ground_truth = create_flow(2 + error * (np.arange(SIZE[0])[:, None] > 12), 1)
    synthetic.write_custom(tmp_path, {"a": ground_truth}, [list(synthetic.create_shifted_frames(2, 1))])
    results = evaluate_flows("custom", ["a"], {"accurate": [create_flow(2, 1)], "wrong": [create_flow(-4, 3)]})
    assert get_verdict(results, "truth-sign", "accurate").status == status
    assert get_verdict(results, "truth-sign", "wrong").status == "pass"


@pytest.mark.slow
def test_ground_truth_encoding_is_advised(tmp_path, real):
    ground_truth = fk.read_flow(real / "kitti2015/training/flow_occ/000010_10.png")
    path = tmp_path / "training/flow_occ/000010_10.png"
    synthetic.write_array(path, 2 * ground_truth.flow.fillna(0).values, ground_truth.valid.values)
    (tmp_path / "training/image_2").symlink_to(real / "kitti2015/training/image_2")
    arguments = ("kitti2015", tmp_path, real / "predictions/kitti2015/dis")
    results = fk.evaluate(*arguments)
    assert fk.check(results)["repair"].sum() == ["--truth-encoding", "dsec"]
    repaired = fk.evaluate(*arguments, **parse_keywords(get_verdict(results, "truth-sign").message))
    assert compute_epe(repaired) == pytest.approx(2.996, abs=1e-3)
    assert get_verdict(repaired, "truth-sign").status == "pass"


@pytest.mark.parametrize(("sigma", "status"), [(0, "warn"), (0.01, None)])
def test_copy_of_ground_truth_warns(sigma, status):
    ground_truths = [create_smooth_flow(seed) for seed in range(3)]
    flows = [add_noise(ground_truths[0], sigma=sigma), *map(add_noise, ground_truths[1:])]
    verdict = get_verdict(score_arrays(flows, ground_truths, id=["a", "b", "c"]), "duplicates")
    assert (verdict and (verdict.status, list(verdict.pairs))) == (status and (status, ["a"]))


def create_dense_flow_with_zeros():
    flow = create_smooth_flow(0)
    flow[np.random.default_rng(0).random(flow.shape[:2]) < 0.05] = 0
    return flow


def test_isolated_zeros_in_ground_truth_warn_until_masked():
    ground_truth = create_dense_flow_with_zeros()
    verdict = get_verdict(score_arrays([create_smooth_flow(0)], [ground_truth]), "zero-vectors")
    assert verdict.status == "warn" and verdict.figures["percent"] == pytest.approx(5, abs=2.5)
    scorer = fk.Scorer("custom")
    scorer.update(create_smooth_flow(0), ground_truth, ground_truth.any(axis=-1))
    assert get_verdict(scorer.results(), "zero-vectors") is None


def test_static_background_has_no_isolated_zeros():
    ground_truth = create_smooth_flow(0) * (np.hypot(*np.indices((48, 48)) - 24) < 15)[..., None]
    assert get_verdict(score_arrays([add_noise(ground_truth)], [ground_truth]), "zero-vectors") is None


@pytest.mark.parametrize(
    ("speed", "predict", "status"),
    [
        (4, lambda flow, seed: add_noise(flow, seed), "pass"),
        (4, lambda flow, seed: create_smooth_flow([seed, 5]), "fail"),
        (4, lambda flow, seed: add_noise(0 * flow, seed, 3), "fail"),
        (4, lambda flow, seed: flow + 256, "fail"),
        (4, lambda flow, seed: 0 * flow, "note"),
        (0.5, lambda flow, seed: flow + 1, "warn"),
        (0.05, lambda flow, seed: add_noise(flow, seed), "warn"),
    ],
)
def test_beats_zero_fails_only_for_unrelated_flow(speed, predict, status):
    ground_truths = [create_smooth_flow(seed, speed) for seed in range(4)]
    results = score_arrays([predict(flow, seed) for seed, flow in enumerate(ground_truths)], ground_truths)
    assert get_verdict(results, "beats-zero").status == status


@pytest.mark.parametrize(("speed", "status"), [(40, "pass"), (3, "warn")])
def test_beats_zero_ignores_pair_beyond_range(speed, status):
    ground_truths = [create_smooth_flow(seed) for seed in range(30)]
    flows = [*map(add_noise, ground_truths), add_noise(0 * ground_truths[0])]
    results = score_arrays(flows, [*ground_truths, create_smooth_flow(99, speed)])
    assert get_verdict(results, "beats-zero").status == status


def test_beats_zero_names_files_of_other_data():
    ground_truths = [create_smooth_flow(seed) for seed in range(60)]
    flows = [create_smooth_flow([7, seed]) if seed % 2 else add_noise(flow) for seed, flow in enumerate(ground_truths)]
    indices = set(map(int, get_verdict(score_arrays(flows, ground_truths), "beats-zero").pairs))
    assert indices <= set(range(1, 60, 2)) and len(indices) >= 25


def test_dominant_pairs_gives_epe_without_them():
    ground_truths = [create_smooth_flow(seed) for seed in range(50)]
    flows = [ground_truths[0] + 300, *map(add_noise, ground_truths[1:])]
    results = score_arrays(flows, ground_truths)
    verdict = get_verdict(results, "dominant-pairs")
    expected_epe = np.linalg.norm(np.subtract(flows, ground_truths)[1:], axis=-1).mean()
    assert (verdict.status, list(verdict.pairs)) == ("warn", ["0"])
    assert verdict.figures["epe_without"] == pytest.approx(expected_epe, rel=1e-5)
    assert get_verdict(results.isel(pair=slice(49)), "dominant-pairs").status == "skipped"
