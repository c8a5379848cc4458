import threading
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support.synthetic import create_flow, create_random_flow, write_custom
from support.videos import SIZE, create_frame, estimate_from_colours

import flowkit as fk


def estimate_all_outputs(image1, image2, previous_flow):
    flow = estimate_from_colours(image1, image2) / 100 + (0 if previous_flow is None else previous_flow / 2)
    return {"flow": flow, "backward": -flow, "uncertainty": image1[..., 2] / 99, "occlusion": image2[..., 2] > 128}


def test_callable_scores_equal_those_of_saved_predictions(pair_ids):
    options = {"size": (30, 50), "pad_to": 8, "uncertainty_kind": "std"}
    paths = sorted(Path().rglob("*"))
    actual = fk.scores(fk.evaluate("sintel", "data", {"ours": estimate_all_outputs}, **options))
    assert sorted(Path().rglob("*")) == paths

    fk.predict(estimate_all_outputs, "sintel", "data", "ours", **options)
    xr.testing.assert_allclose(actual, fk.scores(fk.evaluate("sintel", "data", "ours")))
    assert {"epe", "ause", "occlusion_f1", "fb_error"} <= set(actual)


def test_callable_runs_once_per_pair_in_calling_thread(pair_ids):
    calls = []

    def model(image1, image2, pair_id):
        calls.append((pair_id, threading.current_thread()))
        return create_flow(4, 4, SIZE)

    fk.predict(lambda a, b: create_flow(0, size=SIZE), "sintel", "data", "zero")
    results = fk.evaluate("sintel", "data", {"ours": model, "zero": "zero"}, metrics="runtime")
    assert calls == [(pair_id, threading.current_thread()) for pair_id in pair_ids]
    assert fk.scores(results)["epe"].sel(region="all").values.ravel().tolist() == [5, 1]
    assert results["runtime"].count("pair").values.tolist() == [4, 4]


def test_window_callable_scores_equal_those_of_saved_vectors(tmp_path):
    frames = [(create_frame(0), create_frame(1)), (create_frame(2), create_frame(3))]
    root = write_custom(tmp_path / "data", dict.fromkeys("ab", create_random_flow(0, 0.5, SIZE)), frames)

    def model(image1, image2):
        vectors = estimate_from_colours(image1, image2)[:2, :3] / 200
        return np.array([5.5, 15.5, 25.5]), np.array([5.5, 15.5]), vectors, vectors / 2 + 0.1

    fk.predict(model, "piv", root, tmp_path / "model")
    expected = fk.scores(fk.evaluate("piv", root, tmp_path / "model"))
    xr.testing.assert_allclose(fk.scores(fk.evaluate("piv", root, model)), expected)


def test_invalid_output_of_one_pair_is_reported(pair_ids):
    def model(image1, image2, pair_id):
        return create_flow(np.nan if pair_id == pair_ids[2] else 0, size=SIZE)

    with pytest.raises(fk.InputError, match=f"^[^\n]*{pair_ids[2]}[^\n]*$"):
        fk.evaluate("sintel", "data", model)


def test_inapplicable_options_are_rejected(pair_ids):
    fk.predict(estimate_from_colours, "sintel", "data", "saved")
    with pytest.raises(fk.InputError, match="pad_to=8"):
        fk.evaluate("sintel", "data", "saved", pad_to=8)
    with pytest.raises(fk.InputError, match="uncertainty="):
        fk.evaluate("sintel", "data", estimate_from_colours, uncertainty="saved")
    Path("saved/sintel-training.model.json").unlink()
    with pytest.raises(fk.InputError, match="runtime"):
        fk.evaluate("sintel", "data", "saved", metrics="runtime")
