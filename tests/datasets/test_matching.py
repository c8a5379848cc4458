"""Matching of prediction files to pairs. Each pair's flow is unique, so an EPE of 0 proves a correct match."""

import re

import numpy as np
import pytest
from support.files import (
    create_unique_flow,
    get_epe_and_pair_count,
    get_error_message,
    write_custom_tree,
    write_flo,
    write_kitti_png,
    write_kitti_tree,
    write_mhof_tree,
    write_npy,
    write_random_image,
    write_shof_tree,
    write_sintel_tree,
)


def write_sintel_predictions(directory, ground_truth, pattern, passes=("clean", "final"), frame_offset=0):
    for (scene, frame), flow in ground_truth.items():
        for pass_name in passes:
            path = directory / pattern.format(p=pass_name, s=scene, f=frame + frame_offset)
            if path.suffix == ".png":
                write_random_image(path)
            else:
                write_flo(path, flow)


SINTEL_LAYOUTS = {
    "raft": ["sintel_submission/{p}/{s}/frame{f:04}.flo"],
    "sea-raft": [
        "{p}/{s}/frame{f:04}.flo",
        "{p}/{s}/frame{f}.png",
        "{p}/{s}/frame{f:04}_flow.png",
        "{p}/{s}/{f}_unc.png",
    ],
    "unimatch": [
        f"{{p}}/{{s}}/frame_{{f:04}}_{suffix}" for suffix in ("pred.flo", "pred_bwd.flo", "flow.png", "occ_fwd.png")
    ],
    "ptlflow validate": [
        f"raft/sintel-{{p}}/{kind}/{{s}}/frame_{{f:04}}.flo"
        for kind in ("flows", "flows_b", "flows_viz", "epe", "confs")
    ],
    "ptlflow test": ["sintel/{p}/{s}/frame_{f:04}.flo"],
    "mac": ["{p}/{s}/FRAME{f:04}.FLO", "{p}/{s}/._frame{f:04}.flo", "__MACOSX/{p}/{s}/frame{f:04}.flo", ".DS_Store"],
}


@pytest.mark.parametrize("tool", SINTEL_LAYOUTS)
def test_sintel_tool_layouts_match(tool, data_root, prediction_directory, score_benchmark):
    ground_truth = write_sintel_tree(data_root)
    flow_pattern, *other_patterns = SINTEL_LAYOUTS[tool]
    write_sintel_predictions(prediction_directory, ground_truth, flow_pattern)
    for pattern in other_patterns:
        write_sintel_predictions(prediction_directory, dict.fromkeys(ground_truth, create_unique_flow(99)), pattern)
    result = score_benchmark("sintel")
    assert get_epe_and_pair_count(result, subset="clean") == get_epe_and_pair_count(result, subset="final") == (0, 4)


@pytest.mark.parametrize(
    ("year", "directory"),
    [(2015, "kitti_submission"), (2015, "raft/kitti-2015/flows"), (2015, "kitti2015/flow"), (2012, "kitti2012")],
)
def test_kitti_tool_layouts_match(year, directory, data_root, prediction_directory, score_benchmark):
    for number, flow in enumerate(write_kitti_tree(data_root, "image_2" if year == 2015 else "colored_0")):
        write_kitti_png(prediction_directory / directory / f"{number:06}_10.png", flow)
        write_random_image(prediction_directory / directory / f"frame{number:06}_10.png")
        write_kitti_png(prediction_directory / f"raft/kitti-{2012 + 2015 - year}/flows/{number:06}_10.png", -flow)
    assert get_epe_and_pair_count(score_benchmark(f"kitti{year}")) == (0, 3)


@pytest.mark.parametrize(
    ("pattern", "relative_path"),
    [
        ("kitti-2012/flows/{:06}_10.flo", "."),
        ("kitti-2012/flows/{:06}_10.flo", "kitti-2012/flows"),
        ("testing/{:06}_10.flo", "."),
        ("flows_b/{:06}_10.flo", "."),
        ("raft_backward/{:06}_10.flo", "."),
        ("{:06}_10_pred_bwd.flo", "."),
        ("{:06}_11.flo", "."),
    ],
)
def test_files_of_other_year_split_or_direction_do_not_match(
    pattern, relative_path, data_root, prediction_directory, score_benchmark
):
    for number, flow in enumerate(write_kitti_tree(data_root)):
        write_flo(prediction_directory / pattern.format(number), flow)
    result = score_benchmark("kitti2015", "--allow-missing", predictions=prediction_directory / relative_path)
    assert "3 of 3" in get_error_message(result)


