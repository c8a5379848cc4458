"""LaTeX tables compile, and fit the page."""

import numpy as np
import pandas as pd
import pytest
from support.latex import compile_latex, needs_latex
from support.report_inputs import evaluate_special_names, get_sample_results

import flowkit as fk
from flowkit.reporting.table import format_interval

pytestmark = [pytest.mark.slow, needs_latex]


def test_random_table_shapes_do_not_overflow(tmp_path):
    rng = np.random.default_rng(0)
    letters = list("MWOAmwilrt_/ 0189%&-")

    def generate_text(max_length):
        return "".join(rng.choice(letters, rng.integers(1, max_length))).strip() or "x"

    tables = []
    for _ in range(60):
        row_count = rng.choice([1, 4, 12, 90])
        table = fk.Table(
            "t",
            generate_text(80),
            [(generate_text(12), [generate_text(rng.choice([8, 25, 70])) for _ in range(row_count)])],
        )
        for _ in range(rng.choice([1, 2, 3, 4, 5, 6, 8, 20])):
            values = rng.lognormal(rng.choice([0, 8]), 1, row_count)
            cells = pd.DataFrame({"text": [f"{value:,.2f}" for value in values], "rank": (values == values.min()) * 1})
            cells["marks"] = rng.choice(["", "*", "†‡"], row_count)
            if rng.random() < 0.3:
                cells["spread"] = [f" ± {value / 9:,.2f}" for value in values]
            cells["interval"] = [format_interval(value / 2, value * 2, "") for value in values]
            table.add_cells(generate_text(25), cells)
        tables.append(table.to_latex(intervals=rng.random() < 0.3))
        assert tables[-1].startswith("%") == ("table*" in tables[-1])
    assert 10 < sum("table*" in table for table in tables) < 55
    assert compile_latex(tmp_path, r"\clearpage".join(tables)) == []


def test_ablation_symbols_compile_and_custom_columns_are_unchanged(tmp_path):
    names = ["Δ-flow (λ≥0.1)", "W" * 14]
    values = {"GRU": dict(zip(names, "✓✗", strict=True)), "Year": {names[0]: 2026, names[1]: None}}
    table = fk.table(
        get_sample_results("sintel").isel(estimator=[0, 1]).assign_coords(estimator=names), ["epe", values]
    )
    assert "2026" in table.to_text()
    assert "None" not in table.to_text()
    assert r"$\Delta$-flow ($\lambda$$\ge$0.1)" in table.to_latex()
    assert not compile_latex(tmp_path, table.to_latex())


def test_special_characters_and_marks_compile_with_only_booktabs(tmp_path):
    all_results = [evaluate_special_names(tmp_path)]
    for benchmark in ("sintel", "mhof"):
        all_results.append(fk.evaluate(benchmark, *fk.samples.example(benchmark), trained_on={"dis": benchmark}))
    tables = "".join(fk.table(results).to_latex() for results in all_results)
    assert all(fragment in tables for fragment in (r"\toprule", r"$\downarrow$", r"\textbf{", r"a\_b\&c"))
    compile_latex(tmp_path, tables, preamble=r"\documentclass{article}\usepackage{booktabs}")


@pytest.mark.parametrize(("name", "package"), [("∆-Net ★ Černý", ""), ("Dąbrowski", r"\usepackage[T1]{fontenc}")])
def test_name_compiles_with_package_that_comment_names(tmp_path, name, package):
    latex = fk.Table("t", "Title", [("Method", [name])]).to_latex()
    assert latex.startswith("%") == bool(package) and package in latex.partition("\n")[0]
    assert compile_latex(tmp_path, latex, rf"\documentclass{{article}}\usepackage{{booktabs}}{package}") == []
    assert "XeLaTeX" in fk.Table("t", "Title", [("Method", ["♞"])]).to_latex()
