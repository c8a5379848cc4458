"""The templates' parameters, and their cells that recompute scores and check figures, compared with flowkit's API."""

import html
import itertools
import re
from functools import cache
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import synthetic
from support.report_inputs import write_mhof_project
from support.reports import run_notebook, run_template
from support.synthetic import create_flow

import flowkit as fk
from flowkit.io.files import get_bundled_path
from flowkit.protocols import list_conventions
from flowkit.results.metadata import get_metadata

pytestmark = pytest.mark.slow
TEMPLATES = get_bundled_path("notebooks") / "reports"
PAIR_COUNT = 4
CASES = ["sintel", "kitti2015", "kitti2012", "spring", "robust-spring", "custom", "shof", "mhof", "piv", "experiment"]


def write_truncated_template(name, last_cell_id, path, old="", new=""):
    """Write a template's cells up to ``last_cell_id`` to ``path``, with ``old`` replaced by ``new``."""
    notebook = nbformat.read(TEMPLATES / f"{name}.ipynb", 4)
    del notebook.cells[[cell.id for cell in notebook.cells].index(last_cell_id) + 1 :]
    assert any(old in cell.source for cell in notebook.cells)
    for cell in notebook.cells:
        cell.source = cell.source.replace(old, new)
    nbformat.write(notebook, path)
    return path


def write_noisy_predictions(root, ground_truths):
    """Write the methods a, b and c. The noise differs between pairs, so the two averages differ too."""
    directories = {}
    for method_index, name in enumerate("abc"):
        flows = {}
        for index, (pair, flow) in enumerate(ground_truths.items()):
            flows[pair] = flow + synthetic.create_random_flow(
                100 * method_index + index + 50, 1 + method_index / 2 + index % 3, flow.shape[:2]
            )
        directories[name] = synthetic.write_predictions(root / name, flows)
    return directories


def write_robust_spring(root):
    ground_truths = {}
    for corruption, frame_count in {"clean": 4, "fog": 4, "snow": 2}.items():
        for frame in range(1, frame_count + 1):
            path = root / f"data/{corruption}/test/0001/frame_left/frame_left_{frame:04d}.png"
            synthetic.write_array(path, np.zeros((*synthetic.SIZE, 3)))
        for frame, direction in itertools.product(range(1, frame_count), ("FW", "BW")):
            stem = f"flow_{direction}_left"
            pair = f"{corruption}/test/0001/{stem}/{stem}_{frame + (direction == 'BW'):04d}"
            ground_truths[pair] = synthetic.create_random_flow(frame)
    return root / "data", write_noisy_predictions(root, ground_truths)


def write_case(name, root):
    """Return the data and the predictions of a case. In Sintel and KITTI, the first pair has no occlusions."""
    flows = [synthetic.create_random_flow(index, 10) for index in range(PAIR_COUNT)]
    occluded = [np.random.default_rng(index).random(synthetic.SIZE) < index / 5 for index in range(PAIR_COUNT)]
    if name == "robust-spring":
        return write_robust_spring(root)
    if name.startswith("kitti"):
        valid = [np.indices(synthetic.SIZE)[0] >= 5 * index for index in range(PAIR_COUNT)]
        pairs = synthetic.write_kitti(root / "data", flows, valid, occluded)
    elif name == "custom":
        flows = [flow[index * 5 :] for index, flow in enumerate(flows)]
        pairs = list("pqrs")
        synthetic.write_custom(root / "data", dict(zip(pairs, flows, strict=True)))
    elif name == "sintel":
        pairs = [f"scene/frame_{index + 1:04d}" for index in range(PAIR_COUNT)]
        synthetic.write_sintel(
            root / "data", dict(zip(pairs, flows, strict=True)), dict(zip(pairs, occluded, strict=True))
        )
        pairs = [f"{subset}/{pair}" for subset in ("clean", "final") for pair in pairs]
        flows *= 2
    else:
        data, predictions = fk.samples.example("piv" if name == "experiment" else name)
        return data, {method: path for method, path in predictions.items() if method != "zero"}
    return root / "data", write_noisy_predictions(root, dict(zip(pairs, flows, strict=True)))


