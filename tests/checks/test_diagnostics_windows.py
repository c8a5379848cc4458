"""The diagnostics distinguish the smoothing of correlation windows from a wrong scale."""

import numpy as np
import pytest
from openpiv import tools
from support import synthetic
from support.window_correlation import create_multipass, get_repairs, run_single_pass

import flowkit as fk


@pytest.mark.parametrize("wavelength", [24, 40, 48, 64, 96])
@pytest.mark.parametrize("program", [run_single_pass, create_multipass("symmetric")], ids=["one pass", "symmetric"])
def test_window_smoothing_passes_and_scale_fault_is_detected(tmp_path, program, wavelength):
    def compute_wave(x, y):
        return 2 * np.sin(2 * np.pi * y / wavelength), 0 * x

    frames, (ground_truth,) = fk.samples.particle_sequence(compute_wave, density=0.04)
    tools.save(tmp_path / "a.txt", *program(*frames.astype(np.int32)))
    files = synthetic.write_array(tmp_path / "ground_truth.flo", ground_truth), tmp_path / "a.txt"
    assert fk.verdict(fk.evaluate("custom", *files, y_axis="up"), "vectors")["status"].item() in ("pass", "note")
    if wavelength == 96:
        assert get_repairs(fk.evaluate("custom", *files, y_axis="up", scale=20)) == ["--scale", "1"]
