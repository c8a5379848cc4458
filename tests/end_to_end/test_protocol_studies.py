"""The three bundled protocols, run on synthetic samples with only their data and a model filled in."""

import csv
import itertools
import runpy
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import map_coordinates
from support import oracles

import flowkit as fk

pytestmark = pytest.mark.slow

TWO_FRAME_MODEL = """
import numpy as np

def estimate_flow(image1, image2):
    first, second = (image[..., 1].astype(np.float32) for image in (image1, image2))
    y, x = np.indices(first.shape, np.float32)
    return np.dstack([(second - first) / 16 + x / 97, first / 64 - y / 89]), first + x / 7 + y / 13
"""
FOUR_FRAME_MODEL = """
import numpy as np

def estimate_flow(before, image1, image2, after):
    green = [image[..., 1].astype(np.float32) for image in (before, image1, image2, after)]
    return np.dstack([green[0] - 2 * green[1], green[2] - 3 * green[3]]) / 100
"""


@pytest.fixture
def run_protocol(tmp_path, monkeypatch, cli):
    """Return a function that copies a protocol, runs it with a model's source, and returns its table and the model."""
    monkeypatch.chdir(tmp_path)

    def run(name, model_source):
        assert cli("notebooks", ".").status == 0
        study = Path("reports", name)
        study.write_text(study.read_text("utf-8").replace("path/to/", "../"), "utf-8")
        Path("reports/model.py").write_text(model_source)
        result = cli("run", study, "--out", "out", "--no-reports")
        assert result.status == 0, result.err
        with open("out/tables/benchmarks.csv", encoding="utf-8") as file:
            rows = {row["Method"]: row for row in csv.DictReader(file)}
        return rows, runpy.run_path("reports/model.py")["estimate_flow"]

    return run


def read_frame(path):
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB)


def read_kitti_flow(path):
    valid, v, u = cv2.split(cv2.imread(path, cv2.IMREAD_UNCHANGED).astype(float))
    return (np.dstack([u, v]) - 32768) / 64, valid > 0


def sample_flow(flow, y, x):
    return np.dstack([map_coordinates(flow[..., axis], [y, x], float, order=1, mode="nearest") for axis in (0, 1)])


def predict_as_u2flow(model, paths, size):
    """Return the flow, the model's uncertainty and the forward–backward error, at the size of the frames."""
    frames = list(map(read_frame, paths))
    height, width = frames[0].shape[:2]
    frames = [cv2.resize(frame, size[::-1]) for frame in frames]
    corner_grid = np.meshgrid(np.linspace(0, size[0] - 1, height), np.linspace(0, size[1] - 1, width), indexing="ij")
    scale = (width / size[1], height / size[0])
    forward, uncertainty = model(*frames)
    y, x = np.indices(size)
    round_trip = forward + sample_flow(model(*frames[::-1])[0], y + forward[..., 1], x + forward[..., 0])
    maps = (cv2.resize(values, (width, height)) for values in (uncertainty, np.square(round_trip).sum(axis=-1)))
    return sample_flow(forward, *corner_grid) * scale, *maps


