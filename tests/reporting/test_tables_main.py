"""The main table: quoted scores, groups, digits, joined sets and captions."""

import csv
import io
import json
import re
import shutil

import numpy as np
import pytest
from support import synthetic
from support.latex import compile_latex, needs_latex
from support.report_inputs import SPECIAL_NAMES, evaluate_scene_errors, get_sample_results

import flowkit as fk

pytestmark = pytest.mark.slow

TRAINING_FL = "kitti (training)\nFl-all ↓ (%)"
TESTING_FL = "kitti (testing)\nFl-all ↓ (%)"


def quote_score(method, value, split="testing", **fields):
    score = {"method": method, "benchmark": "kitti2015", "split": split, "metric": "fl", "value": value}
    return score | {"source": "an invented example"} | fields


def build_table(*published, **options):
    return fk.benchmark_table({"kitti": get_sample_results("kitti2015")}, published=published, **options)


def get_column(table, heading, field="text"):
    return dict(zip(table.values["Method"], table.get_field(field)[heading], strict=True))


def get_best(table, heading):
    return table.values["Method"][table.best[heading]].tolist()


def get_caption(table):
    return re.search(r"\\caption\{(.*)\}\\label", table.to_latex())[1]


def test_quoted_scores_are_ranked_within_their_split_and_never_tested():
    table = build_table(quote_score("A", "0.10"), quote_score("dis", 0.2, "test"), baseline="zero")
    assert table.header == ["Method", TRAINING_FL, "kitti (training)\nEPE ↓ (px)", TESTING_FL]
    assert get_column(table, TESTING_FL) == {"A": "0.10", "zero": "–", "farneback": "–", "dis": "0.2"}
    assert (get_best(table, TRAINING_FL), get_best(table, TESTING_FL)) == (["dis"], ["A"])
    assert (get_column(table, TRAINING_FL, "marks")["dis"], get_column(table, TESTING_FL, "marks")["dis"]) == ("*", "§")

    table = build_table(quote_score("A", "0.10", "training"), baseline="zero")
    assert (get_best(table, TRAINING_FL), get_column(table, TRAINING_FL, "marks")["A"]) == (["A"], "§")


def test_quoted_score_adds_its_column_with_the_measured_scores():
    table = build_table(quote_score("A", 1, "training", region="noc"), columns=["kitti/epe", {"Year": {"A": 2020}}])
    assert table.header[2:] == ["kitti (training)\nFl-noc ↓ (%)", "Year"]
    expected = fk.scores(get_sample_results("kitti2015")).fl.sel(region="noc").values
    assert table.values.iloc[:, 2].tolist() == pytest.approx([1, *expected])


def test_quoted_score_never_replaces_another_score():
    published = [quote_score("dis", 1, "training"), quote_score("A", 2), quote_score("A", 3, source="other")]
    table = build_table(*published)
    assert get_column(table, TRAINING_FL)["dis"] == get_column(build_table(), TRAINING_FL)["dis"]
    assert get_column(table, TRAINING_FL)["dis (an invented example)"] == "1"
    assert [get_column(table, TESTING_FL)[row] for row in ("A", "A (other)")] == ["2", "3"]
    with pytest.raises(fk.InputError, match=r"A \(other\).*twice"):
        build_table(*published, published[-1])


def test_groups_order_the_rows_and_are_ranked_separately():
    groups = {"Classical": ["dis", "farneback"], "Learned": ["B", "A"]}
    table = build_table(quote_score("A", 1, "training"), quote_score("B", 2, "training"), groups=groups)
    assert table.values["Method"].tolist() == ["dis", "farneback", "B", "A", "zero"]
    assert get_best(table, TRAINING_FL) == ["dis", "A"]
    assert r"\emph{Learned}" in table.to_latex()


def test_digits_apply_to_measured_scores_and_equal_texts_tie(tmp_path):
    results = evaluate_scene_errors(tmp_path, {"a": 1.01, "b": 1.02, "c": 3})
    table = fk.benchmark_table({"own": results}, digits={"epe": 1}, published=[quote_score("A", "5.100")])
    assert table.get_field("text").iloc[:, 1:].values.tolist() == [
        ["–", "5.100"],
        ["1.0", "–"],
        ["1.0", "–"],
        ["3.0", "–"],
    ]
    assert get_best(table, table.header[1]) == ["a", "b"]
    assert fk.table(results, ["epe"], digits=2).get_field("text").iloc[:, 1].tolist() == ["1.01", "1.02", "3.00"]


@pytest.mark.parametrize(
    ("fields", "options", "pattern"),
    [
        ({"cite": r"a}\input{b"}, {}, "number 1: cite is"),
        ({"value": "5.1 %"}, {}, "number 1: value is '5.1 %'"),
        ({"value": float("nan")}, {}, "number 1: value is nan"),
        ({"metric": "epee"}, {}, "'epee'.*'epe'"),
        ({}, {"label": "a b"}, "label is 'a b'"),
        ({}, {"digits": -1}, "digits"),
        ({}, {"digits": {"epee": 1}}, "digits.*'epee'"),
        ({}, {"groups": {"G": ["diss"]}}, "G.*'diss'.*'dis'"),
        ({}, {"groups": {"G": ["dis"], "H": ["dis"]}}, "dis in both G and H"),
        ({}, {"columns": ["kitti+kitti/fl/nco"]}, "'nco'"),
    ],
)
def test_invalid_input_is_rejected(fields, options, pattern):
    with pytest.raises(fk.InputError, match=pattern):
        build_table(quote_score("A", 1) | fields, **options)


