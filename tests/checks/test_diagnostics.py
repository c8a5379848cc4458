"""Which findings become verdicts: faults of a run, a sequence or a pair are named, and weak models are not."""

import numpy as np
import pytest
from support import injection, synthetic
from support.verdicts import (
    SQUARE,
    add_noise,
    compute_epe,
    create_smooth_flow,
    get_verdict,
    parse_keywords,
    score_arrays,
    write_sequences,
)

import flowkit as fk

WARNING_QUERY = "status in ('warn', 'fail') and id != 'complete'"


@pytest.fixture(scope="module")
def evaluate_run(tmp_path_factory):
    """Return a function that evaluates an accurate method on 50 pairs, with some of its `flows` replaced."""
    root = tmp_path_factory.mktemp("run")
    _, flows = write_sequences(root / "data", 50)
    synthetic.write_predictions(root / "m", flows)

    def evaluate(injected, **options):
        try:
            return fk.evaluate("custom", root / "data", synthetic.write_predictions(root / "m", injected), **options)
        finally:
            synthetic.write_predictions(root / "m", {pair: flows[pair] for pair in injected})

    evaluate.flows = flows
    return evaluate


def test_valid_run_passes(evaluate_run):
    verdicts = fk.check(evaluate_run({})).set_index("id")
    check_ids = ["vectors", "frame-offset", "duplicates", "beats-zero", "dominant-pairs"]
    assert set(verdicts.loc[check_ids, "status"]) == {"pass"}
    assert "50 pairs" in verdicts.loc["vectors", "message"]


def test_isolated_faults_are_named_without_option(evaluate_run):
    injections = [inject for inject, _ in injection.FAULTS.values()]
    injections += [lambda flow: flow / 2, lambda flow: flow * [1, 0]]
    injected = {
        pair: inject(flow)
        for (pair, flow), inject in zip(list(evaluate_run.flows.items())[::3], injections, strict=False)
    }
    verdict = get_verdict(evaluate_run(injected), "vectors")
    assert (verdict.status, list(verdict.pairs), list(verdict.repair)) == ("fail", list(injected), [])


@pytest.mark.parametrize("fault", ["zero", "copy", "other data"])
def test_isolated_uncorrectable_file_is_named(evaluate_run, fault):
    flows = evaluate_run.flows
    flow = {"zero": 0 * flows["s1/f4"], "copy": flows["s1/f3"], "other data": create_smooth_flow(999)}[fault]
    warnings = fk.check(evaluate_run({"s1/f4": flow})).query(WARNING_QUERY)
    assert set(warnings["pairs"].sum()) == {"s1/f4"}
    assert "s1/f4" in warnings["message"].iloc[0]
    assert not any(warnings["repair"])


@pytest.mark.slow
def test_slice_has_verdicts_of_run_on_slice(evaluate_run):
    injected = {pair: flow[..., ::-1] for pair, flow in evaluate_run.flows.items() if pair.startswith("s3/")}
    results = evaluate_run(injected)
    verdict = get_verdict(results, "vectors")
    assert (verdict.status, list(verdict.pairs), list(verdict.repair)) == ("fail", list(injected), [])
    assert "all of s3" in verdict.message

    for sequences in (["s3"], ["s3", "s4"]):
        sliced = fk.check(results.sel(pair=results.sequence.isin(sequences)))
        rerun = fk.check(evaluate_run(injected, only={"sequence": sequences}))
        assert sliced.drop(columns="figures").values.tolist() == rerun.drop(columns="figures").values.tolist()
    assert get_verdict(results.sel(pair=list(injected)), "vectors").repair == ["--repair", "swap"]


@pytest.mark.parametrize(("factor", "valid_count"), [(20, 1), (20, 24), (3, 5)])
def test_option_is_withheld_if_valid_file_would_regress(evaluate_run, factor, valid_count):
    injected = {pair: factor * flow for pair, flow in list(evaluate_run.flows.items())[valid_count:]}
    verdict = get_verdict(evaluate_run(injected), "vectors")
    assert (verdict.status, list(verdict.pairs), list(verdict.repair)) == ("fail", list(injected), [])


def test_second_fault_is_named_beside_option(evaluate_run):
    injected = {pair: flow / 20 for pair, flow in evaluate_run.flows.items()}
    injected["s2/f5"] = -injected["s2/f5"]
    verdict = get_verdict(evaluate_run(injected), "vectors")
    assert verdict.repair == ["--scale", "20"]
    assert "s2/f5" in verdict.message and "wrong sign" in verdict.message


@pytest.mark.parametrize("factors", [(0.75, 0.88), (1.37, 1.37), (0.0685, 0.0685), (3, -3)], ids=str)
def test_fitted_factors_restore_score(evaluate_run, factors):
    injected = {pair: flow * factors for pair, flow in evaluate_run.flows.items()}
    verdict = get_verdict(evaluate_run(injected), "vectors")
    repaired = evaluate_run(injected, **parse_keywords(verdict.message))
    assert (verdict.status, get_verdict(repaired, "vectors").status) == ("fail", "pass")
    assert compute_epe(repaired) == pytest.approx(0.15 * np.sqrt(np.pi / 2), rel=0.02)


