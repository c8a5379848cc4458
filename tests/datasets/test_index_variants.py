"""Numeric labels, and the alternative layouts of TartanAir, FlyingThings3D and VIPER."""

import numpy as np
import pytest
from PIL import Image
from support.files import SIZE, create_unique_flow, write_file, write_flo, write_npy, write_pfm, write_random_image

import flowkit as fk


def write_labelled_pairs(root, label, values):
    rows = [f"p{index},flow.flo,{value}\n" for index, value in enumerate(values)]
    write_flo(root / "flow.flo", create_unique_flow(0))
    write_file(root / "pairs.csv", f"id,flow,{label}\n" + "".join(rows))
    for index in range(len(values)):
        write_flo(root / f"pred/p{index}.flo", create_unique_flow(index))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["10", "2", "0", "1"], [0, 1, 2, 10]),
        (["10.0", "2.5", "-1"], [-1, 2.5, 10]),
        (["010", "002"], ["002", "010"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["2", "night"], ["2", "night"]),
    ],
)
def test_numeric_labels_sort_as_numbers(values, expected, tmp_path):
    write_labelled_pairs(tmp_path, "hour", values)
    results = fk.evaluate("custom", tmp_path, tmp_path / "pred")
    assert fk.scores(results, by="hour").hour.values.tolist() == expected


@pytest.mark.parametrize("label", ["speed", "hour"])
@pytest.mark.parametrize("value", [4, 4.0, "4", "4.00"])
def test_only_compares_numbers_by_value(label, value, tmp_path):
    write_labelled_pairs(tmp_path, label, ["0.5", "4.0", "40"])
    assert fk.open_dataset("custom", tmp_path, only={label: value}).pair.values.tolist() == ["p1"]


@pytest.mark.parametrize("prefix", ["{scene}/{scene}", "tartanair/{scene}"])
def test_tartanair_accepts_repeated_scene_directory(prefix, tmp_path):
    for seed, scene in enumerate(["forest", "town"]):
        name = prefix.format(scene=scene) + "/Easy/P000/flow/000000_000001_flow.npy"
        write_npy(tmp_path / "data" / name, create_unique_flow(seed))
        write_npy(tmp_path / "pred" / name, create_unique_flow(seed))
    results = fk.evaluate("tartanair", tmp_path / "data", tmp_path / "pred")
    assert results.scene.values.tolist() == ["forest", "town"]
    assert fk.scores(results).epe.sel(region="all").item() == 0
    assert any("masks" in note and "every pixel is scored" in note for note in fk.table(results).notes)


def test_things_reads_webp_frames(tmp_path):
    directory = tmp_path / "frames_cleanpass_webp/TEST/A/0000/left"
    directory.mkdir(parents=True)
    for frame in (6, 7):
        Image.fromarray(np.full((*SIZE, 3), frame, np.uint8)).save(directory / f"{frame:04d}.webp", lossless=True)
        name = f"optical_flow/TEST/A/0000/into_future/left/OpticalFlowIntoFuture_{frame:04d}_L.pfm"
        write_pfm(tmp_path / name, create_unique_flow(frame))
    dataset = fk.open_dataset("things", tmp_path)
    assert (dataset.sizes["pair"], dataset.image1.max(), dataset.image2.max()) == (1, 6, 7)


def test_viper_skips_flow_without_second_frame(tmp_path):
    (tmp_path / "val/flow/007").mkdir(parents=True)
    for frame in (10, 20):
        np.savez(tmp_path / f"val/flow/007/007_{frame:05d}.npz", u=np.ones(SIZE), v=np.ones(SIZE))
    assert fk.open_dataset("viper", tmp_path).frame.values.tolist() == [10, 20]
    for frame in (10, 11, 20):
        write_random_image(tmp_path / f"val/img/007/007_{frame:05d}.png")
    assert fk.open_dataset("viper", tmp_path).frame.values.tolist() == [10]


def test_tartanair_rejects_mixed_layouts_unless_pairs_are_duplicates(tmp_path):
    name = "Easy/P000/flow/000000_000001_flow.npy"
    for directory in ("forest", "forest/forest"):
        write_npy(tmp_path / directory / name, create_unique_flow(0))
    assert fk.open_dataset("tartanair", tmp_path).scene.values.tolist() == ["forest"]
    write_npy(tmp_path / "town/town" / name, create_unique_flow(1))
    with pytest.raises(fk.InputError, match=r"town.town.Easy"):
        fk.open_dataset("tartanair", tmp_path)
