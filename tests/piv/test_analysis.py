"""Analyses and their plots state a unit only if the unit of the input field is known."""

import numpy as np
import pytest
from matplotlib.text import Text

import flowkit as fk


def read_rotation_export(tmp_path, header, step=1.7):
    """Read an export of a solid-body rotation whose vorticity is 6."""
    y, x = step * np.indices((8, 11)).reshape(2, -1)
    np.savetxt(tmp_path / "a.txt", np.column_stack([x, y, -3 * y, 3 * x]), delimiter=",", header=header, comments="")
    return fk.read_vectors(tmp_path / "a.txt")["flow"]


@pytest.mark.parametrize(("header", "is_in_pixels"), [("x,y,u,v", False), ("x [px],y [px],u [px],v [px]", True)])
def test_results_and_plots_have_units_only_for_pixels(tmp_path, header, is_in_pixels):
    flow = read_rotation_export(tmp_path, header)
    vorticity = fk.piv.vorticity(flow)
    spectrum = fk.piv.energy_spectrum(flow)
    np.testing.assert_allclose(vorticity, 6, rtol=1e-5)
    for result in (vorticity, fk.piv.divergence(flow), spectrum, spectrum["wavenumber"]):
        assert ("units" in result.attrs) == is_in_pixels
    for figure in (fk.plots.vorticity(None, {"a": flow}), fk.plots.spectra(None, {"a": spectrum})):
        labels = " ".join(text.get_text() for text in figure.findobj(Text))
        assert ("px" in labels, "frame" in labels) == (is_in_pixels, is_in_pixels)


@pytest.mark.parametrize("analyse_flow", [fk.piv.median_test, lambda flow: fk.piv.fraction_histogram([flow])])
def test_pixel_scale_analyses_reject_calibrated_fields(tmp_path, analyse_flow):
    with pytest.raises(fk.InputError, match="mm/s"):
        analyse_flow(read_rotation_export(tmp_path, "x [mm],y [mm],u [mm/s],v [mm/s]"))
    with pytest.raises(fk.InputError, match="units"):
        analyse_flow(read_rotation_export(tmp_path, "x,y,u,v"))
    assert analyse_flow(read_rotation_export(tmp_path, "x,y,u,v", step=16)).notnull().all()
