"""Synthetic data with exact ground truth, in the real datasets' layouts, with classical estimators' predictions."""

from flowkit.samples.demo import example
from flowkit.samples.humans import write_mhof, write_shof
from flowkit.samples.particles import particle_sequence, write_pairs, write_piv
from flowkit.samples.scenes import write_kitti, write_sintel, write_spring

__all__ = [
    "example",
    "particle_sequence",
    "write_kitti",
    "write_mhof",
    "write_pairs",
    "write_piv",
    "write_shof",
    "write_sintel",
    "write_spring",
]
