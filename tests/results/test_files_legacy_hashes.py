"""`ScoredFiles` accepts the array hashes of flowkit 0.2.0."""

import numpy as np
import pytest
from support import synthetic
from xxhash import xxh3_64_intdigest

import flowkit as fk


def test_results_with_memory_order_hashes_still_find_their_files(tmp_path):
    planes = [np.ascontiguousarray(synthetic.create_random_flow(seed).transpose(2, 0, 1)) for seed in (0, 1)]
    paths = [synthetic.write_array(tmp_path / f"{name}.npy", flow) for name, flow in zip("ab", planes, strict=True)]
    results = fk.evaluate("custom", paths[0], {"ours": paths[1]})
    for name, flow in zip(("truth_hash", "prediction_hash"), planes, strict=True):
        results[name][:] = xxh3_64_intdigest(flow) >> 12  # as flowkit 0.2.0 stored it
    np.testing.assert_array_equal(fk.ScoredFiles(results).prediction("a", "ours"), synthetic.create_random_flow(1))

    synthetic.write_array(paths[1], planes[0])
    with pytest.raises(fk.InputError, match=r"b\.npy"):
        fk.ScoredFiles(results).prediction("a", "ours")
