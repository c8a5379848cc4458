"""Advice is spelt for the interface in use, and works there at the first try."""

import html
import re
import shlex

import pytest
import yaml
from support import synthetic
from support.in_process_kernel import run_kernels_in_process
from support.verdicts import compute_epe, get_verdict, parse_keywords, write_sequences

import flowkit as fk


@pytest.fixture
def methods(tmp_path):
    """Write a dataset in `tmp_path`, and return the directories of a valid method and of one with a fault."""
    _, flows = write_sequences(tmp_path / "data", 3)
    short_flows = {pair: flow / 20 for pair, flow in flows.items()}
    return {
        "valid": synthetic.write_predictions(tmp_path / "valid", flows),
        "too short": synthetic.write_predictions(tmp_path / "short", short_flows),
    }


def assert_scores_are_equal(results):
    assert compute_epe(results) == pytest.approx(compute_epe(results.isel(estimator=[1])))


def test_python_advice_uses_keywords(tmp_path, methods):
    message = get_verdict(fk.evaluate("custom", tmp_path / "data", methods), "vectors", "too short").message
    assert '`scale={"too short": 20}`' in message
    assert_scores_are_equal(fk.evaluate("custom", tmp_path / "data", methods, **parse_keywords(message)))


@pytest.mark.slow
def test_terminal_advice_uses_flags(tmp_path, methods, cli):
    command = [
        "score",
        "custom",
        "--data",
        tmp_path / "data",
        *(f"--pred={name}={path}" for name, path in methods.items()),
    ]
    output = cli(*command, "--strict")
    (advice,) = re.findall(r"score them with (.*?)\.(?: |$)", " ".join(output.out.split()))
    assert (output.status, advice) == (1, "--scale 'too short=20'")
    assert cli(*command, *shlex.split(advice), "--strict", "--save", tmp_path / "results.nc").status == 0
    assert_scores_are_equal(fk.load_results(tmp_path / "results.nc"))


@pytest.mark.slow
@run_kernels_in_process(draw_figures=False)
def test_study_advice_uses_keys(tmp_path, methods):
    study = {
        "benchmarks": {"custom": {"data": "data"}},
        "methods": {name: {"predictions": {"custom": {"path": path.name}}} for name, path in methods.items()},
    }
    (tmp_path / "study.yml").write_text(yaml.safe_dump(study))
    fk.run_study(tmp_path / "study.yml", tmp_path / "paper")
    page = html.unescape((tmp_path / "paper/custom/report.html").read_text())
    key, name = re.search(r'<code class="option">(scale[^<]*)</code> in the prediction of ([\w ]+)', page).groups()
    study["methods"][name]["predictions"]["custom"] |= yaml.safe_load(key)
    (tmp_path / "study.yml").write_text(yaml.safe_dump(study))
    assert_scores_are_equal(fk.run_study(tmp_path / "study.yml", tmp_path / "again", reports=False)["custom"])


def test_advice_for_missing_first_frames_works(tmp_path):
    frames = [f"{scene}/frame_{number:04d}" for scene in ("alley_1", "cave_2") for number in (1, 2, 3)]
    synthetic.write_sintel(tmp_path, dict.fromkeys(frames, synthetic.create_flow(1)))
    flows = {f"clean/{frame}": synthetic.create_flow(1.1) for frame in frames if not frame.endswith("1")}
    arguments = ("sintel", tmp_path, synthetic.write_predictions(tmp_path / "m", flows))
    with pytest.raises(fk.InputError) as error:
        fk.evaluate(*arguments)
    assert fk.evaluate(*arguments, **parse_keywords(str(error.value))).sizes["pair"] == 4
