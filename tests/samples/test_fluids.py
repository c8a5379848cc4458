"""The analytic velocity fields."""

import numpy as np
import pytest

from flowkit.samples.fluids import FLOW_TYPES, create_field, solve_blasius


@pytest.mark.parametrize("name", FLOW_TYPES)
def test_fields_are_incompressible_and_normalized(name):
    y, x = np.indices((256, 256), float)
    u, v = create_field(name, (256, 256), np.random.default_rng(0))(x, y)
    du_dx = np.gradient(u, axis=1)[1:-1, 1:-1]
    dv_dy = np.gradient(v, axis=0)[1:-1, 1:-1]
    assert abs(du_dx + dv_dy).max() <= 0.02 * abs(du_dx).max()
    assert np.hypot(u, v).min() > 0
    assert 0.8 < np.sqrt(np.mean(u**2 + v**2)) < 1


def test_blasius_matches_reference_wall_shear_and_thickness():
    eta, (f, slope, shear) = solve_blasius()
    assert shear[0] == pytest.approx(0.33206, abs=5e-6)
    assert slope[-1] == pytest.approx(1)
    assert eta[-1] - f[-1] == pytest.approx(1.7208, abs=1e-4)
