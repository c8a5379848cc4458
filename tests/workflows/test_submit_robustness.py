"""Submissions of RobustSpring, and benchmarks without a submission format."""

import h5py
import numpy as np
import pytest
from support.files import create_unique_flow, write_file, write_flo, write_random_image

import flowkit as fk
from flowkit.io.files import get_bundled_path


def test_robust_spring_submission_includes_clean_predictions(tmp_path):
    manifest = (get_bundled_path("data_manifests") / "robust-spring.yml").read_text()
    manifest_path = write_file(tmp_path / "small.yml", manifest.replace("pairs: 79200", "pairs: 4"))
    flows = {}
    for corruption in ("clean", "fog", "rain"):
        for frame, direction in enumerate(["FW", "BW"], start=1):
            write_random_image(tmp_path / f"data/{corruption}/test/0003/frame_left/frame_left_{frame:04d}.png")
            name = f"{corruption}/test/0003/flow_{direction}_left/flow_{direction}_left_{frame:04d}"
            flows[name] = create_unique_flow(len(flows))
            write_flo(tmp_path / f"pred/{name}.flo", flows[name])

    output_directory = fk.submit(manifest_path, tmp_path / "data", tmp_path / "pred", tmp_path / "out")
    assert len(list(output_directory.rglob("*.*"))) == len(flows)
    for name, flow in flows.items():
        with h5py.File(output_directory / f"{name}.flo5") as file:
            np.testing.assert_array_equal(file["flow"], flow)


def test_benchmark_without_submission_format_links_its_site(tmp_path):
    with pytest.raises(fk.InputError, match=r"no submission format for viper.*playing-for-benchmarks"):
        fk.submit("viper", tmp_path, tmp_path, tmp_path / "out")
