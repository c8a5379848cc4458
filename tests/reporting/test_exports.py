"""The files that notebooks export follow the same overwrite rule as the commands."""

from pathlib import Path

import pytest

import flowkit as fk


@pytest.mark.parametrize(("name", "content"), [("../outside.tex", ""), ("table.tex", 3)])
def test_write_files_rejects_invalid_entry(tmp_path, name, content):
    with pytest.raises(fk.InputError, match=name):
        fk.write_files(tmp_path / "out", {"valid.tex": "", name: content})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_page_expands_home_and_keeps_edited_export(one_pair_results):
    fk.Page(one_pair_results, "~/x").show(fk.table(one_pair_results), name="custom")
    assert not Path("~").exists()
    Path("home/x/tables/custom.tex").write_text("edited")
    with pytest.raises(fk.InputError, match=r"custom\.tex"):
        fk.Page(one_pair_results, "~/x").show(fk.table(one_pair_results), name="custom")
    assert Path("home/x/tables/custom.tex").read_text() == "edited"


@pytest.mark.slow
def test_page_warns_on_duplicate_table_name(one_pair_results, capsys):
    page = fk.Page(one_pair_results, "export")
    page.show(fk.table(one_pair_results), "First", name="shared")
    page.show(fk.table(one_pair_results), "First", name="shared")
    assert "shared" not in capsys.readouterr().err
    page.show(fk.table(one_pair_results), "Second", name="shared")
    assert "tables/shared" in capsys.readouterr().err
