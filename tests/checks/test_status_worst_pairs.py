"""Which methods select the worst pairs."""

from support import synthetic

import flowkit as fk


def test_zero_flow_and_failed_method_select_no_pair_beside_valid_method(tmp_path):
    ground_truths = {f"pair{index}": synthetic.create_random_flow(index, 3 + index) for index in range(4)}
    data = synthetic.write_custom(tmp_path / "data", ground_truths)
    methods = {
        "valid": {pair: flow + 0.4 / (1 + index) for index, (pair, flow) in enumerate(ground_truths.items())},
        "zero": {pair: 0 * flow for pair, flow in ground_truths.items()},
        "negated": {pair: -flow for pair, flow in ground_truths.items()},
    }
    predictions = {name: synthetic.write_predictions(tmp_path / name, flows) for name, flows in methods.items()}
    results = fk.evaluate("custom", data, predictions)
    assert fk.worst_pairs(results, "epe", "all") == ["pair0", "pair1", "pair2"]
    assert fk.worst_pairs(results.sel(estimator=["negated"]), "epe", "all") == ["pair3", "pair2", "pair1"]
