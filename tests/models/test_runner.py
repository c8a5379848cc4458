import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.synthetic import create_flow, write_custom
from support.videos import SIZE, create_frame, estimate_from_colours, write_kitti_video

import flowkit as fk


def read_flow(path):
    return cv2.readOpticalFlow(str(path))


@pytest.mark.parametrize(
    ("benchmark", "pad_mode", "rows"),
    [
        ("sintel", None, (1, 2)),
        ("kitti2015", None, (0, 3)),
        ("sintel", "kitti", (0, 3)),
        ("kitti2015", "sintel", (1, 2)),
    ],
)
def test_padding_repeats_edges_and_is_cropped_from_every_output(pair_ids, benchmark, pad_mode, rows):
    root = "data" if benchmark == "sintel" else write_kitti_video(Path("kitti"), [SIZE])
    number, stem = (11, pair_ids[0]) if benchmark == "sintel" else (0, "000000_10")
    received = []

    def model(image1, image2):
        received.append(image1)
        return {
            "flow": estimate_from_colours(image1, image2),
            "backward": estimate_from_colours(image2, image1).transpose(2, 0, 1),
            "uncertainty": image1[..., 2].astype(np.float32),
            "occlusion": image2[..., 2] > 128,
        }

    fk.predict(model, benchmark, root, "out", pad_to=8, pad_mode=pad_mode)
    first, second = create_frame(number), create_frame(number + 1)
    assert_array_equal(received[0], np.pad(first, (rows, (2, 3), (0, 0)), "edge"))
    assert_array_equal(read_flow(f"out/{stem}.flo"), estimate_from_colours(first, second))
    assert_array_equal(read_flow(f"out/{stem}_backward.flo"), estimate_from_colours(second, first))
    assert_array_equal(np.load(f"out/{stem}_uncertainty.npy"), first[..., 2])
    assert_array_equal(np.load(f"out/{stem}_occlusion.npy"), second[..., 2] > 128)


def test_size_is_applied_before_padding_and_rescales_vectors(pair_ids):
    def model(image1, image2):
        assert image1.shape == (48, 72, 3)
        return create_flow(4, 6, (48, 72))

    fk.predict(model, "sintel", "data", "out", size=(42, 70), pad_to=8)
    assert_allclose(read_flow(f"out/{pair_ids[0]}.flo"), create_flow(2, 3, SIZE), rtol=1e-6)


def test_batches_hold_frames_of_one_size(tmp_path):
    sizes = [(20, 30)] * 4 + [(22, 30)] + [(20, 30)] * 2
    root = write_kitti_video(tmp_path / "data", sizes)
    calls = []

    def model(image1, image2, pair_id):
        calls.append((image1.shape[:2], len(pair_id)))
        return estimate_from_colours(image1, image2).transpose(0, 3, 1, 2)

    fk.predict(model, "kitti2015", root, tmp_path / "out", batch_size=3)
    assert calls == [((3, 20), 3), ((1, 20), 1), ((1, 22), 1), ((2, 20), 2)]
    for index, size in enumerate(sizes):
        expected = estimate_from_colours(create_frame(2 * index, size), create_frame(2 * index + 1, size))
        assert_array_equal(read_flow(tmp_path / f"out/{index:06}_10.flo"), expected)


def test_context_keywords_follow_sequences(pair_ids):
    calls = []

    def model(image1, image2, *, pair_id, starts_sequence, previous_flow):
        calls.append((pair_id, starts_sequence))
        return create_flow(1, size=SIZE) if previous_flow is None else previous_flow + 1

    fk.predict(model, "sintel", "data", "out")
    assert calls == list(zip(pair_ids, [True, False, False, True, False], strict=True))
    assert [read_flow(f"out/{pair_id}.flo")[0, 0, 0] for pair_id in pair_ids] == [1, 2, 3, 1, 2]
    with pytest.raises(fk.InputError, match=r"previous_flow.*batch_size"):
        fk.predict(model, "sintel", "data", "other", batch_size=2)


