"""A report's sentences, charts, pictures and tables agree with each other."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from support import synthetic
from support.in_process_kernel import run_kernels_in_process
from support.report_inputs import SCENE_PAIR_IDS, evaluate_scene_errors, write_mhof_project
from support.reports import PREDICTION_IMAGE, capture_html, find_panel, get_tick_texts, run_template
from support.synthetic import create_flow

import flowkit as fk

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def render(method, *arguments):
    """Return the HTML that the `Page` method displays."""
    with capture_html() as fragments:
        method(*arguments)
    return html.unescape("".join(fragments))


def check_budget(results, method):
    return fk.Verdict("fail", "Too slow.", pairs=SCENE_PAIR_IDS[2:]) if method == "a" else None


def test_failed_method_is_unranked_in_summary_chart_and_tables(tmp_path):
    results = evaluate_scene_errors(tmp_path, {"a": 1, "b": 2, "c": 3})
    page = fk.Page(results, extra_checks=[check_budget])
    assert "b leads in EPE with 2.000 px, 1.000 px ahead of c" in render(page.title)
    scores_ax, differences_ax = fk.plots.intervals(results, verdicts=page.verdicts).axes
    assert get_tick_texts(scores_ax.get_yticklabels()) == ["b", "c", "a ‡"]
    assert differences_ax.get_title() == "difference from b"
    assert "a ‡" in render(page.show, fk.compare(results, metric="epe"))
    assert "a ‡" in render(page.show, pd.DataFrame({"Time": [1]}, pd.Index(["a"], name="Method")))
    assert re.findall(r"<b>([\d.]+)</b>", render(page.show, fk.scores(results).epe.sel(region="all"))) == ["2.000"]


def test_verdict_folds_all_of_its_pairs(tmp_path):
    page = fk.Page(evaluate_scene_errors(tmp_path, {"a": 1}), extra_checks=[check_budget])
    assert f"<summary>All 5 pairs</summary>{', '.join(SCENE_PAIR_IDS[2:])}</details>" in render(
        page.show, page.verdicts
    )


def test_zero_flow_sets_no_colour_scale(tmp_path):
    ground_truths = [create_flow(8, index) for index in range(2)]
    pair_ids = synthetic.write_mhof(tmp_path / "data", ground_truths, np.ones((2, *synthetic.SIZE)))
    flows = {"zero": [0 * flow for flow in ground_truths], "good": [flow + create_flow(0.5) for flow in ground_truths]}
    predictions = {
        name: synthetic.write_predictions(tmp_path / name, dict(zip(pair_ids, values, strict=True)))
        for name, values in flows.items()
    }
    results = fk.evaluate("mhof", tmp_path / "data", predictions | {"zero2": predictions["zero"]})
    assert find_panel(fk.plots.body_parts(results), "good").collections[0].norm.vmax == 0.5
    assert "≥ 0.5 px" in render(fk.Page(results).pictures, pair_ids[:1], "epe", "body")


def test_worst_pair_is_that_of_the_seeds_mean(tmp_path):
    errors = {"first": [5, 1, 1, 3, 1, 1, 1], "second": [1, 1, 1, 9, 1, 1, 1]}  # the factors are 0.7 and 1
    results = evaluate_scene_errors(tmp_path, errors, variant="ours")
    assert fk.worst_pairs(results, "epe", "all", 1) == ["s3/f"]
    text = render(fk.Page(results).pictures, ["s3/f"], "epe", "all")
    assert "This is the worst pair of ours." in text
    assert "ours: EPE 6.000 px over 2 seeds. Pictured is first: EPE 3.000 px" in text
    gallery = fk.plots.gallery(results, count=1)
    assert gallery.axes[0].texts[0].get_text() == "s3/f"
    assert "Seeds shown: first" in gallery.texts[0].get_text()


def test_nepe_grid_marks_still_fluid_and_omits_it_from_the_scale(tmp_path):
    still = create_flow(2)
    still[:, :10] = 0
    ground_truths = {"a": still, "b": create_flow(4), "c": create_flow(8)}
    synthetic.write_custom(tmp_path, ground_truths, speed=[2, 4, 8])
    flows = {pair: flow + create_flow(0.4) for pair, flow in ground_truths.items()}
    results = fk.evaluate("piv", tmp_path, synthetic.write_predictions(tmp_path / "pred", flows))
    (nepe_ax,) = fk.plots.label_grid(results, "nepe").axes
    assert [text.get_text().startswith("(") for text in nepe_ax.texts] == [True, False, False]
    assert nepe_ax.images[0].norm.vmax == pytest.approx(10, rel=0.01)
    assert get_tick_texts(fk.plots.label_grid(results, "epe").axes[0].texts) == [".4"] * 3


def test_peak_locking_chart_counts_the_components_of_the_metric(tmp_path):
    """u sweeps four pixels evenly. v is constant, so it would fill the histogram's middle without any locking."""
    u = np.linspace(1, 5, np.prod(synthetic.SIZE)).reshape(synthetic.SIZE)
    frames, (flow,) = fk.samples.particle_sequence(lambda x, y: (1, 0), size=synthetic.SIZE)
    table = fk.samples.write_pairs(tmp_path / "data", [({"id": "a"}, frames, flow)]) / "pairs.csv"
    pd.read_csv(table).drop(columns="flow").to_csv(table, index=False)
    prediction = synthetic.write_predictions(tmp_path / "pred", {"a": np.dstack([u, flow[..., 1]]).astype("f4")})
    report = run_template("piv", tmp_path, data=tmp_path / "data", pred=prediction, pictures=False, save_figures=False)
    assert "50 % of the components" in report.page
    percentages = report.figures["peak-locking"].axes[0].patches[0].get_data().values
    assert percentages == pytest.approx(100 / len(percentages), abs=0.5)
    assert "vorticity" not in report.figures


@run_kernels_in_process(draw_figures=False)
def test_page_states_terms_of_embedded_frames_or_omits_them(tmp_path):
    write_mhof_project(tmp_path)
    results = fk.evaluate("mhof", tmp_path / "data", tmp_path / "a")
    page = fk.report(results, tmp_path / "out").read_text("utf-8")
    assert page.index("may not be redistributed") < page.index(PREDICTION_IMAGE)
    fk.report(results, tmp_path / "out", pictures=False)
    for name in ("report.html", "report.ipynb"):
        text = (tmp_path / "out" / name).read_text("utf-8")
        assert "The images were left out" in text and "data:image/jpeg" not in text


def test_verdict_and_table_agree_on_zero_flow_in_spring(tmp_path):
    fk.samples.write_spring(tmp_path / "data", scenes=1, size=(48, 112))
    zero = fk.predict(fk.estimators.zero, "spring", tmp_path / "data", tmp_path / "zero")
    assert (
        "This is zero flow" in fk.verdict(fk.evaluate("spring", tmp_path / "data", zero), "beats-zero").message.item()
    )
