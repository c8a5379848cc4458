"""Results and datasets that the tests of tables, plots and reports share."""

from functools import cache

import numpy as np

import flowkit as fk
from support import synthetic

SAMPLE_NAMES = ("sintel", "kitti2015", "kitti2012", "spring", "shof", "mhof", "piv")
SCENE_PAIR_IDS = [f"s{scene}/f" for scene in range(7)]
SPECIAL_NAMES = ["<b>x</b>", "=1+1", "a_b&c", r"$\frac$ 50% #1 {~^}|", "_[hidden]*"]
"""Names with metacharacters of HTML, CSV, LaTeX or matplotlib."""


@cache
def _evaluate_sample(benchmark):
    return fk.evaluate(benchmark, *fk.samples.example(benchmark))


def get_sample_results(benchmark):
    """Return a copy of the results of a synthetic sample, which is evaluated once per process."""
    return _evaluate_sample(benchmark).copy(deep=True)


def evaluate_scene_errors(directory, errors, **options):
    """Evaluate seven one-pair scenes. A method's EPE is its value in `errors` times a factor from 0.7 to 1.3."""
    ground_truth = synthetic.create_flow(20)
    sequences = [pair.partition("/")[0] for pair in SCENE_PAIR_IDS]
    data = synthetic.write_custom(directory / "data", dict.fromkeys(SCENE_PAIR_IDS, ground_truth), sequence=sequences)
    predictions = {}
    for index, (method, error) in enumerate(errors.items()):
        pair_errors = np.multiply(error, np.linspace(0.7, 1.3, len(SCENE_PAIR_IDS)))
        flows = [ground_truth + synthetic.create_flow(0, pair_error) for pair_error in pair_errors]
        flows_by_pair = dict(zip(SCENE_PAIR_IDS, flows, strict=True))
        predictions[method] = synthetic.write_predictions(directory / f"method{index}", flows_by_pair)
    return fk.evaluate("custom", data, predictions, **options)


def evaluate_special_names(directory):
    """Evaluate a PIV dataset whose methods and labels are `SPECIAL_NAMES`, with the unreadable method <u>broken."""
    ground_truths = {f"<i>{index}": synthetic.create_random_flow(index) for index in range(5)}
    frames = [synthetic.create_shifted_frames(0, 0)] * 5
    labels = {"flow_type": SPECIAL_NAMES, "density": SPECIAL_NAMES[:2] + SPECIAL_NAMES[:3]}
    data = synthetic.write_custom(directory / "data", ground_truths, frames, **labels)
    predictions = {}
    for index, method in enumerate(SPECIAL_NAMES):
        noise = synthetic.create_random_flow(9, 0.1 + index / 9)
        flows = {pair: ground_truth + noise for pair, ground_truth in ground_truths.items()}
        predictions[method] = synthetic.write_predictions(directory / f"m{index}", flows)
    predictions["<u>broken"] = directory / "<s>"
    return fk.evaluate("piv", data, predictions, keep_going=True)


def write_mhof_project(directory):
    """Write three MHOF pairs with frames to `directory`/data, and predictions to `directory`/a and `directory`/b."""
    frames = [synthetic.create_shifted_frames(1, 0, seed) for seed in range(3)]
    ground_truths = [synthetic.create_random_flow(seed, 1) for seed in range(3)]
    pair_ids = synthetic.write_mhof(directory / "data", ground_truths, np.ones((3, *synthetic.SIZE)), frames)
    for index, method in enumerate("ab"):
        flow = synthetic.create_random_flow(9 + index, 1)
        synthetic.write_predictions(directory / method, dict.fromkeys(pair_ids, flow))
    return directory
