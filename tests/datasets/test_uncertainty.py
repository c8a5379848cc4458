"""Reading uncertainty maps."""

import re

import numpy as np
from numpy.testing import assert_allclose
from support.files import (
    SIZE,
    create_unique_flow,
    get_error_message,
    write_flo,
    write_npy,
    write_png,
    write_random_image,
)

import flowkit as fk


def test_uncertainty_accepts_arrays_and_rejects_colour_images(tmp_path, cli):
    ground_truth = write_flo(tmp_path / "t.flo", create_unique_flow(0))
    prediction = write_flo(tmp_path / "p.flo", create_unique_flow(1))
    variance = np.random.default_rng(0).permutation(48).reshape(SIZE).astype(np.uint16) + 1

    def run_score(file, kind):
        return cli("score", ground_truth, prediction, "--uncertainty", file, "--uncertainty-kind", kind, "--json")

    log_variance_path = write_npy(tmp_path / "log.npy", np.log(variance / 10)[None, None])
    variants = [(write_png(tmp_path / "v.png", variance), "variance"), (log_variance_path, "log-variance")]
    expected = fk.metrics.ause(np.linalg.norm(create_unique_flow(0) - create_unique_flow(1), axis=-1), variance)
    assert_allclose(
        [run_score(*variant).get_score("ause")["value"] for variant in variants], float(expected), rtol=1e-5
    )
    assert re.search(r"log\.npy.*negative", get_error_message(run_score(log_variance_path, "variance")))
    heatmap = write_random_image(tmp_path / "heatmap.png")
    assert re.search(r"heatmap\.png.*colour", get_error_message(run_score(heatmap, "score")))
