"""Synthetic datasets with frames, for tests that run models."""

import numpy as np

from support.synthetic import create_flow, write_array

SIZE = (21, 35)


def create_frame(number, size=SIZE):
    """Return a random RGB frame whose first pixel has the value `number` in all channels."""
    frame = np.random.default_rng(number).integers(1, 255, (*size, 3), np.uint8)
    frame[0, 0] = number
    return frame


def write_sintel_video(root, frame_counts=(4, 3), size=SIZE):
    """Write the clean pass, with frames numbered 10 × scene + frame and a ground truth of (1, 0). Return the ids."""
    ids = []
    for scene, frame_count in enumerate(frame_counts, start=1):
        for frame in range(1, frame_count + 1):
            name = f"scene_{scene}/frame_{frame:04}"
            write_array(root / f"training/clean/{name}.png", create_frame(10 * scene + frame, size)[..., ::-1])
            if frame < frame_count:
                write_array(root / f"training/flow/{name}.flo", create_flow(1, size=size))
                write_array(root / f"training/occlusions/{name}.png", np.indices(size)[1] < 10)
                ids.append(f"clean/{name}")
    return ids


def write_kitti_video(root, sizes):
    """Write one training pair of each of `sizes`, with frames numbered 2n and 2n + 1 and a ground truth of (1, 0)."""
    for index, size in enumerate(sizes):
        write_array(root / f"training/flow_occ/{index:06}_10.png", create_flow(1, size=size))
        for offset in (0, 1):
            frame = create_frame(2 * index + offset, size)
            write_array(root / f"training/image_2/{index:06}_1{offset}.png", frame[..., ::-1])
    return root


def estimate_from_colours(image1, image2):
    """Return the first frame's red and the second frame's green as flow, for one pair or a batch."""
    return np.stack([image1[..., 0], image2[..., 1]], axis=-1).astype(np.float32)
