"""Running the built-in and custom checks."""

import functools

import pytest
from support import synthetic
from support.synthetic import create_flow

import flowkit as fk
from flowkit.checks import CHECKS, Verdict
from flowkit.checks.registry import STATUSES, MethodResults
from flowkit.io.files import get_bundled_path


@pytest.mark.parametrize("benchmark", ["sintel", "kitti2015", "kitti2012", "shof", "mhof", "piv"])
@pytest.mark.slow
def test_valid_run_warns_only_about_its_data(benchmark):
    data, predictions = fk.samples.example(benchmark)
    warnings = fk.check(fk.evaluate(benchmark, data, predictions["dis"])).query("status in ('warn', 'fail')")
    assert set(warnings["id"]) <= {"complete", "density"}


def test_every_check_is_documented():
    page = (get_bundled_path("docs") / "checks.md").read_text()
    assert [name for name in CHECKS if f"| `{name}` |" not in page] == []


def check_error_budget(results, method, max_epe=1.5):
    if method == "exempt":
        return None
    epe = fk.scores(results)["epe"].sel(estimator=method, region="all").item()
    return Verdict("fail" if epe > max_epe else "pass", f"EPE is {epe:g} px.")


@pytest.fixture
def budget_results(tmp_path, evaluate_flows):
    synthetic.write_custom(tmp_path, {"p": create_flow(10)})
    return evaluate_flows(
        "custom", ["p"], {"low": [create_flow(11)], "high": [create_flow(12)], "exempt": [create_flow(13)]}
    )


@pytest.mark.parametrize("function", [check_error_budget, functools.partial(check_error_budget, max_epe=1.2)])
def test_extra_check_is_sorted_with_builtin_verdicts(budget_results, function):
    verdicts = fk.check(budget_results, extra_checks=[function])
    rows = verdicts.query("id == 'error-budget'")[["method", "status", "message"]]
    assert rows.to_numpy().tolist() == [["high", "fail", "EPE is 2 px."], ["low", "pass", "EPE is 1 px."]]
    assert verdicts["status"].map(STATUSES.index).is_monotonic_increasing
    assert "error-budget" not in set(fk.check(budget_results)["id"])


def check_mask(results, method):
    return None


@pytest.mark.parametrize(
    ("extra_checks", "message"),
    [
        ([lambda results, method: Verdict("error", "")], "lambda returned the status 'error'. Choose from: fail, "),
        ([lambda results, method: False], "returned False. Return fk.Verdict"),
        ([lambda results, method: ("fail", "text")], "Return fk.Verdict"),
        ([lambda results, method: Verdict("fail", 3)], "two strings"),
        ([check_mask], "the id 'mask', which is in use"),
        ([check_error_budget, check_error_budget], "the id 'error-budget', which is in use"),
        (["budget"], "must contain functions"),
        (check_error_budget, "must be a list of functions"),
    ],
)
def test_invalid_extra_check_raises_input_error(budget_results, extra_checks, message):
    with pytest.raises(fk.InputError, match=message):
        fk.check(budget_results, extra_checks=extra_checks)


def test_many_pairs_are_summarized_by_sequence_and_pass(tmp_path):
    frames = [f"{scene}/frame_{number:04d}" for scene in ("alley_1", "cave_2", "market_2") for number in range(1, 6)]
    synthetic.write_sintel(tmp_path, dict.fromkeys(frames, create_flow(1)))
    flows = {f"{subset}/{frame}": create_flow(1.1) for subset in ("clean", "final") for frame in frames}
    method = MethodResults(fk.evaluate("sintel", tmp_path, synthetic.write_predictions(tmp_path / "m", flows)), "m")
    pair_ids = [pair for pair in flows if "cave_2" in pair] + ["final/alley_1/frame_0002"]
    assert method.format_pairs(pair_ids) == "11 pairs (1 of alley_1 in final, all of cave_2 in clean and final)"
    assert method.format_pairs(pair_ids[:2]) == "2 pairs (clean/cave_2/frame_0001, clean/cave_2/frame_0002)"
