import numpy as np
import pytest
import xarray as xr

import flowkit as fk


@pytest.mark.parametrize("pair_count", [1, 2])
def test_vorticity_of_series_equals_that_of_solid_rotation(pair_count):
    y, x = np.indices((4, 5), float)
    values = np.tile(np.dstack([-y, x]), (pair_count, 1, 1, 1))
    coordinates = {"y": y[:, 0], "x": x[0], "component": ["u", "v"]}
    flow = xr.DataArray(values, coordinates, ("pair", "y", "x", "component"))
    np.testing.assert_allclose(fk.piv.vorticity(flow), np.full((pair_count, 4, 5), 2))
