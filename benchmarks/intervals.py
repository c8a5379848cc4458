"""Measure the coverage of the 95 % confidence intervals, and of a naive interval that assumes independent frames.

python benchmarks/intervals.py
"""

import numpy as np
from timing import print_header, print_row

from flowkit.results.inference import bootstrap_interval

TRIAL_COUNT = 2000


def simulate_coverage(scene_count, log_std):
    """Return the coverage of flowkit's interval and of the naive one, in percent.

    A scene has 5 to 50 frames, which vary by 20 %. Its difficulty is log-normal, with mean 1 and σ = `log_std`.
    """
    rng, coverage_counts = np.random.default_rng(0), np.zeros(2)
    for _ in range(TRIAL_COUNT):
        scene = np.repeat(np.arange(scene_count), rng.integers(5, 51, scene_count))
        errors = rng.lognormal(-(log_std**2) / 2, log_std, scene_count)[scene] * rng.lognormal(-0.02, 0.2, len(scene))
        low, high = bootstrap_interval(errors, np.ones(len(errors)), scene)
        coverage_counts += low <= 1 <= high, abs(errors.mean() - 1) <= 1.96 * errors.std(ddof=1) / np.sqrt(len(errors))
    return 100 * coverage_counts / TRIAL_COUNT


if __name__ == "__main__":
    print_header("scenes", "σ of log difficulty", "flowkit", "naive, per frame")
    for case in ((23, 0.25), (23, 0.5), (23, 1.0), (8, 0.5), (5, 0.5)):
        print_row(*case, *(f"{percentage:.1f} %" for percentage in simulate_coverage(*case)))