def test_u2flow_matches_oracles(run_protocol):
    fk.samples.write_sintel("Sintel", scenes=2, frames=2, size=(64, 144))
    fk.samples.write_kitti("KITTI2015", pairs=3, size=(64, 200))
    fk.samples.write_kitti("KITTI2012", year=2012, pairs=2, size=(64, 200), seed=1)
    rows, model = run_protocol("u2flow.yml", TWO_FRAME_MODEL)
    expected = {}
    ranked = {"sintel (training) clean+final": [], "kitti2012+kitti2015 (training)": []}
    sintel_maps, kitti_maps = ranked.values()

    for render_pass in ("clean", "final"):
        means = []
        for scene in Path("Sintel/training", render_pass).iterdir():
            flow, *maps = predict_as_u2flow(model, sorted(scene.iterdir()), (448, 1024))
            ground_truth = cv2.readOpticalFlow(f"Sintel/training/flow/{scene.name}/frame_0001.flo")
            errors = oracles.compute_endpoint_error(flow, ground_truth)
            means.append(errors.mean())
            sintel_maps.append([values.ravel() for values in (errors, *maps)])
        expected[f"sintel (training) {render_pass} EPE ↓ (px)"] = np.mean(means)

    for year, image_directory, fl_regions in ((2015, "image_2", ("all", "noc", "occ")), (2012, "colored_0", ("all",))):
        root = Path(f"KITTI{year}/training")
        pairs = {"all": [], "noc": [], "occ": []}
        for path in (root / "flow_occ").iterdir():
            frame_paths = sorted((root / image_directory).glob(f"{path.name[:6]}_1?.png"))
            flow, *maps = predict_as_u2flow(model, frame_paths, (256, 832))
            ground_truth, valid = read_kitti_flow(path)
            _, is_visible = read_kitti_flow(root / "flow_noc" / path.name)
            for region, mask in zip(pairs, (valid, is_visible, valid & ~is_visible), strict=True):
                pairs[region].append((flow, ground_truth, mask))
            kitti_maps.append([values[valid] for values in (oracles.compute_endpoint_error(flow, ground_truth), *maps)])
        expected[f"kitti{year} (training) EPE ↓ (px)"] = oracles.score_pairs("epe", pairs["all"], "per-image")
        for region in fl_regions:
            expected[f"kitti{year} (training) Fl-{region} ↓ (%)"] = oracles.score_pairs("fl", pairs[region], "pooled")

    for index, method in enumerate(["ours", "forward-backward"], start=1):
        for name, pairs in ranked.items():
            expected[f"{name} AUSE ↓"] = np.mean([oracles.ause(maps[0], maps[index]) for maps in pairs])
            expected[f"{name} Spearman ↑"] = np.mean([oracles.spearman(maps[0], maps[index]) for maps in pairs])
        actual = {heading: float(rows[method][heading]) for heading in expected}
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_humanflow_matches_oracles(run_protocol):
    fk.samples.write_shof("SHOF", sequences=2, frames=2)
    fk.samples.write_mhof("MHOF", sequences=2, frames=2)
    rows, model = run_protocol("humanflow.yml", TWO_FRAME_MODEL)
    (row,) = (row for name, row in rows.items() if name.startswith("ours"))

    for benchmark in ("shof", "mhof"):
        dataset = fk.open_dataset(benchmark, benchmark.upper()).load()
        scores = []
        head_errors = []
        for pair in dataset["pair"]:
            arrays = {name: values.values for name, values in dataset.sel(pair=pair).items()}
            flow, _ = model(arrays["image1"], arrays["image2"])
            errors = oracles.compute_endpoint_error(flow, arrays["flow"])
            is_body = arrays["parts"] > 0 if "parts" in arrays else arrays["body"]
            scores.append(
                [errors[is_body].mean(), errors.mean(), oracles.mci(arrays["image1"], arrays["image2"], flow)]
            )
            if "parts" in arrays:
                head_errors.append(errors[(arrays["parts"] == 16) & arrays["flow"].any(axis=-1)].mean())
        headings = [heading for heading in row if heading.startswith(benchmark) and not heading.endswith("marks")]
        body, whole_image, *_, mci = (float(row[heading]) for heading in headings)
        assert [body, whole_image, mci] == pytest.approx(np.mean(scores, axis=0), rel=1e-4)

    summary = pd.read_csv("out/mhof/scores.csv").query("method == 'ours' and metric == 'epe' and region == 'head'")
    assert summary["value"].iloc[0] == pytest.approx(np.mean(head_errors), rel=1e-4)


def test_mcformer_matches_oracles(run_protocol):
    labels = {"flow_types": ["mhd", "channel"], "densities": [0.01, 0.001], "speeds": [1, 4]}
    fk.samples.write_piv("PIV", frames=4, size=(32, 32), **labels)
    rows, model = run_protocol("mcformer.yml", FOUR_FRAME_MODEL)
    (row,) = rows.values()

    pairs = pd.read_csv("PIV/pairs.csv")
    for _, sequence in pairs.groupby("sequence"):
        paths = [sequence["image1"].iloc[0], *sequence["image1"], *[sequence["image2"].iloc[-1]] * 2]
        frames = [read_frame(f"PIV/{path}") for path in paths]
        for position, (index, path) in enumerate(sequence["flow"].items()):
            flow = model(*frames[position : position + 4])
            for metric in ("epe", "nepe"):
                pairs.loc[index, metric] = oracles.PER_PIXEL[metric](flow, cv2.readOpticalFlow(f"PIV/{path}")).mean()
    assert float(row["piv NEPE ↓ (%)"]) == pytest.approx(pairs["nepe"].mean(), rel=1e-4)
    assert float(row["piv EPE ↓ (px)"]) == pytest.approx(pairs["epe"].mean(), rel=1e-4)

    results = fk.load_results("out/piv/results.nc")
    for label, metric in itertools.product(["flow_type", "density", "speed"], ["epe", "nepe"]):
        actual = fk.scores(results, by=label)[metric].sel(region="all", estimator="ours").to_series()
        assert actual.to_dict() == pytest.approx(pairs.groupby(label)[metric].mean().to_dict(), rel=1e-4)
