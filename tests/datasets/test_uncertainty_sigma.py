"""A factor on a flow component also applies to its σ, so a calibrated σ still covers 68.3 % of the errors."""

import numpy as np
import pytest
import scipy.stats
from support import synthetic
from support.files import write_file

import flowkit as fk

SIZE = (120, 240)
GROUND_TRUTH = synthetic.create_flow(3, -2, SIZE)
ENCODERS = {"std": np.array, "variance": np.square, "log-variance": lambda sigma: np.log(sigma**2)}
EXPECTED_COVERAGE = pytest.approx(
    [100 * (2 * scipy.stats.norm.cdf(sigma_count) - 1) for sigma_count in (1, 2)], abs=1.5
)


def compute_coverage(results):
    scores = fk.summarize(results).query("region == 'all'").set_index("metric")["value"]
    return [scores["within_sigma"], scores["within_2sigma"]]


def add_noise(flow, scale):
    """Return `flow` with Gaussian errors added, and their σ."""
    rng = np.random.default_rng(0)
    sigma = scale * rng.uniform(0.5, 1.5, flow.shape[:2])
    return flow + sigma[..., None] * rng.normal(size=flow.shape), sigma


def create_constant_flows(count):
    """Return 2×2 flows with a constant error each, because resizing averages errors that vary between pixels."""
    errors = scipy.stats.norm.ppf((np.arange(count) + 0.5) / count) * 0.2
    return [synthetic.create_flow(3 / 3 + u, -2 / 2 + v, (2, 2)) for u, v in zip(errors, errors[::-1], strict=True)]


@pytest.mark.parametrize("kind", ENCODERS)
@pytest.mark.parametrize(
    ("factors", "options"),
    [
        ((20, 20), {"scale": 20}),
        ((-2, 5), {"scale": (2, 5), "repair": "negate-u"}),
        (SIZE[::-1], {"units": "normalised"}),
        ((10, 10), {"units": "m/s", "pixel_size": "0.1mm", "time_step": "1ms"}),
    ],
)
def test_sigma_follows_units_and_scale(factors, options, kind, tmp_path):
    flow, sigma = add_noise(GROUND_TRUTH / factors, 0.01)
    files = (
        synthetic.write_array(tmp_path / "ground_truth.flo", GROUND_TRUTH),
        synthetic.write_array(tmp_path / "prediction.flo", flow),
    )
    options = options | {"uncertainty_kind": kind}
    saved_path = synthetic.write_array(tmp_path / "uncertainty.npy", ENCODERS[kind](sigma))
    assert compute_coverage(fk.evaluate("piv", *files, uncertainty=saved_path, **options)) == EXPECTED_COVERAGE
    scorer = fk.Scorer("piv", **options)
    scorer.update(flow, GROUND_TRUTH, uncertainty=ENCODERS[kind](sigma))
    assert compute_coverage(scorer.results()) == EXPECTED_COVERAGE


@pytest.mark.slow
@pytest.mark.parametrize("kind", ENCODERS)
def test_sigma_follows_resize_in_evaluate_and_predict(kind, tmp_path):
    pair_count = 44  # 30 and 42 of 44 quantiles are within 0.1 points of the expected coverages
    flows = create_constant_flows(pair_count)
    size = (4, 6)
    sigma = ENCODERS[kind](np.full((2, 2), 0.2))
    ground_truths = {f"p{index}": synthetic.create_flow(3, -2, size) for index in range(pair_count)}
    data = synthetic.write_custom(
        tmp_path / "data", ground_truths, [synthetic.create_shifted_frames(0, 0, size=size)] * pair_count
    )
    prediction_directory = synthetic.write_predictions(tmp_path / "small", dict(zip(ground_truths, flows, strict=True)))
    sigmas = synthetic.write_predictions(tmp_path / "sigma", dict.fromkeys(ground_truths, sigma), ".npy")
    assert (
        compute_coverage(
            fk.evaluate("piv", data, prediction_directory, uncertainty=sigmas, uncertainty_kind=kind, fit="resize")
        )
        == EXPECTED_COVERAGE
    )

    outputs = iter(flows)
    output_directory = fk.predict(
        lambda *frames: (next(outputs), sigma), "piv", data, tmp_path / "out", size=(2, 2), uncertainty_kind=kind
    )
    assert compute_coverage(fk.evaluate("piv", data, output_directory)) == EXPECTED_COVERAGE
    opened = fk.open_predictions("piv", data, output_directory).uncertainty
    np.testing.assert_allclose(opened.mean(["pair", "y", "x"]), ENCODERS[kind](np.array([0.6, 0.4])), rtol=1e-4)


def test_component_sigmas_follow_swap_repair(tmp_path):
    sigmas = np.broadcast_to([0.1, 2.0], GROUND_TRUTH.shape)
    swapped = GROUND_TRUTH[..., ::-1] + sigmas * np.random.default_rng(0).normal(size=GROUND_TRUTH.shape)
    files = (
        synthetic.write_array(tmp_path / "ground_truth.flo", GROUND_TRUTH),
        synthetic.write_array(tmp_path / "prediction.flo", swapped),
    )
    options = {"uncertainty": synthetic.write_array(tmp_path / "uncertainty.npy", sigmas), "repair": "swap"}
    assert compute_coverage(fk.evaluate("piv", *files, uncertainty_kind="std", **options)) == EXPECTED_COVERAGE
    with pytest.raises(fk.InputError, match="uncertainty_kind="):
        fk.evaluate("piv", *files, **options)


def test_window_sigma_follows_physical_units(tmp_path):
    y, x = np.mgrid[2 : SIZE[0] : 2, 2 : SIZE[1] : 2]
    flow, sigma = add_noise(synthetic.create_flow(0.3, -0.2, x.shape), 0.01)
    grid = np.dstack([x, y, flow]).swapaxes(0, 1)  # in PIVlab's order, y varies fastest
    lines = [",".join(map(str, row)) for row in grid.reshape(-1, 4)]
    export = write_file(tmp_path / "prediction.txt", "\n".join(["x [px],y [px],u [m/s],v [m/s]", *lines]))
    options = {"uncertainty": synthetic.write_array(tmp_path / "uncertainty.npy", sigma), "uncertainty_kind": "std"}
    results = fk.evaluate(
        "piv",
        synthetic.write_array(tmp_path / "ground_truth.flo", GROUND_TRUTH),
        export,
        pixel_size="0.1mm",
        time_step="1ms",
        **options,
    )
    assert compute_coverage(results) == EXPECTED_COVERAGE
