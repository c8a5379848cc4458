"""Compare the runtime of ptlflow's FlowMetrics and the Scorer, on the same arrays and metrics.

ptlflow runs in a separate environment, which needs only PyTorch and torchmetrics:

    python -m venv PTLFLOW_ENV
    PTLFLOW_ENV/bin/pip install torch torchmetrics
    PTLFLOW_ENV/bin/pip install --no-deps ptlflow==0.4.2
    python benchmarks/ptlflow_comparison.py PTLFLOW_ENV/bin/python
"""

import importlib.util
import json
import math
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import DATA_DIRECTORY, print_header, print_row, time_call, time_command

SIZES = ((436, 1024), (96, 128))
PAIR_COUNT = 8
PTLFLOW_SUFFIXES = {"all": "", "noc": "_non_occ", "occ": "_occ"}


def time_ptlflow(path):
    """Return the seconds per epoch and the scores. Load only the metrics module, since the package loads all models."""
    import torch

    package = Path(importlib.util.find_spec("ptlflow").origin).parent
    flow_metrics = runpy.run_path(package / "utils/flow_metrics.py")["FlowMetrics"]
    arrays = {name: torch.from_numpy(values) for name, values in np.load(path).items()}
    occluded = arrays["occluded"][:, None].float()

    metrics = flow_metrics()

    def run_epoch():
        metrics.reset()
        for pair in range(PAIR_COUNT):
            batch = slice(pair, pair + 1)
            metrics.update(
                {"flows": arrays["flow"][batch]}, {"flows": arrays["ground_truth"][batch], "occs": occluded[batch]}
            )
        return metrics

    values = {name: value.item() for name, value in run_epoch().compute().items()}
    scores = {}
    for region, suffix in PTLFLOW_SUFFIXES.items():
        scores |= {f"{name}/{region}": values[name + suffix] for name in ("epe", "wauc")}
        scores[f"fl/{region}"] = values[f"flall{suffix}"]
        scores |= {f"out{threshold}/{region}": 100 - 100 * values[f"px{threshold}{suffix}"] for threshold in (1, 3, 5)}
    return time_call(run_epoch), scores


def time_flowkit(path):
    """Return the seconds per epoch and the scores."""
    import flowkit as fk

    arrays = dict(np.load(path))

    scorer = fk.Scorer("sintel", convention="ptlflow")

    def run_epoch():
        scorer.reset()
        for flow, ground_truth, occluded in zip(
            arrays["flow"], arrays["ground_truth"], arrays["occluded"], strict=True
        ):
            scorer.update(flow, ground_truth, regions={"occ": occluded})
        return scorer

    return time_call(run_epoch), run_epoch().compute()


def save_arrays(path, size):
    from data import get_distinct_pairs

    import flowkit as fk
    from flowkit.io.images import read_mask

    pairs = get_distinct_pairs(DATA_DIRECTORY, "sintel")[:PAIR_COUNT]
    flow, ground_truth = (
        np.array([fk.read_flow(pair[field_name]).flow.values for pair in pairs]) for field_name in ("dis", "flow")
    )
    arrays = {"flow": np.moveaxis(flow, -1, 1), "ground_truth": np.moveaxis(ground_truth, -1, 1)}
    arrays["occluded"] = np.array([read_mask(pair["occluded"]) for pair in pairs])
    height, width = size
    np.savez(path, **{name: np.ascontiguousarray(values[..., -height:, -width:]) for name, values in arrays.items()})


def compare_runtimes(ptlflow_python):
    print_header("size", "`Scorer.update`", "`FlowMetrics.update`", "ptlflow / flowkit")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "arrays.npz")
            save_arrays(path, size)
            flowkit_seconds, flowkit_scores = time_flowkit(path)
            ptlflow_seconds, ptlflow_scores = json.loads(
                time_command(ptlflow_python, __file__, "--time-ptlflow", path).output
            )
        # Where a pair has no occluded pixel, ptlflow counts it as 0 % within k px.
        compared_names = [name for name in ptlflow_scores if not (name.startswith("out") and name.endswith("/occ"))]
        mismatches = [
            name
            for name in compared_names
            if not math.isclose(flowkit_scores[name], ptlflow_scores[name], rel_tol=1e-3)
        ]
        if mismatches:
            raise AssertionError(f"flowkit and ptlflow disagree on {mismatches}")
        times = (f"{1000 * seconds / PAIR_COUNT:.2f} ms" for seconds in (flowkit_seconds, ptlflow_seconds))
        print_row("{}×{}".format(*size), *times, f"{ptlflow_seconds / flowkit_seconds:.0f}×")


if __name__ == "__main__":
    if sys.argv[1] == "--time-ptlflow":
        print(json.dumps(time_ptlflow(sys.argv[2])))
    else:
        compare_runtimes(sys.argv[1])