@pytest.mark.parametrize("relative_path", [".", "clean"])
def test_files_of_other_pass_do_not_match(relative_path, data_root, prediction_directory, score_benchmark):
    write_sintel_predictions(prediction_directory, write_sintel_tree(data_root), "{p}/{s}/frame{f:04}.flo", ["clean"])
    result = score_benchmark("sintel", predictions=prediction_directory / relative_path)
    assert get_epe_and_pair_count(result, subset="clean") == (0, 4)
    result = score_benchmark("sintel", "--only", "pass=final", predictions=prediction_directory / relative_path)
    assert "4 of 4" in get_error_message(result)


def test_directory_without_pass_requires_only(data_root, prediction_directory, score_benchmark):
    write_sintel_predictions(prediction_directory, write_sintel_tree(data_root), "{s}/frame{f:04}.flo")
    assert "--only pass=" in get_error_message(score_benchmark("sintel"))
    assert get_epe_and_pair_count(score_benchmark("sintel", "--only", "pass=final"), subset="final") == (0, 4)


@pytest.mark.parametrize("frame_offset", [-1, 1])
def test_frame_offset_is_suggested_and_applied(frame_offset, data_root, prediction_directory, score_benchmark):
    write_sintel_predictions(
        prediction_directory, write_sintel_tree(data_root), "{p}/{s}/frame{f:04}.flo", frame_offset=frame_offset
    )
    assert f"--frame-offset {frame_offset}" in get_error_message(score_benchmark("sintel"))
    assert get_epe_and_pair_count(score_benchmark("sintel", "--frame-offset", frame_offset), subset="clean") == (0, 4)


def test_ambiguous_files_are_listed(data_root, prediction_directory, score_benchmark):
    flow = write_custom_tree(data_root, ["a"])["a"]
    files = (
        write_flo(prediction_directory / "one/a.flo", flow),
        write_npy(prediction_directory / "two/A_pred.npy", flow),
    )
    message = get_error_message(score_benchmark("custom"))
    assert all(str(file) in message for file in files)


@pytest.mark.parametrize("ids", [["d0.01", "d0.001"], ["1", "01"], ["a-1", "a_1"], ["flow", "frame"], ["a/1", "b/1"]])
def test_similar_ids_are_distinguished(ids, data_root, prediction_directory, score_benchmark):
    files = [
        write_flo(prediction_directory / f"{name}.flo", flow)
        for name, flow in write_custom_tree(data_root, ids).items()
    ]
    assert get_epe_and_pair_count(score_benchmark("custom")) == (0, 2)
    files[0].unlink()
    assert re.search(rf"1 of 2.*: {re.escape(ids[0])}\.", get_error_message(score_benchmark("custom")))
    assert "1 of 1" in get_error_message(score_benchmark("custom", "--only", f"id={ids[0]}"))


def test_humanflow_layout_matches(data_root, prediction_directory, score_benchmark):
    for (sequence, frame), flow in write_mhof_tree(data_root / "test").items():
        write_flo(prediction_directory / f"pwc/{sequence}/{frame:05}.flo", flow / 20)
    assert get_epe_and_pair_count(score_benchmark("mhof", "--scale", 20)) == (pytest.approx(0, abs=1e-6), 6)
    (prediction_directory / "pwc/12").rename(prediction_directory / "pwc/13")
    assert re.search("3 of 6.*12/00000", get_error_message(score_benchmark("mhof")))


@pytest.mark.parametrize(
    ("names", "depth"), [(["d/a/0", "d/b/0"], 3), (["d/a/0", "d/b/0"], 2), (["d/a/a_0", "d/b/b_0"], 1)]
)
def test_shof_predictions_match_unique_id_suffix(names, depth, data_root, prediction_directory, score_benchmark):
    for name, flow in write_shof_tree(data_root, names).items():
        write_flo(prediction_directory.joinpath("wrapper", *f"{name}.flo".split("/")[-depth:]), flow)
    assert get_epe_and_pair_count(score_benchmark("shof")) == (0, 2)


def test_files_of_other_sequence_do_not_match(data_root, prediction_directory, score_benchmark):
    for name, flow in write_shof_tree(data_root, ["a/00000", "a/00001"]).items():
        write_flo(prediction_directory / f"b/{name[2:]}.flo", flow)
    assert "2 of 2" in get_error_message(score_benchmark("shof"))


@pytest.mark.parametrize("pattern", ["{}/flow10.flo", "{}.flo"])
def test_middlebury_layouts_match(pattern, tmp_path, cli):
    for seed, scene in enumerate(["Grove2", "Grove3"]):
        write_flo(tmp_path / f"d/other-gt-flow/{scene}/flow10.flo", create_unique_flow(seed))
        write_flo(tmp_path / "p" / pattern.format(scene), create_unique_flow(seed) + np.array([seed, 0]))
    result = cli("score", "middlebury", "--data", tmp_path / "d", "--pred", tmp_path / "p", "--json")
    assert get_epe_and_pair_count(result, subset="scene=Grove2") == (0, 1)
    assert get_epe_and_pair_count(result, subset="scene=Grove3") == (1, 1)
