"""Migration of the sequence labels in FlyingThings3D results of format 2."""

from pathlib import Path

import xarray as xr
from support.things import write_things

import flowkit as fk


def test_format2_things_results_are_relabelled_on_load(tmp_path, caplog):
    write_things(tmp_path)
    results = fk.evaluate("things", tmp_path / "data", tmp_path / "ours")
    loaded = fk.load_results(Path(__file__).parents[1] / "stored/format2-things.nc")
    actual, expected = (fk.scores(run, by="sequence") for run in (loaded, results))
    xr.testing.assert_allclose(actual, expected)
    assert actual.attrs == expected.attrs
    assert "format2-things.nc" in caplog.text and "ptlflow" in caplog.text