def test_unequal_gains_on_nearly_uniform_flow_warn():
    ground_truth = create_smooth_flow(0, 0.2) + np.float32([6, 4])
    verdict = get_verdict(score_arrays([add_noise(ground_truth * [0.75, 0.88], sigma=0.03)], [ground_truth]), "vectors")
    assert verdict.status == "warn" and "0.75" in verdict.message


@pytest.mark.parametrize(("factors", "name"), [((0, 1), "u is 0"), ((1, 0), "v is 0")])
def test_zero_component_is_named(evaluate_run, factors, name):
    verdict = get_verdict(evaluate_run({pair: flow * factors for pair, flow in evaluate_run.flows.items()}), "vectors")
    assert (verdict.status, len(verdict.pairs), list(verdict.repair)) == ("fail", 50, [])
    assert name in verdict.message


def test_zero_component_passes_if_ground_truth_has_it():
    ground_truth = create_smooth_flow(0) * [1, 0]
    assert get_verdict(score_arrays([add_noise(ground_truth) * [1, 0]], [ground_truth]), "vectors").status == "pass"


@pytest.mark.parametrize(
    ("weaken", "expected_figures"),
    [
        (lambda flow: flow + np.array([0.6, -0.8]), {"bias_u": 0.6, "bias_v": -0.8}),
        (lambda flow: 0.7 * flow, {"gain_u": 0.7, "gain_v": 0.7}),
    ],
)
def test_bias_and_short_vectors_are_noted_with_figure(evaluate_run, weaken, expected_figures):
    verdict = get_verdict(evaluate_run({pair: weaken(flow) for pair, flow in evaluate_run.flows.items()}), "vectors")
    assert (verdict.status, list(verdict.repair)) == ("note", [])
    assert {name: verdict.figures[name] for name in expected_figures} == pytest.approx(expected_figures, abs=0.02)


@pytest.mark.parametrize("name", injection.WEAK_MODELS)
def test_weak_model_does_not_fail(name):
    """Scenes alternate between varied and nearly uniform motion, from 0.05 to 70 px."""
    rng = np.random.default_rng(0)
    ground_truths = []
    for scene, speed in enumerate(np.geomspace(0.05, 70, 12)):
        field = create_smooth_flow(scene, 1) + scene % 2 * rng.normal(0, 8, 2)
        ground_truths += [field * factor * speed / np.linalg.norm(field, axis=-1).mean() for factor in (0.9, 1, 1.1)]
    flows = [
        injection.WEAK_MODELS[name](
            add_noise(flow, index, 0.02), ground_truths[index - bool(index % 3)], np.random.default_rng(1)
        )
        for index, flow in enumerate(ground_truths)
    ]
    results = score_arrays(flows, ground_truths, sequence=[index // 3 for index in range(36)])
    assert "fail" not in set(fk.check(results)["status"])


UNCORRECTABLE_ERRORS = {
    "faint noise": lambda flow, seed: add_noise(0 * flow, seed, 0.01),
    "noisy": lambda flow, seed: add_noise(flow, seed, 3),
    "noisy and short": lambda flow, seed: 0.5 * flow + create_smooth_flow([seed, 7], 1.5),
    "other data": lambda flow, seed: create_smooth_flow([seed, 5]),
    "other data, far longer": lambda flow, seed: create_smooth_flow([seed, 5], 100),
    "saturated": lambda flow, seed: 2 * np.tanh(flow / 2),
    "constant": lambda flow, seed: synthetic.create_flow(2, 1, SQUARE),
}


@pytest.mark.parametrize("name", UNCORRECTABLE_ERRORS)
def test_uncorrectable_error_gets_no_cause(name):
    ground_truths = [create_smooth_flow([seed, 3]) for seed in range(12)]
    results = score_arrays(
        [UNCORRECTABLE_ERRORS[name](flow, seed) for seed, flow in enumerate(ground_truths)], ground_truths
    )
    for rows in (slice(1), slice(1, 4), slice(None)):
        assert get_verdict(results.isel(pair=rows), "vectors").status != "fail"


def test_uniform_ground_truth_gives_no_false_positive():
    rng = np.random.default_rng(0)
    uniform = [synthetic.create_flow(*rng.normal(0, 3, 2)) for _ in range(60)]
    channel = [synthetic.create_flow(3 - 3 * np.linspace(-1, 1, synthetic.SIZE[0])[:, None] ** 2)] * 30
    cases = {
        "other data": ([add_noise(flow, 0, 0.03) for flow in uniform[30:]], uniform[:30]),
        "bias": ([add_noise(flow + rng.normal(0, 0.05, 2), 0, 0.002) for flow in uniform], uniform),
        "peak locking": ([add_noise(synthetic.create_flow(0.2, 0.15), 0, 0.01)], [synthetic.create_flow(0.16, 0.12)]),
        "constant": ([add_noise(synthetic.create_flow(50), seed) for seed in range(30)], channel),
    }
    assert [name for name, case in cases.items() if get_verdict(score_arrays(*case), "vectors").status == "fail"] == []


def test_static_background_gives_no_false_positive():
    ground_truth = synthetic.create_flow(0)
    assert get_verdict(score_arrays([add_noise(ground_truth)], [ground_truth]), "vectors").status == "skipped"
    ground_truth[:4] = 3
    assert get_verdict(score_arrays([add_noise(ground_truth, sigma=0.3)], [ground_truth]), "vectors").status == "pass"
