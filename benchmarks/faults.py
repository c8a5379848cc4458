"""Measure how well the checks tell a faulty file from a weak model.

FLOWKIT_REAL_DATA=DIR python benchmarks/faults.py [--tuning] [SEED ...]

Each seed rescales crops of real ground truths into 12 scenes, with mean speeds from 0.05 to 70 px. Weak models are
simulated on them. Faults are planted in an accurate simulated model, and in DIS's and Farnebäck's predictions for the
synthetic samples. The thresholds were tuned with --tuning, which takes other ground truths and samples.

A run on some of the pairs is a slice of the results, since a slice has the verdicts of its own run.
"""

import argparse
import csv
import os
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np
import xarray as xr
from timing import print_header, print_row

import flowkit as fk
from flowkit.arrays.resampling import fill_holes
from flowkit.checks import CHECKS
from flowkit.results.validation import as_results

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.injection import FAULTS, WEAK_MODELS

TUNING_FILES = (
    "sintel/training/flow/alley_1/frame_0002.flo",
    "kitti2015/training/flow_occ/000010_10.png",
    "chairs/data/00001_flow.flo",
    "piv-cai/DNS_turbulence/DNS_turbulence_00001_flow.flo",
    "piv-cai/cylinder/cylinder_Re40_00001_flow.flo",
    "piv-cai/uniform/uniform_00001_flow.flo",
)
HELD_OUT_FILES = (
    "sintel/training/flow/cave_2/frame_0002.flo",
    "kitti2012/training/flow_noc/000045_10.png",
    "middlebury/other-gt-flow/RubberWhale/flow10.flo",
    "tartanair/scene/Easy/P000/flow/000380_000381_flow.npy",
    "piv-cai/backstep/backstep_Re800_00001_flow.flo",
    "pairs/devkit_truth.png",
)
TUNING_SAMPLES = ("sintel", "shof", "piv")
HELD_OUT_SAMPLES = ("kitti2015", "mhof")
FILE_CHECK_IDS = ("vectors", "frame-offset", "beats-zero")
"""A planted fault is named if these checks blame some of its pairs, and no others."""
MEAN_SPEEDS = np.geomspace(0.05, 70, 12)
FRAME_COUNT = 4
SIZE = 96
TRIAL_COUNT = 3
"""The number of single pairs, and of sequences, in which each fault is planted."""
MIN_ERROR_RATIO = 1.5
"""A planted fault counts if it raises the error by this factor. Flipping a uniform flow changes nothing."""


class Outcomes:
    """The number of trials of each kind, and the names of those with an undesired outcome."""

    def __init__(self):
        self.counts = Counter()
        self.misses = defaultdict(Counter)

    def add(self, kind, name, is_miss):
        self.counts[kind] += 1
        self.misses[kind][name] += bool(is_miss)

    def print_table(self):
        print_header("outcome", "count", "of", "share", "cases")
        for kind, count in sorted(self.counts.items()):
            misses = +self.misses[kind]
            cases = ", ".join(f"{number} {name}" for name, number in misses.items())
            print_row(kind, misses.total(), count, f"{misses.total() / count:.1%}", cases)


def write_scenes(paths, directory, rng):
    """Write a dataset whose scenes are moving crops of the ground truths ``paths``. Return its flows by pair id."""
    flows = {}
    for scene, (speed, path) in enumerate(zip(MEAN_SPEEDS, rng.permutation(2 * paths), strict=True)):
        field = fk.read_flow(path).flow.values.copy()
        fill_holes(field)
        field = cv2.resize(np.nan_to_num(field), (SIZE + 32, SIZE + 32), interpolation=cv2.INTER_NEAREST)
        corners = np.linspace(*rng.integers(0, 33, (2, 2)), FRAME_COUNT).astype(int)
        for frame, (top, left) in enumerate(corners, start=1):
            crop = field[top : top + SIZE, left : left + SIZE]
            flows[f"s{scene}/f{frame}"] = crop * speed * rng.uniform(0.8, 1.2) / np.linalg.norm(crop, axis=-1).mean()
    write_flows(directory, flows)
    with open(directory / "pairs.csv", "w", newline="") as file:
        rows = [(pair, f"{pair}.flo", pair.partition("/")[0]) for pair in flows]
        csv.writer(file).writerows([("id", "flow", "sequence"), *rows])
    return flows


def write_flows(directory, flows):
    for pair, flow in flows.items():
        fk.write_flow(directory / f"{pair}.flo", np.asarray(flow, np.float32))
    return directory


def read_flows(benchmark, data, directory):
    opened = fk.open_predictions(benchmark, data, directory)
    pairs = (opened.isel(pair=index) for index in range(opened.sizes["pair"]))
    return {pair["pair"].item(): pair["flow"].values[: int(pair["height"]), : int(pair["width"])] for pair in pairs}


def simulate_model(ground_truth, rng):
    """Return slightly blurred flow, with smooth noise of about 0.01 px plus 1 to 6 % of the mean speed."""
    sigma = 0.01 + rng.uniform(0.01, 0.06) * np.linalg.norm(ground_truth, axis=-1).mean()
    return cv2.blur(ground_truth, (3, 3)) + cv2.resize(rng.normal(0, sigma, (12, 12, 2)), (SIZE, SIZE))


def select_failures(results):
    return fk.check(results).query("status == 'fail'")


