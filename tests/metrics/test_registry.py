"""A metric's direction determines the ranking and the summary."""

import numpy as np
import pytest
from support import synthetic
from support.reports import run_notebook

import flowkit as fk

SIZE = (6, 8)
SIGNS = np.resize([1.0, -1.0], SIZE)


def render_overview(root, results):
    fk.copy_notebooks(root / "notebooks")
    page, _ = run_notebook(root / "notebooks/reports/overview.ipynb", results={"synthetic": results})
    return page


def evaluate_constant_errors(root, headline, errors, **options):
    """Score methods on eight pairs, each with the given error in u."""
    manifest = root / "manifest.yml"
    manifest.write_text(f"name: synthetic\nprotocol: general\ntable: pairs.csv\nheadline: [{headline}]\n")
    ground_truth = {f"p{seed}": synthetic.create_random_flow(seed, 20, SIZE) for seed in range(8)}
    synthetic.write_custom(root / "data", ground_truth)
    directories = {}
    for name, error in errors.items():
        flows = {pair: flow + synthetic.create_flow(error, size=SIZE) for pair, flow in ground_truth.items()}
        directories[name] = synthetic.write_predictions(root / name, flows)
    return fk.evaluate(manifest, root / "data", directories, **options)


@pytest.mark.parametrize(
    ("headline", "errors", "expected"),
    [
        ("random_u", (0.25 * SIGNS, 0.5 * SIGNS, 2 * SIGNS), "0.250 px ahead of second"),
        ("bias_u", (0.25, -0.5, -2), "0.250 px ahead of second"),
        ("bias_u", (-0.25, 0.5, 2), "0.250 px ahead of second"),
        ("wauc", (0.25, 0.5, 2), "ahead of second"),
    ],
)
def test_summary_calls_best_method_better_than_worst_baseline(tmp_path, headline, errors, expected):
    results = evaluate_constant_errors(
        tmp_path, headline, dict(zip(("best", "second", "worst"), errors, strict=True)), baseline="worst"
    )
    text = render_overview(tmp_path, results)
    assert expected in text and "best is significantly better than the baseline" in text
    assert fk.compare(results)["wins"].tolist() == [8, 8]


def test_opposite_biases_of_equal_magnitude_are_not_significant(tmp_path):
    (row,) = fk.compare(evaluate_constant_errors(tmp_path, "bias_u", {"a": 0.5, "b": -0.5})).itertuples()
    assert (row.difference, row.significant, row.wins, row.losses) == (1, False, 0, 0)


def test_metric_without_direction_has_no_winner(tmp_path):
    def signed_error(prediction, ground_truth):
        return prediction[..., 0] - ground_truth[..., 0]

    signed_error.better = ""
    results = evaluate_constant_errors(tmp_path, "zero_epe", {"a": 1, "b": 2}, metrics=[signed_error])
    (row,) = fk.compare(results, metric="signed_error").itertuples()
    assert (row.difference, row.wins, row.losses) == (-1, 0, 0)
    assert "no method leads" in render_overview(tmp_path, results)
