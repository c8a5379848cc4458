"""Flow and occlusions of rendered layers."""

import numpy as np

from flowkit.samples.layers import Layer, build_similarity, find_occlusions, render


def test_translating_square_occludes_leading_strip():
    texture = np.zeros((4, 4, 3), np.float32)
    corners = 4.5 + 4.5j + np.array([0, 5, 5 + 5j, 5j])
    layers = [Layer(texture, build_similarity(1, [0, -1j])), Layer(texture, build_similarity(1, [0, 3 - 1j]), corners)]
    rendering = render(layers, 0, (16, 20))
    flow = np.full((16, 20, 2), (0, -1))
    flow[5:10, 5:10, 0] = 3
    occluded = np.zeros((16, 20), bool)
    occluded[5:10, 10:13] = True
    occluded[0] = True
    np.testing.assert_allclose(rendering.flow, flow, atol=1e-5)
    np.testing.assert_array_equal(find_occlusions(layers, 0, rendering), occluded)
