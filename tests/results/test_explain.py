"""`explain` identifies the metric, region and averaging of numbers that were computed in plain numpy."""

import numpy as np
import pytest
from support import synthetic
from support.files import get_error_message
from support.reports import run_template
from support.synthetic import SIZE, create_random_flow

import flowkit as fk

IDS = [f"{scene}/frame_{frame:04d}" for scene, frames in (("a", 2), ("b", 5)) for frame in range(1, frames + 1)]
GROUND_TRUTHS = np.array([create_random_flow(seed, 50) for seed in range(len(IDS))])
OCCLUDED = np.array([np.random.default_rng(seed).random(SIZE) < 0.1 * seed for seed in range(len(IDS))])
FLOWS = {
    name: GROUND_TRUTHS + np.array([create_random_flow(seed + offset, 1 + seed * noise) for seed in range(len(IDS))])
    for name, offset, noise in (("clean", 20, 0.5), ("final", 40, 0.9))
}
ERRORS = {name: np.linalg.norm(flows.astype(float) - GROUND_TRUTHS, axis=-1) for name, flows in FLOWS.items()}
FINAL_ERRORS = ERRORS["final"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("explain")
    synthetic.write_sintel(root, dict(zip(IDS, GROUND_TRUTHS, strict=True)), dict(zip(IDS, OCCLUDED, strict=True)))
    for name, flows in FLOWS.items():
        synthetic.write_predictions(root / "ours" / name, dict(zip(IDS, flows, strict=True)))
    return fk.evaluate("sintel", root, root / "ours")


@pytest.mark.parametrize(
    ("number", "expected_text"),
    [
        (FINAL_ERRORS.mean(), "is the EPE of ours, in the region all, on the final pass, as flowkit reports it."),
        (FINAL_ERRORS[~OCCLUDED].mean(), "is the EPE of ours, in the region noc, on the final pass."),
        (
            np.mean(
                [error[mask].mean() if mask.any() else 0 for error, mask in zip(FINAL_ERRORS, OCCLUDED, strict=True)]
            ),
            "in the region occ, on the final pass, per-image as under the convention u2flow or ptlflow.",
        ),
        (100 * (FINAL_ERRORS > 3).mean(), "is the Out-3 (percentage of pixels with an error over 3 px) of ours"),
        (
            (FINAL_ERRORS < 1).mean(),
            "error over 1 px) of ours, in the region all, on the final pass, as the fraction within",
        ),
        ((FINAL_ERRORS.mean() + ERRORS["clean"].mean()) / 2, "on every pass together"),
        (FINAL_ERRORS[:2].mean(), "on the scene a alone"),
        ((FINAL_ERRORS[:2].mean() + FINAL_ERRORS[2:].mean()) / 2, "as the mean of the per-scene scores"),
    ],
)
def test_matching_rule_is_listed_first(results, number, expected_text):
    assert expected_text in fk.explain(results, f"{number:.5g}").text.splitlines()[0]


def test_unmatched_number_reports_nearest_score(results):
    explanation = fk.explain(results, round(FINAL_ERRORS.mean() * 1.001, 4))
    assert explanation.matches.empty
    assert "No convention, region or outlier rule gives" in str(explanation)
    assert f"the nearest is {FINAL_ERRORS.mean():.4g}: the EPE of ours" in str(explanation)


@pytest.mark.slow
def test_tolerance_follows_last_digit(results):
    rounded = f"{FINAL_ERRORS.mean():.1f}"
    assert "may be chance" in fk.explain(results, rounded).text
    assert (fk.explain(results, f"{rounded}000 px").matches["metric"] != "epe").all()


@pytest.mark.slow
def test_command_shows_explanation(results, cli, tmp_path):
    fk.save_results(results, tmp_path / "r.nc")
    number = f"{FINAL_ERRORS[~OCCLUDED].mean():.4f}"
    assert f"{number} is the EPE of ours, in the region noc" in cli("score", tmp_path / "r.nc", "--explain", number).out
    matches = cli("score", tmp_path / "r.nc", "--explain", number, "--json").json["explanation"]["matches"]
    assert (matches[0]["region"], matches[0]["average"], matches[0]["subset"]) == ("noc", "pooled", "final")


@pytest.mark.slow
def test_report_shows_explanation(results, tmp_path):
    number = f"{FINAL_ERRORS[~OCCLUDED].mean():.4f}"
    assert (
        "in the region noc, on the final"
        in run_template("flow", tmp_path, results=results, quoted=number, save_figures=False).page
    )


@pytest.mark.slow
def test_command_rejects_invalid_number(results, cli, tmp_path):
    fk.save_results(results, tmp_path / "r.nc")
    for invalid_number in ("2,71", "nan", "1e999"):
        assert invalid_number in get_error_message(cli("score", tmp_path / "r.nc", "--explain", invalid_number))
