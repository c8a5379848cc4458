import pytest
from support import synthetic

import flowkit as fk


@pytest.fixture
def evaluate_flows(tmp_path):
    """Return a function that evaluates methods, each a list of flows for `pair_ids`, on the dataset in `tmp_path`."""

    def evaluate(benchmark, pair_ids, methods, **options):
        directories = {
            name: synthetic.write_predictions(tmp_path / "pred" / name, dict(zip(pair_ids, flows, strict=True)))
            for name, flows in methods.items()
        }
        return fk.evaluate(benchmark, tmp_path, directories, **options)

    return evaluate


@pytest.fixture
def evaluate_piv(tmp_path, evaluate_flows):
    """Return a function that evaluates (ground truth, prediction) tuples with `labels`, as the method m."""

    def evaluate(pairs, options=None, others=None, **labels):
        ground_truths = {f"p{index}x": ground_truth for index, (ground_truth, _) in enumerate(pairs)}
        synthetic.write_custom(tmp_path, ground_truths, **labels)
        methods = {"m": [prediction for _, prediction in pairs]} | (others or {})
        return evaluate_flows("piv", ground_truths, methods, **(options or {}))

    return evaluate