def test_joined_set_has_spread_over_seeds_and_marks_of_each_part():
    parts = {}
    for name in ("kitti2012", "kitti2015"):
        data, directories = fk.samples.example(name)
        runs = {"seeds": [directories["dis"], directories["farneback"]], "tuned": directories["dis"]}
        only = {"frame": [0, 1, 2]} if name == "kitti2012" else None
        parts[name] = fk.evaluate(name, data, runs, only=only, trained_on={"tuned": "kitti2015"})
    means = np.hstack([results["ause"].values for results in parts.values()]).mean(axis=1)
    table = fk.benchmark_table(parts, ["kitti2012+kitti2015/ause"])
    cells = table.cells[1]
    assert cells["value"].tolist() == pytest.approx([means[:2].mean(), means[2]])
    assert cells["sd"][0] == pytest.approx(means[:2].std(ddof=1))
    assert (cells["marks"].tolist(), cells["rank"].tolist()) == (["", "†"], [0, 0])
    with pytest.raises(fk.InputError, match=r"fl.*per-pair"):
        fk.benchmark_table(parts, ["kitti2012+kitti2015/fl"])


def test_score_without_its_uncertainty_has_empty_column():
    table = fk.benchmark_table({"piv": get_sample_results("piv")}, ["piv/ause"])
    assert set(table.get_field("text")["piv\nAUSE ↓"]) == {"–"}


def test_caption_has_caveats_and_comments_have_details():
    results = get_sample_results("kitti2015")
    table = fk.table(results)
    assert get_caption(table) == "Synthetic sample in the kitti2015 layout, training split, 10 of 200 pairs."
    assert "% Pooled means" in table.to_latex() and "Pooled means" in table.to_markdown()
    table.title = "Ablation."
    table.notes.append("A custom note.")
    assert get_caption(table) == "Ablation. A custom note."
    assert get_caption(build_table()) == "Comparison of methods. The data is synthetic. 10 of 200 pairs."

    repaired = fk.evaluate("kitti2015", *fk.samples.example("kitti2015"), scale={"dis": 1.01}, convention="ptlflow")
    for table in (fk.table(repaired), fk.benchmark_table({"kitti": repaired})):
        assert "ptlflow" in get_caption(table) and "scale 1.01" in get_caption(table)


@needs_latex
def test_main_table_compiles_with_special_characters(tmp_path):
    published = [
        quote_score(name, 1 + index, name, benchmark=name, source=f"{name}\n\\undefined", cite="a_b:20")
        for index, name in enumerate(SPECIAL_NAMES)
    ]
    table = build_table(*published, groups={SPECIAL_NAMES[3]: ["dis"]}, label="tab:main", title="50% & more")
    latex = table.to_latex()
    assert latex.count(r"\cite{a_b:20}") >= len(SPECIAL_NAMES) and r"\label{tab:main}" in latex
    assert r"\multicolumn{2}{c}" in latex and r"\cmidrule(lr){2-3}" in latex
    assert compile_latex(tmp_path, latex) == []
    assert "<b>x" not in table._repr_html_() and 'colspan="2">kitti (training)' in table._repr_html_()
    assert not any(cell.startswith("=") for row in csv.reader(io.StringIO(table.to_csv())) for cell in row)


def test_missing_input_is_in_caption_only_if_a_column_needs_it(tmp_path):
    flows = [synthetic.create_flow(5)] * 2
    pair_ids = synthetic.write_kitti(tmp_path / "data", flows)
    shutil.rmtree(tmp_path / "data/training/obj_map", ignore_errors=True)
    predictions = synthetic.write_predictions(tmp_path / "ours", dict.fromkeys(pair_ids, flows[0] + 1))
    results = fk.evaluate("kitti2015", tmp_path / "data", predictions)
    for table in (fk.table(results), fk.benchmark_table({"kitti": results})):
        assert "object maps" in table.to_text() and "object maps" not in get_caption(table)
    assert "object maps" in get_caption(fk.benchmark_table({"kitti": results}, ["kitti/fl", "kitti/fl/fg"]))


def test_brackets_are_explained_only_if_there_are_intervals(tmp_path):
    results = evaluate_scene_errors(tmp_path, {"ours": 1})
    assert "Brackets" in fk.benchmark_table({"scenes": results}).to_text()
    assert "Brackets" not in fk.benchmark_table({"scenes": results.isel(pair=[0, 1])}).to_text()


@pytest.mark.parametrize(("column", "pattern"), [("kiti/fl", "benchmark 'kiti'"), ("kitti/eep", "metric 'eep'")])
def test_study_rejects_unknown_column_before_reading_data(tmp_path, column, pattern):
    study = {
        "benchmarks": {"kitti": {"benchmark": "kitti2015", "data": "absent"}},
        "methods": {"ours": {"predictions": {"kitti": "absent"}}},
        "table": {"columns": ["kitti/fl/noc", "parameters", column]},
    }
    (tmp_path / "study.yml").write_text(json.dumps(study))
    with pytest.raises(fk.InputError, match=f"study.yml, table: .*{pattern}"):
        fk.run_study(tmp_path / "study.yml", tmp_path / "out")
