"""Metrics of flow and of uncertainty, computed on arrays in memory."""

from flowkit.metrics.functional import (
    auce,
    aurg,
    auroc,
    ause,
    epe,
    fl,
    mci,
    nepe,
    nll,
    occlusion_f1,
    per_pixel,
    score,
    sparsification,
    spearman,
    warp,
)
from flowkit.metrics.registry import METRICS, heading

__all__ = [
    "METRICS",
    "auce",
    "aurg",
    "auroc",
    "ause",
    "epe",
    "fl",
    "heading",
    "mci",
    "nepe",
    "nll",
    "occlusion_f1",
    "per_pixel",
    "score",
    "sparsification",
    "spearman",
    "warp",
]
