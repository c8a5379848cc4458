"""Stored results of every format load completely. The files are synthetic, and must never be regenerated."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from support.reports import run_template

import flowkit as fk
from flowkit.results.metadata import get_metadata
from flowkit.results.provenance import format_command

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
SCORE_KEYS = ["method", "subset", "region", "metric"]
STORED_NAMES = [f"format{version}-{name}" for version in (1, 2, 3) for name in ("sintel", "kitti2015", "mhof", "piv")]
STORED_NAMES.append("format2-options")


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED_NAMES)
def test_stored_scores_are_reproduced(name, tmp_path):
    expected = pd.read_csv(STORED_DIRECTORY / f"{name}.csv")
    migrated = fk.load_results(STORED_DIRECTORY / f"{name}.nc")
    raw = xr.load_dataset(STORED_DIRECTORY / f"{name}.nc")
    actual = fk.summarize(migrated)
    if name == "format1-piv":  # format 1 averaged the speed bands per image, and later formats pool them
        sums = raw.sum("pair")
        in_bands = expected["region"] != "all"
        for row in actual.query("metric == 'epe' and region != 'all'").itertuples():
            pooled = (sums["error"] / sums["pixels"]).sel(estimator=row.method, region=row.region)
            assert row.value == pytest.approx(pooled.item(), nan_ok=True)
        assert len(expected[in_bands].merge(actual, on=SCORE_KEYS)) == in_bands.sum()
        expected = expected[~in_bands]
    joined = expected.merge(actual, "left", on=SCORE_KEYS)
    assert joined["value_y"].tolist() == pytest.approx(joined["value_x"].tolist(), nan_ok=True)

    fk.save_results(migrated, tmp_path / "resaved.nc")
    expected_table = fk.table(migrated).to_text()
    for results in (fk.load_results(tmp_path / "resaved.nc"), raw):
        pd.testing.assert_frame_equal(fk.summarize(results), actual)
        assert fk.table(results).to_text() == expected_table


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2, 3])
def test_options_faults_and_broken_methods_are_kept(version, cli):
    output = cli("score", STORED_DIRECTORY / f"format{version}-kitti2015.nc", "--json").json
    assert (output["convention"], output["coverage"], list(output["broken"])) == (
        "pooled",
        "3 of 200 pairs",
        ["lost"],
    )
    assert output["methods"]["swapped"]["repair"] == ["swap"]
    assert {"Only frame 0, 1, 2.", "† Trained on these pairs, and so not ranked."} <= set(output["notes"])
    (fault,) = (row for row in output["checks"] if (row["id"], row["status"]) == ("vectors", "fail"))
    if version == 1:
        assert "On a sample of 3 pairs, --repair swap takes the EPE from 12.62 to 2.361" in fault["message"]
    else:
        assert "from 12.66 to 2.438" in fault["message"]
    assert fault["repair"] == ([] if version == 1 else ["--repair", "swapped=none"])
    assert output["fingerprint"].startswith("content:")


@pytest.mark.slow
def test_format_1_verifies_against_format_2_and_merges_with_it():
    old, new = (fk.load_results(STORED_DIRECTORY / f"format{version}-kitti2015.nc") for version in (1, 2))
    assert fk.verify(new, old) == []
    assert any(change.startswith("dis: 000002_10.flo") for change in fk.verify(new.isel(pair=[0, 1]), old))
    merged = fk.merge([old, new.sel(estimator=["dis"]).assign_coords(estimator=["renamed"])])
    epe = fk.scores(merged).epe
    assert epe.sel(estimator="renamed").values.tolist() == epe.sel(estimator="dis").values.tolist()


@pytest.mark.slow
def test_format_2_options_migrate_to_json():
    results = fk.load_results(STORED_DIRECTORY / "format2-options.nc")
    assert json.loads(results.attrs["options"]) == {
        "only": {"scene": ["a b", "c"]},
        "metrics": ["nepe", "aae", "squared_error"],
        "eps": 0.5,
        "allow_missing": True,
    }
    options = [json.loads(text or "{}") for text in results.method_options.values]
    assert options == [{"ensemble": ["run 2"]}, {"repair": ["negate-u"], "scale": [-1, 1]}, {}]
    metadata = get_metadata(results)
    assert metadata.variants == {"ensemble": ["ensemble"], "ours": ["first", "second"]}
    assert (metadata.label_counts["scene"], metadata.protocol.bands) == (3, {"s0-2", "s2+"})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_format_2_slices_migrate_and_changed_sums_are_rejected():
    old = xr.load_dataset(STORED_DIRECTORY / "format2-options.nc")
    expected = fk.scores(fk.load_results(STORED_DIRECTORY / "format2-options.nc").sel(estimator=["first"]))
    method = old.sel(estimator="first")
    shards = [old.sel(estimator=["first"]).isel(pair=rows) for rows in (slice(1), slice(1, None))]
    for results in (method, xr.concat(shards, "pair", coords="all")):
        xr.testing.assert_identical(fk.scores(results), expected)
    with pytest.raises(fk.InputError, match="NaN"):
        fk.scores(old.where(old.scene == "c", 0))


@pytest.mark.slow
def test_formats_2_and_3_have_equal_commands_and_merge_along_pairs():
    old, new = (fk.load_results(STORED_DIRECTORY / f"format{version}-kitti2015.nc") for version in (2, 3))
    assert "--only frame=0,1,2" in format_command(old)
    assert format_command(old) == format_command(new)
    shards = [old.isel(pair=[0]).drop_sel(estimator="lost"), new.isel(pair=[1, 2]).drop_sel(estimator="lost")]
    expected = xr.concat(
        [fk.scores(shard, by="pair").epe for shard in shards], "pair", coords="different", compat="equals"
    )
    xr.testing.assert_equal(fk.scores(fk.merge(shards), by="pair").epe, expected)


@pytest.mark.slow
def test_format_1_reference_mci_requires_complete_sample():
    assert fk.mci_for_scale(STORED_DIRECTORY / "format1-mhof.nc") is None  # the file has 2 of its 8 sampled pairs
    old = xr.load_dataset(STORED_DIRECTORY / "format1-mhof.nc")
    metadata = json.loads(old.attrs["about"])
    metadata["photometry"]["pairs"] = old["pair"].values[:2].tolist()
    scale = fk.mci_for_scale(old.assign_attrs(about=json.dumps(metadata)))
    assert scale.sel(flow="(truth)")[0] == pytest.approx(metadata["photometry"]["scale"]["truth"]["mci"]["all"])


@pytest.mark.slow
def test_format_1_resolves_original_paths_and_rejects_changed_files(tmp_path):
    samples = shutil.copytree(fk.samples.example("kitti2015").data.parent, tmp_path / "flowkit-demo/samples/kitti2015")
    rescored = fk.evaluate("kitti2015", samples / "data", samples / "dis", only={"frame": [0, 1, 2]})
    old = xr.load_dataset(STORED_DIRECTORY / "format1-kitti2015.nc").sel(estimator=["dis"])
    old["error"].values[:] = rescored["error"].values  # the estimator's last digits depend on the processor
    old.attrs["about"] = old.attrs["about"].replace('"flow":"flowkit-demo', f'"flow":"{tmp_path}/flowkit-demo')
    assert run_template("flow", tmp_path, results=old, save_figures=False).page.count('alt="prediction"') == 3
    shutil.copy(samples / "zero/000001_10.flo", samples / "dis")
    assert re.search(
        r"\b[Nn]o \w+ (of|for) 000001_10", run_template("flow", tmp_path, results=old, save_figures=False).page
    )
