"""Ranking of window methods on different grids, against a brute-force implementation of the shared area."""

from itertools import product

import numpy as np
import pytest
from support import oracles, synthetic

import flowkit as fk


def write_export(directory, ground_truth, window_size, is_valid):
    """Write noisy vectors of half-overlapping windows, and return the error of each valid one by its position."""
    step = window_size // 2
    rows, columns = (np.arange(0, side - window_size + 1, step) + step - 0.5 for side in ground_truth.shape[:2])
    expected_flow = oracles.sample_at_points(ground_truth, rows, columns)
    noise = np.random.default_rng(window_size).normal(0, 0.2, expected_flow.shape)
    errors = {}
    lines = ["x [px],y [px],u [px],v [px],valid"]
    for (i, y), (j, x) in product(enumerate(rows), enumerate(columns)):
        u, v = expected_flow[i, j] + noise[i, j]
        lines.append(f"{x + 0.5},{y + 0.5},{u},{v},{int(is_valid(y, x))}")
        if is_valid(y, x):
            errors[y, x] = np.hypot(*noise[i, j])
    directory.mkdir()
    (directory / "a.txt").write_text("\n".join(lines))
    return errors


def is_in_cell(position, centres, step):
    y, x = position
    return any(-step / 2 <= y - row < step / 2 and -step / 2 <= x - column < step / 2 for row, column in centres)


