"""Sequence labels of FlyingThings3D."""

from support.things import write_things

import flowkit as fk


def test_things_sequence_label_includes_subset_letter(tmp_path):
    write_things(tmp_path)
    results = fk.evaluate("things", tmp_path / "data", {"a": tmp_path / "ours", "b": tmp_path / "ours"})
    assert fk.scores(results, by="sequence").sequence.values.tolist() == ["A/0000", "B/0000", "C/0000"]
    assert set(fk.compare(results)["sequences"]) == {3}
    selected = fk.evaluate("things", tmp_path / "data", tmp_path / "ours", only={"sequence": "B/0000"})
    assert selected.pair.values.tolist() == ["clean/B/0000/into_future/left/0006"]
