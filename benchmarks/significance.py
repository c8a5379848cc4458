"""Measure the family-wise false positive rate and the power of the significance test.

python benchmarks/significance.py
"""

import itertools

import numpy as np
from timing import print_header, print_row

from flowkit.results.inference import SIGNIFICANT, compute_adjusted_p

TRIAL_COUNT = 4000
METHOD_COUNTS = (2, 4, 8)


def simulate_comparisons(rng, scene_count, method_count, log_std, gain):
    """Return whether each pair of methods differs significantly. `gain` is the first one's relative error reduction.

    A scene has 5 to 50 frames and a log-normal difficulty. A method's error on it has 20 % of log-normal noise.
    """
    weights = rng.integers(5, 51, scene_count) * rng.lognormal(0, log_std, scene_count)
    totals = weights * rng.lognormal(0, 0.2, (method_count, scene_count))
    totals[0] *= 1 - gain
    differences = np.array([first - second for first, second in itertools.combinations(totals, 2)])
    return compute_adjusted_p(differences) <= SIGNIFICANT


def compute_rejection_rate(scene_count, method_count, log_std, gain):
    """Return the family-wise false positive rate if `gain` is 0, or else the power of the first comparison."""
    rng = np.random.default_rng([scene_count, method_count, round(10 * log_std)])
    is_significant = np.array(
        [simulate_comparisons(rng, scene_count, method_count, log_std, gain) for _ in range(TRIAL_COUNT)]
    )
    return is_significant[:, 0].mean() if gain else is_significant.any(axis=1).mean()


if __name__ == "__main__":
    print_header(
        "true gain", "scenes", "σ of log difficulty", *(f"{method_count} methods" for method_count in METHOD_COUNTS)
    )
    for gain, scene_count in ((0, 8), (0, 12), (0, 23), (0.4, 23)):
        for log_std in (0.5, 1.3):
            rates = [compute_rejection_rate(scene_count, method_count, log_std, gain) for method_count in METHOD_COUNTS]
            print_row(f"{100 * gain:.0f} %", scene_count, log_std, *(f"{100 * rate:.1f} %" for rate in rates))
