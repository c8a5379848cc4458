"""Every option has the same meaning in every interface, and either takes effect or raises an error."""

import html
import inspect
import io
import json
import random
import re
import shlex
from contextlib import redirect_stdout
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from IPython.display import HTML
from support import synthetic
from support.scenarios import (
    METHODS,
    SIZE,
    create_ground_truths,
    run_study_without_notebooks,
    write_kitti_scenario,
    write_manifest_scenario,
    write_method_outputs,
    write_piv_scenario,
    write_sintel_scenario,
)

import flowkit as fk
from flowkit.options import MODEL_OPTIONS

PREDICTION_VALUES = {
    "uncertainty": ["maps"],
    "uncertainty_kind": ["std", "confidence", "u2flow"],
    "ensemble": [["member1", "member2"]],
    "occlusion": ["occlusion"],
    "backward": ["member2"],
    "encoding": ["dsec", "vkitti"],
    "fit": ["resize", "resize-unscaled"],
    "ran_at": [[8, 12]],
    "y_axis": ["up"],
    "units": ["normalised", "mm/s"],
    "pixel_size": ["2mm"],
    "time_step": ["500ms"],
    "origin": ["2,1"],
    "program": ["pivlab"],
    "vectors_at": ["midpoint"],
    "repair": [["swap"], ["swap", "negate-u"], ["reverse-channels"], ["flip-rows"]],
    "scale": [[2.0], [-1.5, 0.5]],
    "frame_offset": [1],
    "trained_on": [["sintel", "kitti2015", "events", "piv"]],
    "variant": ["ours"],
}
RUN_VALUES = {
    "split": ["test"],
    "only": [{"id": []}],
    "truth_encoding": ["kitti", "vkitti"],
    "convention": ["pooled", "ptlflow"],
    "metrics": [["aae"], ["nepe"], ["nll"], ["ause/occ"]],
    "boundaries": [True],
    "textureless": [True],
    "eps": [0.5],
    "compare": ["window", "dense"],
    "window": [8],
    "baseline": ["b"],
    "allow_missing": [True],
    "keep_going": [True],
    "hash": [True],
}
DRAW_COUNT = 6
DIRECTORY_OPTIONS = ("uncertainty", "ensemble", "occlusion", "backward")
PREREQUISITES = {
    "uncertainty_kind": {"uncertainty": {"a": "maps"}},
    "units": {"pixel_size": "2mm", "time_step": "500ms"},
    "pixel_size": {"units": "mm/s", "time_step": "500ms"},
    "time_step": {"units": "mm/s", "pixel_size": "2mm"},
    "eps": {"metrics": ["nepe"]},
    "compare": {"window": 8},
    "window": {"compare": "window"},
}
"""For each option, the other options that it requires. `draw_options` adds them with a probability of 0.5."""


