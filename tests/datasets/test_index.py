"""Finding the pairs of a dataset from path patterns, list files and pairs.csv."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.files import (
    SIZE,
    create_unique_flow,
    get_epe_and_pair_count,
    get_error_message,
    write_file,
    write_flo,
    write_kitti_tree,
    write_mhof_tree,
    write_png,
    write_random_image,
    write_shof_tree,
    write_sintel_tree,
    write_tiff,
)

import flowkit as fk

LEFT_HALF = np.indices(SIZE)[1] < 4


@pytest.mark.parametrize("relative_path", ["..", "training", "../../link"])
def test_root_accepts_parent_split_directory_and_symlink(
    relative_path, tmp_path, prediction_directory, score_benchmark
):
    root = tmp_path / "outer/KITTI"
    for number, flow in enumerate(write_kitti_tree(root)):
        write_flo(tmp_path / f"link_target/{number:06}_10.flo", flow)
    (tmp_path / "link").symlink_to(root)
    prediction_directory.mkdir()
    (prediction_directory / "linked").symlink_to(tmp_path / "link_target")
    (prediction_directory / "cycle").symlink_to(prediction_directory)
    assert get_epe_and_pair_count(score_benchmark("kitti2015", root=root / relative_path)) == (0, 3)


def test_data_of_other_kitti_year_is_rejected(data_root, prediction_directory, score_benchmark):
    write_flo(prediction_directory / "000000_10.flo", write_kitti_tree(data_root, "colored_0")[0])
    assert "kitti2012" in get_error_message(score_benchmark("kitti2015"))


def test_root_without_ground_truth_suggests_submit(data_root, prediction_directory, score_benchmark):
    for suffix in (10, 11):
        write_random_image(data_root / f"testing/image_2/000000_{suffix}.png")
    write_flo(prediction_directory / "000000_10.flo", create_unique_flow(0))
    assert "flowkit submit" in get_error_message(score_benchmark("kitti2015"))


def list_pair_ids(*arguments, **options):
    return fk.open_dataset(*arguments, **options).pair.values.tolist()


@pytest.mark.parametrize(
    ("directory", "relative_path", "split"), [("val", ".", "val"), ("valid", ".", "val"), ("valid", "valid", None)]
)
def test_mhof_accepts_validation_directory_aliases(directory, relative_path, split, tmp_path):
    write_mhof_tree(tmp_path / directory, [1], [0])
    write_mhof_tree(tmp_path / "test", [2], [0])
    assert list_pair_ids("mhof", tmp_path / relative_path, split=split) == ["1/00000"]
    assert list_pair_ids("mhof", tmp_path) == ["2/00000"]


def test_mhof_skips_clip_boundaries_and_missing_frames(tmp_path):
    write_mhof_tree(tmp_path / "test", [1], range(7, 14))
    (tmp_path / "test/1/composition/00012.png").unlink()
    dataset = fk.open_dataset("mhof", tmp_path)
    assert dataset.frame.values.tolist() == [7, 8, 10, 13]
    assert (dataset.parts.max(), dataset.body.mean()) == (16, 0.5)


def test_duplicate_ground_truth_files_are_rejected(tmp_path):
    write_flo(tmp_path / "training/flow/alley_1/frame_1.flo", write_sintel_tree(tmp_path)["cave_2", 1])
    with pytest.raises(fk.InputError, match=r"frame_1\.flo"):
        fk.open_dataset("sintel", tmp_path)


def write_cai_pair(directory, name, dtype=np.uint8):
    write_flo(directory / f"{name}_flow.flo", create_unique_flow(len(name)))
    for suffix in ("img1", "img2"):
        write_tiff(directory / f"{name}_{suffix}.tif", np.full(SIZE, 100, dtype))


@pytest.mark.parametrize("subdirectory", [".", "PIV-genImages/data"])
@pytest.mark.slow
def test_piv_cai_list_files_are_optional(subdirectory, tmp_path, cli):
    names = ["backstep/backstep_Re800_00001", "uniform/uniform_00001", "uniform/uniform_00002"]
    root = tmp_path / "d"
    for name in names:
        write_cai_pair(root / subdirectory, name)
        write_flo(tmp_path / f"p/{name.split('/')[1]}.flo", create_unique_flow(len(name)))
    command = "score", "piv-cai", "--data", root, "--pred", tmp_path / "p", "--json"
    assert get_epe_and_pair_count(cli(*command), subset="flow_type=uniform") == (0, 2)
    lines = [
        "\t".join(f"PIV-genImages/data/{value}_{suffix}" for suffix in ("img1.tif", "img2.tif", "flow.flo"))
        for value in names
    ]
    write_file(root / "FlowData_train.list", "\n".join(lines[:2]))
    write_file(root / "FlowData_test.list", lines[2])
    assert get_epe_and_pair_count(cli(*command)) == (0, 1)
    assert get_epe_and_pair_count(cli(*command, "--split", "train")) == (0, 2)


def test_duplicate_ids_across_directories_are_rejected(tmp_path):
    for name in ("a/x_00001", "b/x_00001"):
        write_cai_pair(tmp_path, name)
    with pytest.raises(fk.InputError, match="'x_00001'"):
        fk.open_dataset("piv-cai", tmp_path)


def test_piv_cai_16_bit_frames_are_not_truncated(tmp_path):
    write_cai_pair(tmp_path, "a/x_00002", np.uint16)
    assert_allclose(fk.open_dataset("piv-cai", tmp_path).image1, 100 / 257)
    write_cai_pair(tmp_path, "a/x_00001")
    with pytest.raises(fk.InputError, match=r"16[ -]bit"):
        fk.open_dataset("piv-cai", tmp_path).image1.load()


def test_blank_label_forms_separate_group(score_table):
    result = score_table(
        "id,image1,image2,flow,density,speed\na,i.png,i.png,t/a.flo,0.01,\nb,i.png,i.png,t/b.flo,,4\n", "piv"
    )
    assert get_epe_and_pair_count(result, subset="density=(blank)") == (1, 1)
    assert get_epe_and_pair_count(result, subset="speed=(blank)") == (0.5, 1)


def test_table_columns_define_labels_regions_and_optional_mask(score_table):
    result = score_table("id,flow,Weather,region_sky,mask\na,t/a.flo,fog,left.png,left.png\nb,t/b.flo,sun,left.png,\n")
    assert get_epe_and_pair_count(result, region="sky") == (1.5, 2)
    assert [result.get_score(subset=f"weather={weather}")["pixels"] for weather in ("fog", "sun")] == [24, 48]


@pytest.mark.parametrize(("old", "new"), [("\n", "\r\n\r\n"), ("/", "\\"), (" ", "\t"), ("data/", "./data/")])
def test_shof_list_variants_are_parsed_and_flow_is_negated(old, new, tmp_path):
    ground_truth = write_shof_tree(tmp_path)
    write_file(tmp_path / "test.txt", (tmp_path / "test.txt").read_text().replace(old, new))
    dataset = fk.open_dataset("shof", tmp_path)
    assert dataset.pair.values.tolist() == [*ground_truth]
    np.testing.assert_array_equal(dataset.flow, [*ground_truth.values()])


def test_shof_falls_back_to_val(tmp_path):
    write_shof_tree(tmp_path, split="val")
    assert fk.open_dataset("shof", tmp_path).split == "val"
    write_shof_tree(tmp_path, split="test")
    assert fk.open_dataset("shof", tmp_path).split == "test"


def test_shof_fourth_list_column_is_body_mask(tmp_path, cli):
    for name, flow in write_shof_tree(tmp_path / "d").items():
        write_flo(tmp_path / f"p/{name}.flo", flow + LEFT_HALF[..., None] * [2, 0])
    write_png(tmp_path / "d/body.png", np.where(LEFT_HALF, 255, 0).astype(np.uint8))
    write_file(tmp_path / "d/test.txt", (tmp_path / "d/test.txt").read_text().replace("\n", " body.png\n"))
    result = cli("score", "shof", "--data", tmp_path / "d", "--pred", tmp_path / "p", "--json")
    assert (get_epe_and_pair_count(result), get_epe_and_pair_count(result, region="body")) == ((1, 2), (2, 2))


@pytest.mark.parametrize(
    ("old", "new", "expected_pattern"),
    [
        ("data/b/00000a.png", "", "line 2.*2 paths"),
        ("/b/", "/a/", "line 2.*duplicate"),
    ],
)
def test_invalid_list_error_has_line_number(old, new, expected_pattern, tmp_path):
    write_shof_tree(tmp_path)
    write_file(tmp_path / "test.txt", (tmp_path / "test.txt").read_text().replace(old, new))
    with pytest.raises(fk.InputError, match=f"test.txt, {expected_pattern}"):
        fk.open_dataset("shof", tmp_path)


def test_missing_listed_file_is_rejected_when_scored(data_root, prediction_directory, score_benchmark):
    for name, flow in write_shof_tree(data_root).items():
        write_flo(prediction_directory / f"{name}.flo", flow)
    (data_root / "data/b/00000.flo").unlink()
    assert str(data_root / "data/b/00000.flo") in get_error_message(score_benchmark("shof"))
