"""Merging results that have uncertainties."""

import pytest
from support.noisy_pairs import NoisyPair, write_noisy_pairs

import flowkit as fk


def test_merge_rejects_one_method_with_two_uncertainty_kinds(tmp_path):
    data, flows, maps = write_noisy_pairs(tmp_path, [NoisyPair("std", seed) for seed in range(6)])
    gaussian, with_nll, laplace = (
        fk.evaluate("custom", data, flows, uncertainty=maps, uncertainty_kind=kind, metrics=metrics)
        for kind, metrics in (("std", ()), ("std", "nll"), ("laplace", ()))
    )
    assert "nll" in fk.scores(fk.merge([gaussian, with_nll]))
    with pytest.raises(fk.InputError, match="ours"):
        fk.merge([gaussian, laplace])