def evaluate_case(name, root, **options):
    """Score a case with its first two methods as seeds of one variant, and with a method that cannot be scored."""
    data, predictions = write_case(name, root)
    if name == "experiment":
        for path in data.iterdir():
            (root / path.name).symlink_to(path)
        table = pd.read_csv(data / "pairs.csv").drop(columns="flow").head(3)
        data = root / "experiment.csv"
        table.to_csv(data, index=False)
    variant = dict.fromkeys([method for method in predictions if method != "correlation"][:2], "seeds")
    benchmark = "piv" if name == "experiment" else name
    predictions["broken"] = root / "missing"
    return fk.evaluate(benchmark, data, predictions, variant=variant, keep_going=True, **options)


@pytest.mark.parametrize("name", CASES)
def test_computed_headline_equals_scores_under_every_convention(name, tmp_path):
    results = evaluate_case(name, tmp_path)
    metadata = get_metadata(results)
    assert metadata.is_experiment == (name == "experiment")
    assert metadata.has_variants and list(metadata.problems) == ["broken"]
    template = write_truncated_template(metadata.protocol.template, "agreement", tmp_path / "template.ipynb")
    for convention in list_conventions(metadata.protocol):
        _, variables = run_notebook(template, results=results, convention=convention, save_figures=False)
        computed = variables["computed"]
        expected = fk.scores(results, convention=convention).sel(region=computed.region.values)
        for metric, region in get_metadata(variables["page"].results).headline:
            assert computed[metric].sel(region=region).notnull().any()
        for metric in computed:
            actual = computed[metric].transpose(*expected[metric].dims)
            assert_allclose(actual, expected[metric], rtol=1e-9, err_msg=f"{metric} under {convention}")


def test_computed_ause_includes_requested_regions(tmp_path):
    data, predictions = fk.samples.example("kitti2015")
    results = fk.evaluate("kitti2015", data, predictions["dis"], metrics="ause/occ")
    _, variables = run_notebook(
        write_truncated_template("flow", "agreement", tmp_path / "t.ipynb"), results=results, save_figures=False
    )
    expected = fk.scores(results, regions=["all", "noc", "occ"]).ause
    assert expected.notnull().sum() == 2
    assert_allclose(variables["computed"].ause.transpose(*expected.dims), expected)


def test_changed_formula_fails_agreement_cell(tmp_path):
    results = evaluate_case("custom", tmp_path)
    template = write_truncated_template("flow", "agreement", tmp_path / "t.ipynb", '"outliers"', '"over1"')
    with pytest.raises(AssertionError, match="fl"):
        run_notebook(template, results=results, save_figures=False)


def collect_evidence(template, results, last_cell_id, tmp_path, monkeypatch):
    """Return the page's HTML, and by check id the evidence that a template displays."""
    evidence_by_check = {}
    check_ids = []
    get_verdict, show_evidence = fk.verdict, fk.Page.show_evidence

    def record_check_id(results, check_id):
        check_ids.append(check_id)
        return get_verdict(results, check_id)

    def record_evidence(page, title, evidence, verdicts):
        evidence_by_check[check_ids[-1]] = evidence
        show_evidence(page, title, evidence, verdicts)

    monkeypatch.setattr(fk, "verdict", record_check_id)
    monkeypatch.setattr(fk.Page, "show_evidence", record_evidence)
    page, _ = run_notebook(write_truncated_template(template, last_cell_id, tmp_path / "t.ipynb"), results=results)
    return page, evidence_by_check


