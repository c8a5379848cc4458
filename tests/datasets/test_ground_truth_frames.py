"""Reading a pair's frames from multi-page TIFF files, and detecting identical frames."""

import numpy as np
import pytest
from PIL import Image
from support import synthetic

import flowkit as fk

FRAME_SIZE = (96, 112)


def create_particle_frames(density=0.03, size=FRAME_SIZE):
    frames, _ = fk.samples.particle_sequence(lambda x, y: (1.5, -0.75), density=density, size=size)
    return frames


def compute_median_error(flow):
    return np.nanmedian(np.hypot(flow[..., 0] - 1.5, flow[..., 1] + 0.75))


def write_pages(path, pages):
    first_page, *other_pages = map(Image.fromarray, pages)
    first_page.save(path, save_all=True, append_images=other_pages)


def write_single_pair_dataset(root, image1="a.tif", image2="a.tif", has_ground_truth=False):
    """Write a pairs.csv with one pair, and return the directory of its prediction."""
    flow_column, flow_cell = (",flow", ",a.flo") if has_ground_truth else ("", "")
    (root / "pairs.csv").write_text(f"id,image1,image2{flow_column}\na,{image1},{image2}{flow_cell}\n")
    synthetic.write_array(root / "a.flo", synthetic.create_flow(1.5, -0.75, size=FRAME_SIZE))
    return synthetic.write_predictions(root / "method", {"a": synthetic.create_flow(1.5, -0.7, size=FRAME_SIZE)})


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_two_page_tiff_is_scored_and_predicted_as_two_files(tmp_path, dtype):
    frames = create_particle_frames().astype(dtype) * (4 if dtype == np.uint16 else 1)
    write_pages(tmp_path / "a.tif", frames)
    for name, frame in zip(("first.png", "second.png"), frames, strict=True):
        Image.fromarray(frame).save(tmp_path / name)
    mci = []
    for number, names in enumerate([("first.png", "second.png"), ("a.tif", "a.tif")]):
        results = fk.evaluate("piv", tmp_path, write_single_pair_dataset(tmp_path, *names))
        mci.append(fk.scores(results)["mci"].item())
        assert fk.verdict(results, "identical-frames").empty
        output_directory = fk.predict(fk.estimators.farneback, "piv", tmp_path, tmp_path / f"output{number}")
        assert compute_median_error(fk.read_flow(output_directory / "a.flo")["flow"].values) < 0.1
    assert mci[0] == mci[1]


def test_two_page_tiff_in_open_dataset_and_explorer(tmp_path):
    frames = create_particle_frames()
    write_pages(tmp_path / "a.tif", frames)
    predictions = write_single_pair_dataset(tmp_path, has_ground_truth=True)
    pair = fk.open_dataset("piv", tmp_path).isel(pair=0, channel=0)
    np.testing.assert_array_equal([pair["image1"], pair["image2"]], frames)
    explorer = fk.explore(fk.evaluate("piv", tmp_path, predictions))
    for label, frame in zip(("frame 1", "frame 2"), frames, strict=True):
        explorer.frame.value = label
        np.testing.assert_array_equal(explorer.viewer.panels["frame"].values[..., 0], frame)


@pytest.mark.parametrize(
    ("image1", "image2", "page_count"), [("a.tif", "a.tif", 3), ("a.tif", "b.tif", 2), ("a.png", "a.png", 2)]
)
def test_other_multi_page_files_are_rejected(tmp_path, image1, image2, page_count):
    for name in (image1, image2):
        write_pages(tmp_path / name, [*create_particle_frames(), np.zeros(FRAME_SIZE, np.uint8)][:page_count])
    predictions = write_single_pair_dataset(tmp_path, image1, image2)
    with pytest.raises(fk.InputError, match=image1):
        fk.evaluate("piv", tmp_path, predictions)
    with pytest.raises(fk.InputError, match=image2):
        fk.open_dataset("piv", tmp_path)["image2"].load()


def test_truncated_second_page_is_rejected(tmp_path):
    first, second = map(Image.fromarray, create_particle_frames())
    path = tmp_path / "a.tif"
    first.save(path, save_all=True, append_images=[second], compression="tiff_lzw")
    path.write_bytes(path.read_bytes()[:-1000])
    write_single_pair_dataset(tmp_path)
    with pytest.raises(fk.InputError, match=r"a\.tif"):
        fk.predict(fk.estimators.dis, "piv", tmp_path, tmp_path / "output")


@pytest.mark.parametrize("has_ground_truth", [False, True])
@pytest.mark.parametrize(("image2", "page_count"), [("a.tif", 1), ("a.tif", 2), ("copy.tif", 1)])
def test_identical_frames_give_warning(tmp_path, image2, page_count, has_ground_truth):
    for name in ("a.tif", image2):
        write_pages(tmp_path / name, [create_particle_frames()[0]] * page_count)
    results = fk.evaluate("piv", tmp_path, write_single_pair_dataset(tmp_path, "a.tif", image2, has_ground_truth))
    verdicts = fk.check(results).query("id == 'identical-frames'")
    assert verdicts[["status", "pairs"]].values.tolist() == [["warn", ["a"]]]
