"""Each fault is detected, and the advised option restores the score of the valid files."""

import cv2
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

COMBINATIONS = [
    ("swapped", "u negated"),
    ("swapped", "normalised"),
    ("normalised", "swapped"),
    ("v negated", "÷20"),
    ("×2", "upside down"),
    ("swapped", "transposed"),
    ("negated", "planar"),
]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Return the directory of a dataset with four pairs, and an accurate method's flows."""
    root = tmp_path_factory.mktemp("data")
    return root, write_sequences(root, 4)[1]


def assert_advice_restores_score(dataset, directory, injected, check_id="vectors", **options):
    """Follow the advice for the flows `injected`, and return its verdict."""
    root, flows = dataset
    predictions = synthetic.write_predictions(directory, injected)
    verdict = get_verdict(fk.evaluate("custom", root, predictions, **options), check_id)
    repaired = fk.evaluate("custom", root, predictions, **options | parse_keywords(verdict.message))
    errors = [flow - create_smooth_flow([0, index]) for index, flow in enumerate(flows.values())]
    assert compute_epe(repaired) == pytest.approx(np.linalg.norm(errors, axis=-1).mean(), rel=1e-3)
    assert (verdict.status, get_verdict(repaired, check_id).status) == ("fail", "pass")
    return verdict


@pytest.mark.parametrize("names", [*zip(injection.FAULTS), *COMBINATIONS], ids=" and ".join)
def test_advice_restores_score(dataset, tmp_path, names):
    _, flows = dataset
    for name in names:
        inject, option = injection.FAULTS[name]
        flows = {pair: inject(flow) for pair, flow in flows.items()}
    verdict = assert_advice_restores_score(dataset, tmp_path, flows)
    assert len(names) > 1 or verdict.repair == option.split()


@pytest.mark.parametrize(
    "options", [{"repair": "swap"}, {"scale": 3}, {"y_axis": "up"}, {"units": "grid"}, {"repair": "flip-rows"}], ids=str
)
def test_wrong_option_is_reverted(dataset, tmp_path, options):
    verdict = assert_advice_restores_score(dataset, tmp_path, dataset[1], **options)
    assert parse_keywords(verdict.message).keys() == options.keys()


@pytest.mark.parametrize("offset", [-1, 1])
def test_frame_offset_is_advised(dataset, tmp_path, offset):
    flows = {f"{pair[:-1]}{int(pair[-1]) + offset}": flow for pair, flow in dataset[1].items()}
    verdict = assert_advice_restores_score(dataset, tmp_path, flows, "frame-offset", allow_missing=True)
    assert verdict.repair == ["--frame-offset", str(offset)]


@pytest.mark.parametrize(("lag", "status"), [(0.7, "pass"), (1, "fail")])
def test_lagging_model_has_no_frame_offset(dataset, tmp_path, lag, status):
    root, flows = dataset
    previous = [flows["s0/f1"], *flows.values()]
    lagging = {pair: flow + lag * (previous[index] - flow) for index, (pair, flow) in enumerate(flows.items())}
    results = fk.evaluate("custom", root, synthetic.write_predictions(tmp_path, lagging))
    assert get_verdict(results, "frame-offset").status == status


@pytest.mark.parametrize(
    ("ground_truth", "prediction", "epe", "expected_fragment"),
    [
        ((20, 0), (1, 0), 19, "×20"),
        ((3, 1), (1, 3), 2.828427, "swapped"),
        ((1, 2), (1, -2), 4, "--y-axis up"),
        ((4, 3), (4 / 40, 3 / 24), 4.845165, "×40 for u and ×24 for v"),
        ((0.16, 0.12), (3.2, 2.4), 3.8, "÷20"),
    ],
)
def test_command_line_advice_corrects_uniform_flow(tmp_path, cli, ground_truth, prediction, epe, expected_fragment):
    files = [
        synthetic.write_array(tmp_path / name, synthetic.create_flow(*vector))
        for name, vector in (("truth.flo", ground_truth), ("model.flo", prediction))
    ]
    output = cli("score", *files, "--json")
    verdict = output.get_check("vectors")
    assert output.get_score()["value"] == pytest.approx(epe, rel=1e-6)
    assert verdict["status"] == "fail"
    assert expected_fragment in verdict["message"] and "to 0 px" in verdict["message"]
    repaired = cli("score", *files, *verdict["repair"], "--json", "--strict")
    assert repaired.get_score()["value"] == pytest.approx(0, abs=1e-5)


def test_advice_overrides_named_option(tmp_path, cli):
    ground_truth = create_smooth_flow(0)
    files = [
        synthetic.write_array(tmp_path / name, ground_truth / divisor)
        for name, divisor in (("t.flo", 1), ("p.flo", 20))
    ]
    command = ["score", *files, "--scale", "p.flo=2", "--json"]
    assert cli(*command, *cli(*command).get_check("vectors")["repair"]).get_score()["value"] < 1e-5


def test_unscaled_resize_is_named(tmp_path):
    ground_truth = synthetic.write_array(tmp_path / "truth.flo", synthetic.create_flow(5, 3))
    prediction = synthetic.write_array(tmp_path / "small.flo", synthetic.create_flow(2, 2, (16, 16)))
    results = fk.evaluate("custom", ground_truth, prediction, fit="resize-unscaled")
    assert get_verdict(results, "vectors").repair == ["--fit", "resize"]


def test_backward_flow_gets_no_option():
    """A zoom by the factor s moves x by (s − 1) x, and its inverse by (1 / s − 1) x."""
    positions = np.dstack(np.indices(SQUARE)[::-1]) - 23.5
    forward, backward = ((factor - 1) * positions for factor in (0.85, 1 / 0.85))
    verdict = get_verdict(score_arrays([add_noise(backward, sigma=0.02)], [forward]), "vectors")
    assert (verdict.status, list(verdict.repair)) == ("fail", [])
    assert "Predict forward" in verdict.message
    negated = get_verdict(score_arrays([add_noise(-forward, sigma=0.02)], [forward]), "vectors")
    assert negated.repair == ["--repair", "negate-u,negate-v"]


