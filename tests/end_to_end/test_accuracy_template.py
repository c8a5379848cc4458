"""The piv-accuracy template, compared with theory and with OpenPIV."""

import numpy as np
import pytest
from openpiv import pyprocess, tools
from PIL import Image
from support.in_process_kernel import run_kernels_in_process
from support.reports import run_template

import flowkit as fk

pytestmark = pytest.mark.slow
NO_SWEEPS = {name: [] for name in ("shift", "locking", "diameter", "density", "noise", "shear", "out_of_plane")}


def read_column_by_value(report, table, column):
    return {float(row["Value"]): float(row[column]) for row in report.read_csv(table)}


def test_single_window_response_follows_sinc(tmp_path):
    wavelengths = np.array([22, 28, 40, 64, 128])
    report = run_template("piv-accuracy", tmp_path, sweeps=NO_SWEEPS | {"wavelength": wavelengths})
    measured = [float(row["correlation"]) for row in report.read_csv("response")]
    assert measured == pytest.approx(np.sin(np.pi * 32 / wavelengths) / (np.pi * 32 / wavelengths), abs=0.03)
    assert "keeps at least half of the amplitude at the tested wavelengths from 64 px up" in report.page
    _, measured_line, theory_line = report.figures["response"].axes[0].lines
    assert measured_line.get_ydata() == pytest.approx(measured)
    assert np.interp(32, *theory_line.get_data()) == pytest.approx(0, abs=1e-3)


def test_openpiv_exports_are_scored_and_show_peak_locking(tmp_path):
    sweeps = NO_SWEEPS | {"locking": [1.25, 1.75], "diameter": [1, 4], "out_of_plane": [0, 0.4], "wavelength": [64]}
    parameters = {"folder": tmp_path / "study", "sweeps": sweeps, "pairs": 2}
    assert not run_template("piv-accuracy", tmp_path, images_only=True, **parameters).tables

    (tmp_path / "openpiv").mkdir()
    errors = []
    for image1_path in sorted((tmp_path / "study/images").glob("*_img1.png")):
        frames = [np.array(Image.open(str(image1_path).replace("img1", name)), np.int32) for name in ("img1", "img2")]
        u, v, _ = pyprocess.extended_search_area_piv(*frames, window_size=32, overlap=16)
        x, y = pyprocess.get_rect_coordinates(frames[0].shape, 32, 16)
        tools.save(tmp_path / "openpiv" / f"{image1_path.stem}.txt", *tools.transform_coordinates(x, y, u, v.copy()))
        if image1_path.name.startswith("locking_00"):
            errors.append(u[1:-1, 1:-1] - 1.25)  # the outermost windows lie in the margin

    report = run_template(
        "piv-accuracy", tmp_path, pred=tmp_path / "openpiv", options={"y_axis": "up"}, save_figures=False, **parameters
    )
    bias = read_column_by_value(report, "locking", "Bias u →0 (px)")
    assert bias[1.25] == pytest.approx(np.mean(errors), abs=1e-4)
    assert read_column_by_value(report, "locking", "Random u →0 (px)")[1.25] == pytest.approx(
        np.std(errors, (1, 2)).mean(), abs=1e-4
    )
    assert bias[1.25] < -0.05 < 0.05 < bias[1.75]
    assert report.figures["locking"].axes[0].lines[1].get_ydata() == pytest.approx(list(bias.values()))
    random_errors = read_column_by_value(report, "out-of-plane", "Random u →0 (px)")
    assert random_errors[0.4] > 1.5 * random_errors[0]
    assert float(report.read_csv("response")[0]["openpiv"]) == pytest.approx(2 / np.pi, abs=0.06)

    with pytest.raises(fk.InputError, match=r"img1\.png.*settings"):
        run_template("piv-accuracy", tmp_path, pred=tmp_path / "openpiv", **parameters, seed=1)
    with pytest.raises(fk.InputError, match=r"img1\.png.*settings"):
        run_template("piv-accuracy", tmp_path, pred=tmp_path / "openpiv", **parameters | {"pairs": 1})
    flipped = run_template(
        "piv-accuracy",
        tmp_path,
        pred=tmp_path / "openpiv",
        options={"y_axis": "down"},
        draw_figures=False,
        **parameters,
    )
    assert "--y-axis" in flipped.page


@run_kernels_in_process()
def test_callable_bias_is_measured_and_report_command_renders_template(tmp_path, cli):
    def predict_constant(image1, image2):
        return np.broadcast_to(np.float32([1.35, 1]), (*image1.shape[:2], 2))

    parameters = {"folder": tmp_path / "study", "sweeps": NO_SWEEPS | {"shift": [1, 1.5], "wavelength": []}, "pairs": 1}
    report = run_template("piv-accuracy", tmp_path, method=predict_constant, **parameters, save_figures=False)
    assert read_column_by_value(report, "shift", "Bias u →0 (px)") == pytest.approx({1: 0.35, 1.5: -0.15}, abs=1e-5)
    assert report.page.index("predict_constant is at most 0.350 px in size") < report.page.index("How to read")
    assert "the largest bias is 0.350 px, at 1;" in report.page
    assert "the 2 synthetic pairs of this sweep" in report.read_markdown("shift")
    with pytest.raises(fk.InputError, match=r"sheer.*shear"):
        run_template("piv-accuracy", tmp_path, sweeps={"sheer": [1]}, save_figures=False)

    directories = ("--data", tmp_path / "study", "--pred", tmp_path / "study/predictions/predict_constant")
    assert cli("report", "piv", *directories, "--template", "piv-accuracy", "--out", tmp_path / "out").status == 0
    assert "Sub-pixel displacement" in (tmp_path / "out/report.html").read_text("utf-8")