@pytest.fixture(
    params=[write_sintel_scenario, write_kitti_scenario, write_manifest_scenario, write_piv_scenario],
    ids=["sintel", "kitti", "dsec", "piv"],
)
def scenario(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param(tmp_path)


def draw_value(rng, scenario, option):
    value = rng.choice((PREDICTION_VALUES | RUN_VALUES)[option])
    if option == "only":
        return {"id": rng.sample(scenario.ids, 2)}
    if option in DIRECTORY_OPTIONS or (option in PREDICTION_VALUES and rng.random() < 0.5):
        return {rng.choice(METHODS): value}
    return value


def add_option(options, option, value):
    """Return `options` with `option` set to `value`. A per-method value keeps the values of the other methods."""
    if option in PREDICTION_VALUES and isinstance(value, dict) and option in options:
        previous = options[option]
        value = (previous if isinstance(previous, dict) else dict.fromkeys(METHODS, previous)) | value
    return options | {option: value}


def draw_options(rng, scenario, count):
    options = scenario.required_options
    for option in rng.sample([*PREDICTION_VALUES, *RUN_VALUES], count):
        options = add_option(options, option, draw_value(rng, scenario, option))
        if rng.random() < 0.5:
            options = PREREQUISITES.get(option, {}) | options
    return options


def evaluate_scenario(scenario, options):
    """Return the results of evaluating `scenario` with `options`, or the `InputError` that this raises."""
    try:
        return fk.evaluate(scenario.benchmark, "data", {name: name for name in METHODS}, **options)
    except fk.InputError as error:
        return error


def to_arguments(options):
    def format_value(value):
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    arguments = []
    for option, value in options.items():
        flag = "--" + option.replace("_", "-")
        if value is True:
            arguments.append(flag)
        elif isinstance(value, dict):
            arguments += [f"{flag}={name}={format_value(item)}" for name, item in value.items()]
        else:
            arguments.append(f"{flag}={format_value(value)}")
    return arguments


def write_study(path, scenario, options):
    methods = {name: {"predictions": {"run": name}} for name in METHODS}
    for option in options.keys() & PREDICTION_VALUES.keys():
        value = options[option]
        for name, item in (value if isinstance(value, dict) else dict.fromkeys(METHODS, value)).items():
            methods[name][option] = item
    run_options = {option: options[option] for option in options.keys() & RUN_VALUES.keys()}
    benchmarks = {"run": {"benchmark": scenario.benchmark, "data": "data"}}
    path.write_text(json.dumps({"options": run_options, "benchmarks": benchmarks, "methods": methods}))
    return path


def get_printed_command(results):
    with patch.object(HTML, "__init__", autospec=True, side_effect=HTML.__init__) as create_html, redirect_stdout(None):
        fk.Page(results).provenance()
    _, text = create_html.call_args.args
    command = re.search(r"<pre>(.*?)</pre>", text, re.DOTALL)[1]
    return shlex.split(html.unescape(re.sub(r"<[^>]+>", "", command)))


def assert_same_scores(rows, results, context):
    keys = ["method", "subset", "region", "metric"]
    actual = pd.DataFrame(rows).set_index(keys)["value"].astype(float).sort_index()
    expected = fk.summarize(results).set_index(keys)["value"].sort_index()
    assert list(actual.index) == list(expected.index), context
    np.testing.assert_allclose(actual, expected, rtol=1e-9, err_msg=str(context))


def test_value_pools_cover_every_option():
    keywords = inspect.signature(fk.evaluate).parameters.keys() - {"benchmark", "root", "predictions"}
    assert (
        keywords - {"workers", "executor", "regions", *MODEL_OPTIONS} | {"fit", "uncertainty_kind"}
        == PREDICTION_VALUES.keys() | RUN_VALUES.keys()
    )


@pytest.mark.slow
def test_interfaces_give_same_scores_or_same_error(scenario, cli, tmp_path):
    rng = random.Random(scenario.benchmark)
    is_accepted = []
    for _ in range(DRAW_COUNT):
        options = draw_options(rng, scenario, rng.randint(1, 3))
        results = evaluate_scenario(scenario, options)
        predictions = [f"--pred={name}={name}" for name in METHODS]
        result = cli("score", scenario.benchmark, "--data", "data", *predictions, *to_arguments(options), "--json")
        study = write_study(tmp_path / "study.yml", scenario, options).name
        is_accepted.append(isinstance(results, xr.Dataset))

        if isinstance(results, fk.InputError):
            with pytest.raises(fk.InputError) as study_error:
                run_study_without_notebooks(study)
            assert result.status == 2, options
            for text in re.split(r"`[^`]*`", str(results)):  # each interface has its spelling of a keyword
                assert text in result.err, options
                assert text in str(study_error.value), options
            continue

        assert_same_scores(result.json["scores"], results, options)
        assert_same_scores(fk.summarize(run_study_without_notebooks(study)["run"]), results, options)
        command = get_printed_command(results)
        assert command[:2] == ["flowkit", "report"]
        assert_same_scores(cli("score", *command[2:-2], "--json").json["scores"], results, command)
    assert any(is_accepted) and not all(is_accepted)


def iter_outputs(results):
    """Yield the outputs that an option can affect, cheapest first, without the metadata that records the options."""
    yield results.drop_vars("rules_hash").reset_coords(drop=True).drop_attrs()
    yield fk.summarize(results)
    yield fk.compare(results)
    yield pd.read_csv(io.StringIO(fk.table(results).to_csv()))
    yield fk.check(results)[["id", "method", "status"]]


def is_no_op(scenario, option, value):
    """Return whether `option` is valid but has no effect, because no file is missing, corrupt or of another size."""
    if option == "fit":
        return scenario.benchmark != "sintel" or "a" in value
    return option in ("allow_missing", "keep_going") or (option, value) in scenario.no_op_options


@pytest.mark.slow
def test_option_takes_effect_or_is_rejected(scenario):
    rng = random.Random(scenario.benchmark)
    default_results = evaluate_scenario(scenario, scenario.required_options)
    for option in PREDICTION_VALUES | RUN_VALUES:
        value = draw_value(rng, scenario, option)
        candidates = [PREREQUISITES.get(option, {}) | scenario.required_options, scenario.required_options]
        for options in candidates[: 1 + (option in PREREQUISITES)]:
            before = default_results if options == scenario.required_options else evaluate_scenario(scenario, options)
            after = evaluate_scenario(scenario, add_option(options, option, value))
            if is_no_op(scenario, option, value):
                assert isinstance(after, xr.Dataset), (option, value)
            elif isinstance(before, xr.Dataset) and isinstance(after, xr.Dataset):
                outputs = zip(iter_outputs(before), iter_outputs(after), strict=True)
                assert not all(old.equals(new) for old, new in outputs), (options, option, value)


def test_printed_command_keeps_encoding_that_overrides_manifest(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    results = evaluate_scenario(write_manifest_scenario(tmp_path), {"truth_encoding": "kitti"})
    command = get_printed_command(results)
    assert_same_scores(cli("score", *command[2:-2], "--json").json["scores"], results, command)


@pytest.mark.slow
def test_printed_command_of_dense_slice_omits_window_options(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    scenario = write_piv_scenario(tmp_path)
    results = evaluate_scenario(scenario, scenario.required_options | {"compare": "window", "window": 8}).sel(
        estimator=["b"]
    )
    result = cli("score", *get_printed_command(results)[2:-2], "--json")
    assert result.get_score(subset="all")["value"] == pytest.approx(fk.scores(results).epe.sel(region="all").item())


@pytest.mark.parametrize(
    ("write_scenario", "options"),
    [
        (write_kitti_scenario, {"uncertainty_kind": "std"}),
        (write_kitti_scenario, {"uncertainty_kind": {"c": "confidence"}, "ensemble": {"c": ["member1", "member2"]}}),
        (write_kitti_scenario, {"compare": "dense"}),
        (write_kitti_scenario, {"eps": 0.1}),
        (write_kitti_scenario, {"origin": "upper-left"}),
        (write_kitti_scenario, {"program": "openpiv"}),
        (write_kitti_scenario, {"encoding": {"b": "dsec"}}),
        (write_kitti_scenario, {"repair": {"b": "reverse-channels"}}),
        (write_kitti_scenario, {"repair": "swap,swap"}),
        (write_kitti_scenario, {"repair": "swap,negate-u,swap"}),
        (write_kitti_scenario, {"pixel_size": "1mm", "units": "px"}),
        (write_sintel_scenario, {"truth_encoding": "dsec"}),
        (write_piv_scenario, {"window": 8}),
        (write_piv_scenario, {"ran_at": {"a": (8, 12)}}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_inapplicable_option_is_rejected(write_scenario, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenario = write_scenario(tmp_path)
    error = evaluate_scenario(scenario, scenario.required_options | options)
    assert isinstance(error, fk.InputError)
    assert str(error).startswith(f"`{next(iter(options))}=")


def test_ensemble_cannot_have_name_of_seed_list():
    with pytest.raises(fk.InputError, match="'ours'"):
        fk.evaluate("kitti2015", "data", {"ours": ["a", "b"]}, ensemble={"ours": ["a", "b"]})


@pytest.mark.slow
def test_trained_on_values_accumulate(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_kitti_scenario(tmp_path)
    options = ["--trained-on", "kitti2015", "--trained-on", "a=sintel"]
    result = cli("score", "kitti2015", "--data", "data", "--pred", "a", "--pred", "b", *options, "--json")
    assert [result.json["methods"][name]["trained_on"] for name in METHODS] == [["kitti2015", "sintel"], ["kitti2015"]]

    method = {"trained_on": "kitti2015", "predictions": {"kitti2015": {"path": "a", "trained_on": "sintel"}}}
    (tmp_path / "study.yml").write_text(json.dumps({"benchmarks": {"kitti2015": "data"}, "methods": {"a": method}}))
    predictions = fk.open_predictions("kitti2015", "data", "a", trained_on="kitti2015")
    runs = [
        run_study_without_notebooks("study.yml")["kitti2015"],
        fk.evaluate("kitti2015", "data", {"a": predictions}, trained_on="sintel"),
        fk.evaluate("kitti2015", "data", {"a": predictions.compute()}, trained_on="sintel"),
        fk.evaluate("kitti2015", "data", {"a": ["a"]}, trained_on={"a": "kitti2015", "a/1": "sintel"}),
    ]
    assert all("†" in str(fk.table(results)) for results in runs)


def test_single_file_rejects_split(tmp_path):
    path = synthetic.write_array(tmp_path / "ground_truth.flo", synthetic.create_random_flow(0))
    with pytest.raises(fk.InputError, match=r"split.*test"):
        fk.evaluate("sintel", path, path, split="test")


@pytest.mark.parametrize("options", [{"uncertainty_kind": "std"}, {"origin": "upper-left"}, {"compare": "dense"}])
def test_scorer_rejects_inapplicable_option(options):
    scorer = fk.Scorer("custom", **options)
    with pytest.raises(fk.InputError, match=f"`{next(iter(options))}="):
        scorer.update(synthetic.create_random_flow(0), synthetic.create_random_flow(1))


def test_open_predictions_rejects_inapplicable_option(tmp_path):
    write_kitti_scenario(tmp_path)
    with pytest.raises(fk.InputError, match='`uncertainty_kind="std"`'):
        fk.open_predictions("kitti2015", tmp_path / "data", tmp_path / "a", uncertainty_kind="std")


def test_predict_rejects_uncertainty_kind_without_uncertainty(tmp_path):
    write_piv_scenario(tmp_path)
    with pytest.raises(fk.InputError, match='`uncertainty_kind="std"`'):
        fk.predict(fk.estimators.zero, "piv", tmp_path / "data", tmp_path / "out", uncertainty_kind="std")


@pytest.mark.parametrize("options", [{"metrics": "mci,aae"}, {"metrics": "mci", "uncertainty": "maps"}])
def test_run_without_ground_truth_rejects_options_that_require_it(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frame in zip(("10", "11"), synthetic.create_shifted_frames(1, 0, size=SIZE), strict=True):
        synthetic.write_array(f"data/testing/image_2/000000_{name}.png", frame)
    write_method_outputs(tmp_path, create_ground_truths(["000000_10"]), {})
    with pytest.raises(fk.InputError, match=f"`{list(options)[-1]}=.*ground truth"):
        fk.evaluate("kitti2015", "data", "a", split="testing", **options)
