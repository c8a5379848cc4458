"""Write a small synthetic FlyingThings3D dataset with predictions."""

from support import synthetic
from support.files import write_pfm

SIZE = (6, 8)


def write_things(root, letters="ABC"):
    """Write one pair per letter, and return each one's ground truth and prediction."""
    pairs = []
    for seed, letter in enumerate(letters):
        ground_truth = synthetic.create_random_flow(seed, 300 * (seed + 1), SIZE)
        ground_truth[0, :3] = [[1000, 0], [999.9, -999.9], [0, 400]]
        prediction = 0.9 * ground_truth
        for frame in (6, 7):
            name = f"{letter}/0000/into_future/left/OpticalFlowIntoFuture_{frame:04d}_L"
            write_pfm(root / f"data/optical_flow/TEST/{name}.pfm", ground_truth)
        synthetic.write_array(root / f"ours/clean/{letter}/0000/into_future/left/0006.flo", prediction)
        pairs.append((ground_truth, prediction))
    return pairs
