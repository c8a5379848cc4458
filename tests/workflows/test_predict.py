"""Running a model over a dataset, and validating its output."""

import numpy as np
import pytest
from support import synthetic
from support.files import write_kitti_tree
from support.synthetic import SIZE, FakeTensor, create_flow

import flowkit as fk


@pytest.fixture
def mhof_root(tmp_path):
    """Return an MHOF root with three pairs. The red channel of each frame equals its frame number."""
    for number in range(4):
        synthetic.write_array(
            tmp_path / f"data/test/0/composition/{number:05d}.png", np.full((*SIZE, 3), (0, 0, number))
        )
    for number in range(3):
        synthetic.write_array(tmp_path / f"data/test/0/flow/{number:05d}.flo", create_flow(4, 2))
    return tmp_path / "data"


def test_resized_output_is_mapped_back_with_its_uncertainty(mhof_root, tmp_path):
    def predict_flow(image1, image2):
        assert image1.shape == (12, 10, 3)
        return FakeTensor(np.ones((1, 2, 12, 10), "f4")), FakeTensor(np.arange(120.0).reshape(1, 1, 12, 10))

    output_directory = fk.predict(
        predict_flow, "mhof", mhof_root, tmp_path / "out", size=(12, 10), uncertainty_kind="log-variance"
    )
    assert fk.open_predictions("mhof", mhof_root, output_directory)["uncertainty"].attrs["kind"] == "log-variance"
    scores = fk.summarize(fk.evaluate("mhof", mhof_root, output_directory)).set_index(["region", "metric"])["value"]
    assert (scores["all", "epe"], scores["all", "ause"]) == (0, 0)
    assert fk.evaluate("mhof", mhof_root, output_directory)["upsampled"].all()


def test_multi_frame_model_gets_rgb_neighbours_in_order(mhof_root, tmp_path):
    calls = []

    def record_frames(*frames):
        calls.append([frame[0, 0, 0] for frame in frames])
        return create_flow(0)

    fk.predict(record_frames, "mhof", mhof_root, tmp_path / "out", before=1, after=1)
    assert calls == [[0, 0, 1, 2], [0, 1, 2, 3], [1, 2, 3, 3]]


@pytest.mark.parametrize(
    ("output", "expected_fragment"),
    [(create_flow(np.nan), "NaN"), (create_flow(0, size=(3, 5)), "3×5"), ([create_flow(0)] * 2, "list")],
)
def test_invalid_output_keeps_earlier_predictions(mhof_root, tmp_path, output, expected_fragment):
    output_directory = fk.predict(lambda *frames: create_flow(4, 2), "mhof", mhof_root, tmp_path / "out")
    with pytest.raises(fk.InputError, match=f"0/00002.*{expected_fragment}"):
        fk.predict(
            lambda image1, image2: output if image1[0, 0, 0] == 2 else create_flow(0),
            "mhof",
            mhof_root,
            output_directory,
        )
    assert fk.evaluate("mhof", mhof_root, output_directory)["error"].sum() == 0


def test_rerun_removes_stale_uncertainty(mhof_root, tmp_path, cli):
    command = ("predict", "mhof", "--data", mhof_root, "--out", tmp_path / "out", "--method", "farneback")
    assert cli(*command, "--with-uncertainty").status == 0
    assert "ause" in fk.evaluate("mhof", mhof_root, tmp_path / "out")
    assert cli(*command).status == 0
    assert "ause" not in fk.evaluate("mhof", mhof_root, tmp_path / "out")
    assert "'dis'" in cli(*command[:-1], "diss").err


def test_window_vectors_are_rejected_for_dense_benchmark(tmp_path):
    write_kitti_tree(tmp_path / "data", sizes=[(40, 60)])
    with pytest.raises(fk.InputError, match=r"kitti2015.*dense"):
        fk.predict(fk.estimators.cross_correlate, "kitti2015", tmp_path / "data", tmp_path / "out")


def test_window_model_returns_sigma(tmp_path):
    fk.samples.write_piv(tmp_path / "data", flow_types=["mhd"], densities=[0.02], speeds=[1], size=(96, 96))

    def predict_windows(image1, image2):
        x, y, vectors = fk.estimators.cross_correlate(image1, image2)
        return x, y, vectors, np.broadcast_to([9, 0], vectors.shape)

    results = fk.evaluate(
        "piv", tmp_path / "data", fk.predict(predict_windows, "piv", tmp_path / "data", tmp_path / "pred")
    )
    assert fk.scores(results).within_sigma.sel(region="all").item() == 50
    assert fk.ScoredFiles(results).sample(1)
    with pytest.raises(fk.InputError, match="2×5×5"):
        fk.predict(
            lambda *frames: (*predict_windows(*frames)[:2], np.zeros((2, 5, 5))),
            "piv",
            tmp_path / "data",
            tmp_path / "b",
        )