def test_uncertainty_follows_rearranged_flow(tmp_path):
    ground_truth = create_smooth_flow(0)
    sigma = np.linspace(0.05, 2, SQUARE[0])[:, None].repeat(SQUARE[1], axis=1)
    flow = ground_truth + np.random.default_rng(0).normal(size=ground_truth.shape) * sigma[..., None]
    grid = synthetic.write_array(tmp_path / "grid.flo", injection.to_sample_grid(flow, False)[::-1])
    maps = synthetic.write_array(tmp_path / "sigma.npy", sigma[::-1] / (SQUARE[0] / 2))
    options = {"repair": "flip-rows,sample-grid", "uncertainty": maps, "uncertainty_kind": "std"}
    path = synthetic.write_array(tmp_path / "t.flo", ground_truth)
    results = fk.evaluate("custom", path, grid, metrics="within_sigma", **options)
    assert fk.scores(results).within_sigma.item() == pytest.approx(68.3, abs=1.5)


def test_transposed_file_of_other_shape_raises_input_error(tmp_path):
    ground_truth = create_smooth_flow(0, size=(40, 64))
    path = synthetic.write_array(tmp_path / "t.flo", ground_truth)
    transposed = synthetic.write_array(tmp_path / "p.flo", ground_truth.swapaxes(0, 1))
    with pytest.raises(fk.InputError, match=r"p\.flo.*64×40.*transpose"):
        fk.evaluate("custom", path, transposed)
    assert compute_epe(fk.evaluate("custom", path, transposed, repair="transpose")) == 0


def assert_each_fault_is_advised(benchmark, data, predictions, directory):
    """Inject each fault into all of a method's files, and compare the advised option and EPE with the valid run's."""
    opened = fk.open_predictions(benchmark, data, predictions)
    pairs = [opened.isel(pair=index) for index in range(opened.sizes["pair"])]
    flows = {pair["pair"].item(): pair["flow"].values[: int(pair["height"]), : int(pair["width"])] for pair in pairs}
    faults = {name: fault for name, fault in injection.FAULTS.items() if name != "transposed"}
    methods = {"valid": predictions}
    for name, (inject, _) in faults.items():
        methods[name] = synthetic.write_predictions(
            directory / name, {pair: inject(flow) for pair, flow in flows.items()}
        )
    results = fk.evaluate(benchmark, data, methods)
    assert get_verdict(results, "vectors", "valid").status != "fail"
    for name, (_, option) in faults.items():
        verdict = get_verdict(results, "vectors", name)
        assert verdict.figures.get("option") == option
        assert verdict.repair[1].startswith(f"{name}=")
        assert "not correct them all" not in verdict.message, name


@pytest.mark.slow
def test_faults_in_real_piv_predictions_are_advised(real, scratch):
    assert_each_fault_is_advised("piv-cai", real / "piv-cai", real / "predictions/piv-cai/farneback", scratch)


@pytest.mark.slow
def test_faults_in_synthetic_sample_are_advised(scratch):
    fk.samples.write_kitti(scratch / "data", pairs=3)
    predictions = fk.predict(fk.estimators.built_in("dis", False), "kitti2015", scratch / "data", scratch / "dis")
    assert_each_fault_is_advised("kitti2015", scratch / "data", predictions, scratch)


@pytest.mark.slow
def test_real_weak_predictions_do_not_fail(real):
    for benchmark, name, options in (
        ("kitti2012", "lk", {}),
        ("piv-cai", "openpiv", {"y_axis": "up"}),
        ("kitti2015", "dis-256x832", {"fit": "resize"}),
    ):
        results = fk.evaluate(benchmark, real / benchmark, real / "predictions" / benchmark / name, **options)
        assert set(fk.check(results).query("status in ('warn', 'fail')")["id"]) <= {"complete", "transfer"}, name


def write_png(path, u_levels, v_levels, is_reversed=False):
    channels = np.rint(np.dstack([u_levels, v_levels, np.ones_like(u_levels)])).astype(np.uint16)
    cv2.imwrite(str(path), channels if is_reversed else channels[..., ::-1])
    return path


@pytest.mark.parametrize(
    ("encode", "expected_repair"),
    [
        (lambda u, v: (128 * u + 2**15, 128 * v + 2**15), "--encoding dsec"),
        (lambda u, v: ((u / 79 + 1) / 2 * 65535, (v / 47 + 1) / 2 * 65535), "--encoding vkitti"),
        (lambda u, v: (64 * u + 2**15, 64 * v + 2**15, True), "--repair reverse-channels"),
        (lambda u, v: (64 * u + 2**15, 2**15 - 64 * v, True), "--y-axis up --repair reverse-channels"),
    ],
)
def test_png_fault_is_advised(tmp_path, encode, expected_repair):
    ground_truth = create_smooth_flow(0, size=(48, 80))
    prediction = write_png(tmp_path / "p.png", *encode(*add_noise(ground_truth).astype(float).transpose(2, 0, 1)))
    arguments = ("custom", synthetic.write_array(tmp_path / "t.flo", ground_truth), prediction)
    verdict = get_verdict(fk.evaluate(*arguments), "vectors")
    assert verdict.repair == expected_repair.split()
    repaired = fk.evaluate(*arguments, **parse_keywords(verdict.message))
    assert compute_epe(repaired) == pytest.approx(0.15 * np.sqrt(np.pi / 2), rel=0.03)
