"""A stored prediction directory stays usable. Its files are synthetic, and must never be regenerated."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import flowkit as fk

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def test_directory_without_recorded_method_keeps_scores_and_can_be_extended(tmp_path, capsys):
    root = shutil.copytree(STORED_DIRECTORY / "predictions1", tmp_path / "copy")
    data, predictions = root / "data", root / "predictions"
    dataset = fk.open_predictions("custom", data, predictions)
    assert (dataset.sizes["pair"], dataset.uncertainty.kind) == (2, "std")
    results = fk.evaluate("custom", data, predictions)
    assert results["upsampled"].all()
    expected = pd.read_csv(root / "scores.csv")
    joined = expected.merge(fk.summarize(results), "left", on=["region", "metric"])
    assert joined["value_y"].tolist() == pytest.approx(joined["value_x"].tolist(), nan_ok=True)

    model = fk.estimators.with_uncertainty(fk.estimators.zero)
    with pytest.raises(fk.InputError, match="8×12"):
        fk.predict(model, "custom", data, predictions, only={"id": "a"}, uncertainty_kind="std")
    fk.predict(model, "custom", data, predictions, only={"id": "a"}, uncertainty_kind="std", size=(8, 12))
    assert f"Warning: {predictions}" in capsys.readouterr().err
    fk.predict(fk.estimators.zero, "custom", data, predictions)
    assert sorted(path.name for path in predictions.glob("[ab]*")) == ["a.flo", "b.flo"]