FIGURES_BY_HEADING = {
    "fl-regions": {
        "Fl-all (%)": "fl_all",
        "Fl-noc (%)": "fl_noc",
        "Fl-occ (%)": "fl_occ",
        "Pixels in noc (%)": "share_noc",
        "Pixels in occ (%)": "share_occ",
    },
    "uncertainty-direction": {
        "AUSE": "ause",
        "AUSE if reversed": "ause_reversed",
        "AUSE if constant": "ause_constant",
        "Spearman": "spearman",
    },
    "background": {
        "Body EPE (px)": "body_epe",
        "Image EPE (px)": "image_epe",
        "Body pixels (%)": "body_share",
        "Static pixels (%)": "static_share",
    },
    "small-motion": {
        "EPE (px)": "epe",
        "Zero flow's EPE (px)": "zero_epe",
        "Ratio": "ratio",
        "Ratio at 0.1 to 1 px": "small_motion_ratio",
    },
    "resolution": {
        "Finger EPE (px)": "finger_epe",
        "Body EPE (px)": "body_epe",
        "Finger pixels": "pixels",
        "Pairs with fingers": "pairs",
        "Pixels per finger": "pixels_per_finger",
    },
    "speed": {"EPE ratio": "epe_ratio", "NEPE ratio": "nepe_ratio"},
    "transfer": {"Skill": "skill"},
    "density": {"Worst / best": "ratio"},
}


def assert_evidence_equals_figures(results, page, evidence, check_id):
    verdicts = fk.check(results).query("id == @check_id and status != 'skipped'")
    assert len(verdicts)
    for row in verdicts.itertuples():
        assert row.message in html.unescape(re.sub("</?code[^>]*>", "`", page.partition('class="evidence"')[2]))
        for heading, figure in FIGURES_BY_HEADING[check_id].items():
            expected = row.figures[figure] * (100 if "share" in figure else 1)
            assert evidence[check_id][heading].sel(estimator=row.method).item() == pytest.approx(expected), heading


@cache
def evaluate_sample_with_broken_method(name):
    data, predictions = fk.samples.example(name)
    predictions = {method: path for method, path in predictions.items() if method != "zero"}
    return fk.evaluate(name, data, predictions | {"broken": "missing"}, keep_going=True)


@pytest.mark.parametrize("convention", ["standard", "pooled"])
@pytest.mark.parametrize(
    ("name", "template", "last_check_id", "check_ids"),
    [
        ("kitti2015", "flow", "split", ["fl-regions", "uncertainty-direction"]),
        ("sintel", "flow", "split", ["uncertainty-direction"]),
        ("mhof", "human", "resolution", ["background", "small-motion", "resolution"]),
        ("piv", "piv", "density", ["speed", "transfer", "density"]),
    ],
)
def test_evidence_equals_verdict_figures(name, template, last_check_id, check_ids, convention, tmp_path, monkeypatch):
    results = fk.reopen(evaluate_sample_with_broken_method(name), convention=convention)
    page, evidence = collect_evidence(template, results, f"{last_check_id}-evidence", tmp_path, monkeypatch)
    assert len(evidence) == 3
    for check_id in check_ids:
        assert_evidence_equals_figures(results, page, evidence, check_id)


