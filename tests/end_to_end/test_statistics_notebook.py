"""The notebook piv-statistics on synthetic series whose statistics and standard errors are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from support.reports import run_notebook

import flowkit as fk
from flowkit.io.files import get_bundled_path

pytestmark = pytest.mark.slow
NOTEBOOK = get_bundled_path("notebooks") / "reports/piv-statistics.ipynb"
Y, X = np.meshgrid(np.arange(10.0), np.arange(12.0), indexing="ij")
MEAN = np.dstack([20 + Y, -5 + 0 * Y])
COVARIANCE = np.array([[9, -3], [-3, 4]])
FIELD_COUNT = 640


def create_series(seed, correlation, field_count=FIELD_COUNT):
    """Return fields with `MEAN` and `COVARIANCE`, in which each node is an independent AR(1) process."""
    noise = np.random.default_rng(seed).multivariate_normal([0, 0], COVARIANCE, (field_count + 200, *X.shape))
    return MEAN + lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)[200:]


def write_series(directory, fields):
    directory.mkdir()
    for index, field in enumerate(fields):
        rows = np.dstack([X, Y, field]).reshape(-1, 4)
        np.savetxt(directory / f"{index}.txt", rows, "%.9g", header="x [mm] y [mm] u [mm/s] v [mm/s]")
    return directory


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    """Analyse a correlated series, and an uncorrelated one with holes whose mean u is larger where x < 3."""
    root = tmp_path_factory.mktemp("series")
    fields = {"correlated": create_series(0, 0.7), "shifted": create_series(1, 0)}
    fields["shifted"][..., 0] += 2 * (X < 3)
    fields["shifted"][np.random.default_rng(2).random((FIELD_COUNT, *X.shape)) < 0.2] = np.nan
    data = {name: write_series(root / name, values) for name, values in fields.items()}
    return run_notebook(NOTEBOOK, data=data, line=[[5, 0], [5, 9]])[1] | {"fields": fields}


def test_statistics_equal_numpy_and_recover_the_flow(analysis):
    fields = analysis["fields"]["shifted"]
    statistics = analysis["statistics"]["shifted"]
    counts = np.isfinite(fields[..., 0]).sum(axis=0)
    fluctuations = fields - np.nanmean(fields, axis=0)
    assert_allclose(analysis["valid_counts"]["shifted"], counts)
    assert_allclose(statistics.mean_v, np.nanmean(fields[..., 1], axis=0), rtol=1e-5)
    assert_allclose(statistics.rms_u, np.nanstd(fields[..., 0], axis=0, ddof=1), rtol=1e-5)
    assert_allclose(statistics.shear_stress, -np.nansum(fluctuations.prod(axis=-1), axis=0) / (counts - 1), rtol=1e-5)
    averages = analysis["statistics"]["correlated"].mean()
    assert_allclose([averages.rms_u, averages.rms_v, averages.shear_stress], [3, 2, 3], rtol=0.03)


def test_standard_errors_allow_for_correlation(analysis):
    errors = analysis["errors"]
    assert errors["correlated"].mean_u.mean() == pytest.approx(3 * np.sqrt(1.7 / 0.3 / FIELD_COUNT), rel=0.1)
    assert errors["correlated"].rms_u.mean() == pytest.approx(3 * np.sqrt(1.49 / 0.51 / 2 / FIELD_COUNT), rel=0.1)
    assert errors["shifted"].mean_u.mean() == pytest.approx(3 / np.sqrt(0.8 * FIELD_COUNT), rel=0.1)


def test_profile_and_convergence_follow_the_fields(analysis):
    distances, profile, _ = analysis["profiles"]["correlated"]
    assert_allclose(profile.mean_u, 20 + distances, atol=1)
    counts, running, _ = analysis["convergence"]["correlated"]
    u = analysis["fields"]["correlated"][:, int(analysis["node"]["y"]), int(analysis["node"]["x"]), 0]
    assert_allclose(running.mean_u, [u[:count].mean() for count in counts.values], rtol=1e-5)


def test_comparison_locates_the_only_true_difference(analysis):
    differs = analysis["differs"]
    assert differs.mean_u.values[X < 3].all()
    assert differs.mean_u.values[X >= 3].mean() < 0.1
    assert max(differs[name].mean() for name in ("mean_v", "rms_u", "rms_v", "shear_stress")) < 0.1


@pytest.mark.parametrize(("correlation", "warns"), [(0.95, True), (0, False)])
def test_short_correlated_series_gets_warning(correlation, warns, tmp_path, capsys):
    run_notebook(NOTEBOOK, data=write_series(tmp_path / "a", create_series(0, correlation, 64)), save_figures=False)
    assert ("Warning" in capsys.readouterr().out) == warns


def test_too_few_fields_are_rejected(tmp_path):
    with pytest.raises(fk.InputError, match="at least 16"):
        run_notebook(NOTEBOOK, data=write_series(tmp_path / "a", create_series(0, 0, 5)))
