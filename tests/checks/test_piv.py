"""Each check of PIV with a ground truth, where it fires and where it stays quiet."""

import numpy as np
import pytest
from support.synthetic import create_flow
from support.verdicts import LEFT, get_verdict

import flowkit as fk


@pytest.mark.parametrize(("error", "status"), [(0.1, "pass"), (0.8, "note"), (1.1, "pass"), (1.3, "warn")])
def test_speed_compares_epe_with_nepe(evaluate_piv, error, status):
    assert (
        get_verdict(
            evaluate_piv(
                [(create_flow(1), create_flow(1, 0.1)), (create_flow(8), create_flow(8, error))], speed=[1, 8]
            ),
            "speed",
        ).status
        == status
    )


@pytest.mark.parametrize(
    ("error", "baseline", "status"),
    [(0.4, None, "pass"), (1.1, None, "warn"), (2, None, "fail"), (0.4, "b", "warn"), (0.25, "b", "pass")],
)
def test_transfer_compares_with_zero_flow_and_baseline(evaluate_piv, error, baseline, status):
    results = evaluate_piv(
        [(create_flow(2), create_flow(2, error))], {"baseline": baseline}, {"b": [create_flow(2, 0.2)]}
    )
    assert get_verdict(results, "transfer", "m").status == status


@pytest.mark.parametrize(
    ("sparse", "status", "expected_text"),
    [
        ((0.3, 0.31, 0.29), "warn", "0.001 (the sparse end)"),
        ((0.03, 0.031, 0.029), "warn", "0.01 (the dense end)"),
        ((0.11, 0.12, 0.11), "pass", ""),
        ((0.05, 1, 0.2), "note", "chance"),
    ],
)
def test_density_names_worst_end(evaluate_piv, sparse, status, expected_text):
    pairs = [(create_flow(2), create_flow(2, error)) for error in (*sparse, 0.1, 0.1, 0.1)]
    verdict = get_verdict(evaluate_piv(pairs, density=[0.001] * 3 + [0.01] * 3), "density")
    assert (verdict.status, expected_text in verdict.message) == (status, True)


def test_density_and_speed_compare_only_matched_conditions(evaluate_piv):
    results = evaluate_piv(
        [(create_flow(1), create_flow(1, 0.1)), (create_flow(8), create_flow(8, 3))] * 3,
        density=[0.01, 0.001] * 3,
        speed=[1, 8] * 3,
    )
    assert [get_verdict(results, name).status for name in ("density", "speed")] == ["skipped"] * 2


@pytest.mark.parametrize(("slow", "status"), [(1, "pass"), (0.05, "note"), (0, "note")])
def test_near_zero_speed_notes_unranked_nepe(evaluate_piv, slow, status):
    ground_truth = create_flow(np.where(LEFT, slow, 1))
    results = evaluate_piv([(ground_truth, ground_truth + 0.01)], others={"worse": [ground_truth + 0.02]})
    assert get_verdict(results, "near-zero-speed").status == status
    table = fk.table(results)
    assert table.best.loc[0, ["NEPE ↓ (%)", "EPE ↓ (px)"]].tolist() == [status == "pass", True]
    assert any("NEPE meaningless" in note for note in table.notes) == (status != "pass")


@pytest.mark.parametrize(("flow_type", "status"), [("cylinder", "note"), ("uniform", "pass")])
def test_near_zero_speed_on_real_pairs(real, flow_type, status):
    results = fk.evaluate(
        "piv-cai", real / "piv-cai", real / "predictions/piv-cai/farneback", only={"flow_type": flow_type}
    )
    assert get_verdict(results, "near-zero-speed").status == status
