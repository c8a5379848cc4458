"""Pictures of flow fields, which take and return axes, and charts of results, which return figures."""

from flowkit.plots.charts import error_by_motion, intervals, sparsification
from flowkit.plots.colours import flow_colours, flow_limit
from flowkit.plots.fields import arrows, error, flow, frame, mask, outliers, panels, scalar, uncertainty, warp
from flowkit.plots.human import body_against_image, body_parts
from flowkit.plots.piv import error_by_density, label_grid

__all__ = [
    "arrows", "body_against_image", "body_parts", "error", "error_by_density", "error_by_motion", "flow",
    "flow_colours", "flow_limit", "frame", "intervals", "label_grid", "mask", "outliers", "panels", "scalar",
    "sparsification", "uncertainty", "warp",
]  # fmt: skip
