"""Results in which a method could not be scored, and comparisons of several scores."""

import pytest
from support.files import create_unique_flow, write_custom_tree, write_file, write_flo

import flowkit as fk


@pytest.mark.parametrize("corrupt_ids", ["a", "b", "ab"])
def test_merged_shards_report_method_that_failed_in_any_shard(corrupt_ids, tmp_path):
    for pair in write_custom_tree(tmp_path / "data", ["a", "b"]):
        for method in ("valid", "corrupt"):
            write_flo(tmp_path / f"{method}/{pair}.flo", create_unique_flow(9))
    for pair in corrupt_ids:
        write_file(tmp_path / f"corrupt/{pair}.flo", b"junk")
    arguments = "custom", tmp_path / "data", [tmp_path / "corrupt", tmp_path / "valid"]

    merged = fk.merge([fk.evaluate(*arguments, only={"id": pair}, keep_going=True) for pair in "ab"])
    expected = fk.evaluate(*arguments, keep_going=True)
    assert fk.scores(merged).epe.sel(estimator="valid") == fk.scores(expected).epe.sel(estimator="valid")
    assert fk.verdict(merged, "input")["status"].to_dict() == {"corrupt": "fail"}


@pytest.mark.slow
def test_compare_accepts_lists_of_metrics_and_regions():
    results = fk.evaluate("kitti2015", *fk.samples.example("kitti2015"))
    table = fk.compare(results, metric=["epe", "fl"], region=["noc", "occ"])
    assert len(table.groupby(["metric", "region"])) == 4
    selected = table.query("metric == 'fl' and region == 'occ'")
    assert selected["difference"].tolist() == fk.compare(results, metric="fl", region="occ")["difference"].tolist()
