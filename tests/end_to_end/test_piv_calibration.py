"""Physical units and breakdowns in the report of an experiment without a ground truth."""

import numpy as np
import pytest
from support.files import write_file, write_flo, write_random_image
from support.reports import run_template

import flowkit as fk

pytestmark = pytest.mark.slow
SIZE = (48, 64)
CALIBRATION = {"units": "px", "pixel_size": "0.1mm", "time_step": "2ms"}


@pytest.fixture
def experiment(tmp_path):
    """Write four time steps of the flow u = x / 20, as dense flow and as window vectors."""
    write_random_image(tmp_path / "frame.png", SIZE)
    rows = [f"t{time},frame.png,frame.png,{time},{time % 2}\n" for time in range(4)]
    write_file(tmp_path / "pairs.csv", "id,image1,image2,time,run\n" + "".join(rows))
    vectors = "".join(f"{x},{y},{x / 20},0\n" for y in (8, 24, 40) for x in (8, 24, 40, 56))
    for time in range(4):
        write_flo(tmp_path / f"dense/t{time}.flo", (np.indices(SIZE)[1, ..., None] + 0.5) * [1 / 20, 0])
        write_file(tmp_path / f"windows/t{time}.csv", "x,y,u,v\n" + vectors)
    return tmp_path


@pytest.mark.parametrize("method", ["dense", "windows"])
def test_calibrated_report_has_physical_units(method, experiment):
    parameters = {"data": experiment, "pred": experiment / method, "y_axis": "down"}
    report = run_template("piv", experiment, options=CALIBRATION, **parameters, save_figures=False)
    (row,) = report.tables["physical-units"]
    assert row["Mean speed (m/s)"].shows_value(32 / 20 * 1e-4 / 2e-3)
    assert row["RMS divergence (1/s)"].shows_value(1 / 20 / 2e-3)


def test_uncalibrated_report_has_no_physical_units_and_no_row_per_time_step(experiment):
    results = fk.evaluate("piv", experiment, experiment / "dense")
    report = run_template("piv", experiment, results=results, save_figures=False)
    assert "physical-units" not in report.tables
    assert {name.partition("-by-")[2] for name in report.tables} == {"", "run"}
    assert fk.scores(results, by="time").time.values.tolist() == [0, 1, 2, 3]