def test_model_may_reuse_its_buffer_and_modify_its_frames(pair_ids):
    buffer = np.empty((*SIZE, 2), np.float32)

    def model(image1, image2):
        buffer[:] = estimate_from_colours(image1, image2)
        image1[:] = image2[:] = 0
        return buffer

    fk.predict(model, "sintel", "data", "out")
    for pair_id, number in zip(pair_ids, [11, 12, 13, 21, 22], strict=True):
        expected = estimate_from_colours(create_frame(number), create_frame(number + 1))
        assert_array_equal(read_flow(f"out/{pair_id}.flo"), expected)


def test_with_uncertainty_saves_squared_forward_backward_error(pair_ids):
    def model(image1, image2):
        return create_flow(2 if image1[0, 0, 0] < image2[0, 0, 0] else 1, size=SIZE)

    fk.predict(model, "sintel", "data", "out", with_uncertainty=True)
    assert_allclose(np.load(f"out/{pair_ids[0]}_uncertainty.npy"), 9)
    assert not list(Path("out").rglob("*_backward.flo"))


@pytest.mark.parametrize(
    ("output", "fragment"),
    [
        ([create_flow(0, size=SIZE)] * 3, "list"),
        (None, "NoneType"),
        ({"flow": create_flow(0, size=SIZE), "info": 1}, "info"),
        ((create_flow(0, size=SIZE),) * 3, "shapes"),
        (create_flow(0, size=(3, 5)), "3×5"),
        ({"flow": create_flow(0, size=SIZE), "backward": create_flow(np.nan, size=SIZE)}, "NaN"),
    ],
)
def test_invalid_output_names_pair_and_cause(pair_ids, output, fragment):
    with pytest.raises(fk.InputError, match=f"{pair_ids[0]}.*{fragment}"):
        fk.predict(lambda image1, image2: output, "sintel", "data", "out")


@pytest.mark.parametrize(
    "keywords",
    [{"pad_to": 0}, {"batch_size": -1}, {"pad_mode": "kitti"}, {"size": (0, 5)}, {"before": 1, "with_backward": True}],
)
def test_invalid_option_is_named(pair_ids, keywords):
    with pytest.raises(fk.InputError, match=next(iter(keywords))):
        fk.predict(estimate_from_colours, "sintel", "data", "out", **keywords)


def test_window_positions_may_be_mesh_grids(tmp_path):
    root = write_custom(tmp_path / "data", {"a": create_flow(1, size=SIZE)}, [(create_frame(0), create_frame(1))])
    x, y = np.array([5.0, 15, 25]), np.array([5.0, 15])
    vectors = create_flow(1.25, size=(2, 3))
    fk.predict(lambda a, b: (x, y, vectors), "custom", root, tmp_path / "axes")
    fk.predict(lambda a, b: (*np.meshgrid(x, y), vectors), "custom", root, tmp_path / "mesh")
    assert (tmp_path / "mesh/a.txt").read_bytes() == (tmp_path / "axes/a.txt").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(("keywords", "status"), [({}, "pass"), ({"batch_size": 2}, "warn"), ({"workers": 2}, "warn")])
def test_runtime_check_warns_about_different_setups(pair_ids, keywords, status):
    fk.predict(estimate_from_colours, "sintel", "data", "a")
    fk.predict(estimate_from_colours, "sintel", "data", "b", **keywords)
    verdicts = fk.check(fk.evaluate("sintel", "data", ["a", "b"], metrics="runtime"))
    assert set(verdicts.query("id == 'runtime'")["status"]) == {status}
    assert "runtime" not in set(fk.check(fk.evaluate("sintel", "data", ["a", "b"]))["id"])


@pytest.mark.slow
def test_runtime_excludes_warm_up_and_is_divided_by_batch_size(pair_ids, monkeypatch):
    clock = [0.0]
    durations = iter([60, 0.030, 0.015])

    def model(image1, image2):
        clock[0] += next(durations)
        return estimate_from_colours(image1, image2)

    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", lambda: clock[0])
        fk.predict(model, "sintel", "data", "out", batch_size=2)
    results = fk.evaluate("sintel", "data", "out", metrics="runtime")
    assert_allclose(results["runtime"][0], [np.nan, np.nan, 15, 15, 15])
    assert fk.scores(results)["runtime"].sel(region="all").item() == pytest.approx(15)
    assert "Runtime" in str(fk.table(results))
