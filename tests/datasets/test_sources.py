"""Locating a method's files, and reporting those that are missing."""

import re

import pytest
from support.files import (
    get_epe_and_pair_count,
    get_error_message,
    write_file,
    write_flo,
    write_kitti_tree,
    write_random_image,
)


def test_visualization_with_flow_name_is_rejected(data_root, prediction_directory, score_benchmark):
    for number in range(len(write_kitti_tree(data_root))):
        write_random_image(prediction_directory / f"{number:06}_10.png")
    assert re.search(r"000000_10\.png.*8-bit", get_error_message(score_benchmark("kitti2015")))


@pytest.mark.slow
def test_missing_predictions_are_listed_or_counted(cli, data_root, prediction_directory, score_benchmark):
    for number, flow in enumerate(write_kitti_tree(data_root)[:2]):
        write_flo(prediction_directory / f"{number:06}_10.flo", flow)
    assert re.search("1 of 3.*000002_10", get_error_message(score_benchmark("kitti2015")))
    assert get_epe_and_pair_count(score_benchmark("kitti2015", "--allow-missing")) == (0, 2)
    result = cli("score", "kitti2015", "--data", data_root, "--pred", prediction_directory, "--allow-missing")
    assert "2 of " in result.out


def test_positional_names_require_csv_mapping(data_root, prediction_directory, score_benchmark):
    for number, flow in enumerate(write_kitti_tree(data_root)):
        write_flo(prediction_directory / f"out/flow_{2 - number:03}.flo", flow)
    assert "CSV" in get_error_message(score_benchmark("kitti2015"))
    table = write_file(
        prediction_directory / "map.csv",
        "ID;File\r\n" + "".join(f"{n:06}_10;out\\flow_{2 - n:03}.flo\r\n" for n in range(3)),
    )
    assert get_epe_and_pair_count(score_benchmark("kitti2015", predictions=table)) == (0, 3)
    write_file(table, "id,file\n000000_10,\n")
    assert re.search(r"map\.csv, line 2.*file", get_error_message(score_benchmark("kitti2015", predictions=table)))


def test_single_file_for_several_pairs_is_rejected(data_root, prediction_directory, score_benchmark):
    path = write_flo(prediction_directory / "a.flo", write_kitti_tree(data_root)[0])
    assert re.search(r"a\.flo.*(one|single) file", get_error_message(score_benchmark("kitti2015", predictions=path)))