def test_piv_evidence_uses_matched_pairs_and_baseline(tmp_path, monkeypatch):
    """The jet has more sequences at one density than at the other, and the wake lacks a density and a speed."""
    conditions = [("jet", density, speed) for speed in (1, 4) for density in (0.001,) * 5 + (0.01,) * 3]
    conditions.append(("wake", 0.01, 4))
    ground_truths = {f"p{index}x": synthetic.create_flow(20 * speed) for index, (_, _, speed) in enumerate(conditions)}
    labels = dict(zip(("flow_type", "density", "speed"), zip(*conditions, strict=True), strict=True))
    data = synthetic.write_custom(
        tmp_path / "data", ground_truths, sequence=[index // 2 for index in range(17)], **labels
    )
    results = fk.evaluate("piv", data, write_noisy_predictions(tmp_path, ground_truths), baseline="a")
    results = results.drop_sel(pair="p3x")
    page, evidence = collect_evidence("piv", results, "density-evidence", tmp_path, monkeypatch)
    for check_id in ("speed", "transfer", "density"):
        assert_evidence_equals_figures(results, page, evidence, check_id)
    epe = fk.scores(results).epe.sel(region="all")
    assert_allclose(evidence["transfer"]["EPE / baseline's, in all"], epe / epe.sel(estimator="a"))


def test_split_evidence_lists_declared_training_data(tmp_path, monkeypatch):
    results = evaluate_case("kitti2015", tmp_path, trained_on={"a": ["chairs", "kitti2015"], "b": "sintel"})
    _, evidence = collect_evidence("flow", results, "split-evidence", tmp_path, monkeypatch)
    declared = evidence["split"]["Declared as trained on"].sel(estimator=list("abc"))
    assert declared.values.tolist() == ["chairs, kitti2015", "sintel", "nothing"]
    assert evidence["split"]["Scored on"].item() == "kitti2015/training"
    assert fk.verdict(results, "split")["status"].to_dict() == {"a": "warn", "b": "note", "c": "note"}


@pytest.mark.parametrize("template", ["flow", "human", "piv"])
def test_extra_check_appears_in_badges_headline_and_verdicts(template, tmp_path):
    results = fk.evaluate("custom", *write_case("custom", tmp_path))
    source = """
def check_budget(results, method):
    return fk.Verdict("fail", "Over the budget.") if method == "b" else None
extra_checks = [check_budget]"""
    path = write_truncated_template(template, "verdicts", tmp_path / "t.ipynb", "extra_checks = []", source)
    page, _ = run_notebook(path, results=results, export=tmp_path / "export", save_figures=False)
    assert re.search(r'"badge fail">Failed for b: [^<]*budget', page)
    assert "The ranking omits b" in page
    assert re.search(r"<b>budget</b> · <i>b</i>: Over the budget\.", page)
    rows = (tmp_path / "export/tables/headline.csv").read_text("utf-8").splitlines()[1:]
    assert [row.split(",")[0] != name for row, name in zip(rows, "abc", strict=True)] == [False, True, False]


@pytest.mark.parametrize("template", ["flow", "human", "piv"])
def test_parameter_with_stored_results_is_applied_or_rejected(template, tmp_path):
    data = synthetic.write_custom(
        tmp_path / "data", {"a": create_flow(0, size=(1, 1)), "b": create_flow(0, size=(1, 3))}
    )
    prediction_directory = synthetic.write_predictions(
        tmp_path / "pred", {"a": create_flow(4, size=(1, 1)), "b": create_flow(0, size=(1, 3))}
    )
    results = tmp_path / "results.nc"
    fk.save_results(fk.evaluate("custom", data, prediction_directory), results)
    (row,) = run_template(template, tmp_path, results=results, save_figures=False).tables["headline"]
    assert row["EPE ↓ (px)"].shows_value(2)
    for parameters in ({"convention": "pooled"}, {"options": {"convention": "pooled"}}):
        (row,) = run_template(template, tmp_path, results=results, draw_figures=False, **parameters).tables["headline"]
        assert row["EPE ↓ (px)"].shows_value(1)
    for name, value in {"options": {"eps": 1}, "fit": "resize", "data": tmp_path / "pred", "benchmark": "piv"}.items():
        with pytest.raises(fk.InputError, match="eps" if name == "options" else name):
            run_template(template, tmp_path, results=results, **{name: value}, save_figures=False)
    with pytest.raises(fk.InputError, match=r"\b(data|root)\b.*missing"):
        run_template(template, tmp_path, pred=prediction_directory, export=tmp_path / "unused", save_figures=False)


def test_edited_cell_changes_table_title_and_export(tmp_path, monkeypatch):
    monkeypatch.chdir(write_mhof_project(tmp_path))
    notebook = nbformat.read(TEMPLATES / "human.ipynb", 4)
    (cell,) = (cell for cell in notebook.cells if "by_label[metric]" in cell.source)
    cell.source = cell.source.replace("by_label[metric]", "by_label.mci")
    nbformat.write(notebook, "edited.ipynb")
    page, variables = run_notebook("edited.ipynb", data="data", pred="a", export="paper", draw_figures=False)
    expected = fk.scores(variables["results"], by="sequence").mci.sel(region="body", sequence=1).item()
    assert "MCI body ↓ (intensity²) by sequence" in page
    assert str(expected) in Path("paper/tables/mci-by-sequence.csv").read_text("utf-8")