class MixedGridRun:
    """Two window methods and a dense method on one pair with a linear ground truth."""

    def __init__(self, root, size, window_sizes, is_valid, is_fine_valid=lambda y, x: (x + 3 * y) % 7 > 0.5):
        y, x = np.indices(size)
        ground_truth = synthetic.create_flow(2 + 0.02 * y, 1 - 0.01 * x, size=size)
        self.root = root
        self.dense_noise = np.random.default_rng(0).normal(0, 0.1, ground_truth.shape)
        synthetic.write_custom(root / "data", {"a": ground_truth})
        synthetic.write_predictions(root / "dense", {"a": ground_truth + self.dense_noise})
        self.errors = {
            "coarse": write_export(root / "coarse", ground_truth, window_sizes[0], is_valid),
            "fine": write_export(root / "fine", ground_truth, window_sizes[1], is_fine_valid),
        }
        cells = [(errors, side // 2) for errors, side in zip(self.errors.values(), window_sizes, strict=True)]
        self.shared_errors = {
            name: {
                position: error
                for position, error in errors.items()
                if all(is_in_cell(position, *cell) for cell in cells)
            }
            for name, errors in self.errors.items()
        }
        self.dense_pixels = {(round(y), round(x)) for errors in self.shared_errors.values() for y, x in errors}

    def evaluate(self, names=("coarse", "fine", "dense"), **options):
        directories = [self.root / name for name in names]
        return fk.evaluate("piv", self.root / "data", directories, y_axis="down", **options)


def is_outside_hole(y, x):
    return not (40 < y < 60 and 40 < x < 70)


def get_shared_score(results, method):
    pixel_count = results["pixels"].sel(estimator=method, region="shared").item()
    return pixel_count, fk.scores(results, metrics=["epe"])["epe"].sel(estimator=method, region="shared").item()


# With 32 and 16 px, or 24 and 12 px, positions lie on cell edges. With 32 and 32 px, the grids coincide.
@pytest.mark.parametrize("window_sizes", [(32, 20), (32, 16), (24, 12), (32, 32), (48, 14)], ids=str)
@pytest.mark.parametrize("size", [(128, 176), (131, 109)], ids=str)
def test_methods_are_scored_at_their_positions_in_shared_area(tmp_path, size, window_sizes):
    run = MixedGridRun(tmp_path, size, window_sizes, is_outside_hole)
    expected = {name: list(errors.values()) for name, errors in run.shared_errors.items()}
    expected["dense"] = [np.hypot(*run.dense_noise[pixel]) for pixel in run.dense_pixels]
    for names in (("coarse", "fine", "dense"), ("dense", "fine", "coarse")):
        results = run.evaluate(names)
        for name, errors in expected.items():
            assert get_shared_score(results, name) == pytest.approx((len(errors), np.mean(errors)), rel=1e-4)


def test_window_mode_averages_dense_flow_around_shared_positions(tmp_path):
    run = MixedGridRun(tmp_path, (128, 176), (32, 20), is_outside_hole)
    results = run.evaluate(compare="window", window=8)
    expected = {name: list(errors.values()) for name, errors in run.shared_errors.items()}
    corners = {(int(y - 3.5), int(x - 3.5)) for errors in run.shared_errors.values() for y, x in errors}
    expected["dense"] = [np.hypot(*run.dense_noise[y : y + 8, x : x + 8].mean(axis=(0, 1))) for y, x in corners]
    for name, errors in expected.items():
        assert get_shared_score(results, name) == pytest.approx((len(errors), np.mean(errors)), rel=1e-4)


def test_dense_mode_shares_pixels_inside_both_grids(tmp_path):
    run = MixedGridRun(tmp_path, (128, 176), (32, 20), lambda y, x: True, lambda y, x: True)
    results = run.evaluate(compare="dense")
    errors = oracles.compute_magnitude(run.dense_noise)[16:110, 16:160]
    assert get_shared_score(results, "dense") == pytest.approx((errors.size, errors.mean()), rel=1e-4)
    assert (results["pixels"].sel(region="shared") == errors.size).all()


@pytest.mark.slow
def test_ranked_tables_list_vector_counts(tmp_path):
    run = MixedGridRun(tmp_path, (128, 176), (32, 20), is_outside_hole)
    results = run.evaluate()
    counts = {name: len(errors) for name, errors in run.shared_errors.items()} | {"dense": len(run.dense_pixels)}
    for table in (fk.table(results), fk.benchmark_table({"piv": results})):
        for text in (table.to_text(), table.to_markdown(), table.to_latex(), table._repr_html_()):
            for name, count in counts.items():
                assert f"{count} for {name}" in " ".join(text.split())


@pytest.mark.parametrize(
    ("is_valid", "expected_status"),
    [(is_outside_hole, "pass"), (lambda y, x: x < 70, "warn")],
    ids=["small hole", "left part only"],
)
def test_shared_vectors_check_warns_below_half(tmp_path, is_valid, expected_status):
    run = MixedGridRun(tmp_path, (128, 176), (32, 20), is_valid)
    verdicts = fk.check(run.evaluate()).query("id == 'shared-vectors'").set_index("method")
    assert verdicts["status"].to_dict() == {"coarse": "pass", "fine": expected_status}
    expected = {"shared_count": len(run.shared_errors["fine"]), "valid_count": len(run.errors["fine"])}
    assert verdicts.loc["fine", "figures"] == expected


@pytest.mark.slow
def test_disjoint_areas_give_warning_and_no_score(tmp_path, cli):
    results = MixedGridRun(tmp_path, (128, 176), (32, 20), lambda y, x: x < 50, lambda y, x: x > 100).evaluate()
    assert fk.verdict(results, "shared-vectors")["status"].tolist() == ["warn", "warn"]
    assert fk.scores(results)["epe"].sel(region="shared").isnull().all()
    fk.save_results(results, tmp_path / "results.nc")
    assert "0 for each method" in cli("score", tmp_path / "results.nc").out


@pytest.mark.slow
def test_explorer_shows_scored_vectors_of_different_grids(tmp_path):
    run = MixedGridRun(tmp_path, (128, 176), (32, 20), is_outside_hole)
    results = run.evaluate()
    explorer = fk.explore(results)
    explorer.region.value = "shared"
    for method, baseline in (("coarse", "fine"), ("fine", "dense"), ("dense", "coarse")):
        explorer.method.value = method
        explorer.baseline.value = baseline
        errors = explorer.viewer.panels["method error"].values
        assert (np.isfinite(errors).sum(), np.nanmean(errors)) == pytest.approx(get_shared_score(results, method))
        assert np.isfinite(explorer.viewer.panels["difference"].values).any()
