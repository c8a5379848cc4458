"""Custom metric functions are scored, stored and reported like built-in metrics."""

import pickle

import numpy as np
import pytest
from support import oracles, synthetic
from support.reports import run_template

import flowkit as fk


def signed(prediction, ground_truth):
    """The <b>error</b> of u."""
    return prediction[..., 0] - ground_truth[..., 0]


def endpoint(prediction, ground_truth):
    prediction -= ground_truth  # a metric may modify its arguments
    return np.linalg.norm(prediction, axis=-1)


def within_1px(prediction, ground_truth):
    return 100 * (oracles.compute_endpoint_error(prediction, ground_truth) < 1)


endpoint.unit = "px"
within_1px.unit = "%"
within_1px.better = "higher"


def z_score(prediction, ground_truth, uncertainty):
    return oracles.compute_endpoint_error(prediction, ground_truth) / uncertainty


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", ["sintel", "kitti2015", "spring", "mhof", "piv"])
def test_custom_endpoint_error_equals_epe(get_sample, benchmark):
    results = fk.evaluate(benchmark, *get_sample(benchmark), metrics=[endpoint])
    rows = fk.summarize(results).set_index("metric")
    for column in ("method", "subset", "region", "average", "unit", "pairs", "pixels"):
        assert rows.loc["endpoint", column].tolist() == rows.loc["epe", column].tolist()
    np.testing.assert_allclose(rows.loc["endpoint", "value"], rows.loc["epe", "value"], rtol=1e-5)
    actual, expected = (
        fk.compare(results, metric=metric)[["difference", "low", "high"]] for metric in ("endpoint", "epe")
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_custom_metric_is_stored_reported_and_ranked_by_its_direction(tmp_path):
    ground_truths = {f"p{seed}": synthetic.create_random_flow(seed) for seed in range(6)}
    data = synthetic.write_custom(tmp_path / "data", ground_truths)
    noise_scales = {"good": 0.5, "poor": 2}
    flows = {}
    method_results = []
    for name, scale in noise_scales.items():
        flows[name] = {
            pair: ground_truth + synthetic.create_random_flow(10 + seed, scale) - 0.1
            for seed, (pair, ground_truth) in enumerate(ground_truths.items())
        }
        method_results.append(
            fk.evaluate(
                "custom",
                data,
                synthetic.write_predictions(tmp_path / name, flows[name]),
                metrics=[signed, "aae", within_1px],
            )
        )
    fk.save_results(fk.merge(method_results), tmp_path / "results.nc")

    report = run_template("flow", tmp_path, results=tmp_path / "results.nc", save_figures=False)
    for row in report.tables["headline"]:
        arrays = np.array(list(flows[row["Method"].text].values())), np.array(list(ground_truths.values()))
        assert row["signed ↓"].shows_value(signed(*arrays).mean())
        assert row["within_1px ↑ (%)"].shows_value(within_1px(*arrays).mean())
        assert len(row["within_1px ↑ (%)"].numbers) == 3
        assert row["within_1px ↑ (%)"].bold == (row["Method"].text == "good")
    assert "The &lt;b&gt;error&lt;/b&gt; of u." in report.page
    assert "flowkit report custom" not in report.page
    assert fk.plots.intervals(tmp_path / "results.nc", "within_1px").axes[0].get_title() == "within_1px all ↑ (%)"

    other = fk.evaluate("custom", data, {"third": tmp_path / "good"}, metrics={"within_1px": signed})
    with pytest.raises(fk.InputError, match="within_1px"):
        fk.merge([*method_results, other])


def test_custom_metric_with_uncertainty_survives_pickling():
    scorer = fk.Scorer("custom", uncertainty_kind="std", scale=2, metrics=[z_score, "z_score/all"])
    scorer.update(synthetic.create_flow(3, 4), synthetic.create_flow(0), uncertainty=np.full(synthetic.SIZE, 2.0))
    assert fk.scores(pickle.loads(pickle.dumps(scorer)).results()).z_score.item() == 2.5


@pytest.mark.parametrize(
    ("metrics", "pattern"),
    [
        ([lambda prediction, ground_truth: prediction[..., 0]], "name"),
        ({"epe": signed}, "epe"),
        ([signed, signed], "signed"),
        ({"mean": lambda prediction, ground_truth: prediction.mean()}, "mean.*shape"),
        ({"nothing": lambda prediction, ground_truth: None}, "nothing"),
        ({"ratio": lambda prediction, ground_truth: prediction[..., 0] / ground_truth[..., 0]}, "ratio.*960"),
        ({"one": lambda error: error}, r"one.*\(prediction"),
        ([z_score], "z_score.*uncertainty|uncertainty.*z_score"),
    ],
)
def test_invalid_custom_metric_is_rejected(metrics, pattern):
    with pytest.raises(fk.InputError, match=pattern):
        fk.Scorer("custom", metrics=metrics).update(synthetic.create_flow(1), synthetic.create_flow(0))
