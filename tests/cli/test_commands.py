"""Commands reject flags that would have no effect."""

import pytest
from support import synthetic


@pytest.mark.parametrize("arguments", [["--format", "csv"], ["--columns", "epe/all"]], ids=["format", "columns"])
def test_score_rejects_table_options_with_json(arguments, cli):
    result = cli("score", "kitti2015", "--data", "data", "--pred", "a", "--json", *arguments)
    assert result.status == 2
    assert " ".join(arguments) in result.err


def test_convert_rejects_encoding_for_other_formats(tmp_path, cli):
    source = synthetic.write_array(tmp_path / "a.flo", synthetic.create_random_flow(0))
    result = cli("convert", source, tmp_path / "a.npy", "--encoding", "dsec")
    assert result.status == 2
    assert "--encoding dsec" in result.err