def measure_weak_models(data, flows, directory, seed, outcomes):
    """Count the runs that fail or get an option: on all scenes, and on each scene alone."""
    for index, (name, weaken) in enumerate(WEAK_MODELS.items()):
        weak_flows = {}
        for pair, flow in flows.items():
            previous = flows.get(f"{pair[:-1]}{int(pair[-1]) - 1}", flow)
            weak_flows[pair] = weaken(flow, previous, np.random.default_rng([seed, index]))
        results = fk.evaluate("custom", data, {"method": write_flows(directory, weak_flows)})
        runs = [("12 scenes", results), *(("one scene", scene) for _, scene in results.groupby("sequence"))]
        for scope, run in runs:
            failures = select_failures(run)
            outcomes.add(f"weak model fails, on {scope}", name, len(failures))
            outcomes.add("weak model gets an option", name, any(failures["repair"]))


def inject_faults(flows):
    """Return every pair's flow with each fault, by fault."""
    is_square = all(flow.shape[0] == flow.shape[1] for flow in flows.values())
    injections = {name: inject for name, (inject, _) in FAULTS.items() if is_square or name != "transposed"}
    injections["v zero"] = lambda flow: flow * [1, 0]
    return {name: {pair: inject(flow) for pair, flow in flows.items()} for name, inject in injections.items()}


def compute_pair_errors(results):
    return results["error"].isel(estimator=0, region=0).values


def measure_planted_faults(benchmark, data, flows, directory, rng, outcomes):
    """Count the faults that are missed in one pair, one sequence and all files, and the options that are wrong."""
    valid = fk.evaluate(benchmark, data, {"method": write_flows(directory, flows)})
    outcomes.add("valid run fails", benchmark, len(select_failures(valid)))
    valid_errors = compute_pair_errors(valid)
    indices = np.arange(len(flows))
    sequences = valid[valid.attrs["sequence"]].values if valid.attrs["sequence"] else indices
    for name, faulty_flows in inject_faults(flows).items():
        faulty = fk.evaluate(benchmark, data, {"method": write_flows(directory, faulty_flows)})
        errors = compute_pair_errors(faulty)
        for scope, groups in (("one pair", indices), ("one sequence", sequences), ("all files", 0 * indices)):
            masks = [groups == group for group in rng.permutation(np.unique(groups))]
            harmful = [mask for mask in masks if errors[mask].sum() >= MIN_ERROR_RATIO * valid_errors[mask].sum()]
            for mask in harmful[:TRIAL_COUNT]:
                parts = [faulty.isel(pair=mask), valid.isel(pair=~mask)]
                results = as_results(xr.concat(parts, "pair", coords="different", compat="equals"))
                verdicts = [CHECKS[check_id].function(results, "method") for check_id in FILE_CHECK_IDS]
                named = set().union(*(verdict.pairs for verdict in verdicts))
                is_named = named and named <= set(faulty["pair"].values[mask])
                outcomes.add(f"fault is not named, in {scope}", f"{name} ({benchmark})", not is_named)
                for arguments in filter(None, (verdict.repair for verdict in verdicts)):
                    options = {flag[2:].replace("-", "_"): value for flag, value in np.reshape(arguments, (-1, 2))}
                    repaired_errors = compute_pair_errors(fk.evaluate(benchmark, data, directory, **options))
                    is_restored = mask.all() and np.isclose(repaired_errors.sum(), valid_errors.sum(), rtol=0.01)
                    outcomes.add("option does not restore the EPE within 1 %", f"{name} ({benchmark})", not is_restored)


def measure_backward_flow(benchmark, data, method, directory, outcomes):
    """Count the runs of true backward flow that get an option, or that do not fail."""
    model = fk.estimators.built_in(method, False)
    fk.predict(lambda first, second: model(second, first), benchmark, data, directory)
    failures = select_failures(fk.evaluate(benchmark, data, directory))
    outcomes.add("backward flow passes or gets an option", benchmark, failures.empty or any(failures["repair"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("seeds", nargs="*", type=int, default=[201, 202, 203])
    arguments = parser.parse_args()
    paths = [Path(os.environ["FLOWKIT_REAL_DATA"], name) for name in (HELD_OUT_FILES, TUNING_FILES)[arguments.tuning]]
    outcomes = Outcomes()
    with tempfile.TemporaryDirectory() as temporary:
        for seed in arguments.seeds:
            rng = np.random.default_rng(seed)
            data = Path(temporary, "data")
            flows = {pair: simulate_model(flow, rng) for pair, flow in write_scenes(paths, data, rng).items()}
            measure_weak_models(data, flows, Path(temporary, "simulated"), seed, outcomes)
            measure_planted_faults("custom", data, flows, Path(temporary, "simulated"), rng, outcomes)
        for benchmark in TUNING_SAMPLES if arguments.tuning else HELD_OUT_SAMPLES:
            data, predictions = fk.samples.example(benchmark)
            for method in ("dis", "farneback"):
                flows = read_flows(benchmark, data, predictions[method])
                measure_planted_faults(benchmark, data, flows, Path(temporary, benchmark), rng, outcomes)
                measure_backward_flow(benchmark, data, method, Path(temporary, f"{benchmark}-{method}"), outcomes)
    outcomes.print_table()


if __name__ == "__main__":
    main()
