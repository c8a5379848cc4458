"""Builders of small synthetic datasets. They do not use flowkit's writers."""

import csv
from pathlib import Path

import cv2
import numpy as np
import OpenEXR

SIZE = (24, 40)


def create_flow(u, v=0.0, size=SIZE):
    return np.stack([np.broadcast_to(component, size) for component in (u, v)], axis=-1).astype(np.float32)


def create_random_flow(seed, scale=5.0, size=SIZE):
    """Return Gaussian flow, rounded to the 1/64 px resolution of a KITTI PNG."""
    return (np.rint(np.random.default_rng(seed).normal(0, scale, (*size, 2)) * 64) / 64).astype(np.float32)


def write_array(path, array, valid=True):
    """Write a flow, an uncertainty, a mask, labels or a frame. The extension and the shape select the format."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".flo":
        cv2.writeOpticalFlow(str(path), np.ascontiguousarray(array, np.float32))
    elif path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".exr":
        OpenEXR.File(
            {"type": OpenEXR.scanlineimage}, dict.fromkeys("RGB", np.ascontiguousarray(array, np.float32))
        ).write(str(path))
    elif array.shape[2:] == (2,):
        levels = np.rint(array[..., ::-1] * 64 + 32768)
        cv2.imwrite(str(path), np.dstack([np.broadcast_to(valid, array.shape[:2]), levels]).astype(np.uint16))
    else:
        cv2.imwrite(str(path), array.astype(np.uint8) * (255 if array.dtype == bool else 1))
    return path


def write_predictions(path, arrays, extension=".flo"):
    """Write `arrays`, a mapping from pair id to array, below `path`."""
    for name, array in arrays.items():
        write_array(path / f"{name}{extension}", array)
    return path


def write_custom(root, ground_truths, frames=None, **columns):
    """Write a custom dataset and its pairs.csv. `ground_truths` maps pair ids to flows.

    Each of `columns` has one value per pair: a label, or an array that is written as a PNG.
    """
    rows = [{"id": name, "flow": f"flow/{name}.flo", "image1": "", "image2": ""} for name in ground_truths]
    for index, row in enumerate(rows):
        write_array(root / row["flow"], ground_truths[row["id"]])
        images = dict(zip(("image1", "image2"), frames[index], strict=True)) if frames else {}
        values = {name: column[index] for name, column in columns.items()} | images
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                row[name] = write_array(root / name / f"{row['id']}.png", value).relative_to(root)
            else:
                row[name] = value
    with open(root / "pairs.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return root


def write_kitti(root, ground_truths, valid=None, occluded=None, objects=None):
    """Write KITTI training pairs from lists of flows and masks, and return their ids."""
    ids = [f"{index:06d}_10" for index in range(len(ground_truths))]
    for index, name in enumerate(ids):
        valid_mask = valid[index] if valid else np.ones(ground_truths[index].shape[:2], bool)
        write_array(root / f"training/flow_occ/{name}.png", ground_truths[index], valid_mask)
        write_array(
            root / f"training/flow_noc/{name}.png",
            ground_truths[index],
            valid_mask & ~occluded[index] if occluded else valid_mask,
        )
        if objects:
            write_array(root / f"training/obj_map/{name}.png", objects[index].astype(np.uint8) * 3)
    return ids


def write_sintel(root, ground_truths, occluded=None):
    """Write Sintel training pairs without frames. The keys have the form "scene/frame_NNNN"."""
    write_predictions(root / "training/flow", ground_truths)
    write_predictions(root / "training/occlusions", occluded or {}, ".png")
    return root


def write_mhof(root, ground_truths, labels, frames=None):
    """Write one MHOF test pair per sequence, and return their ids."""
    for index, ground_truth in enumerate(ground_truths):
        write_array(root / f"test/{index}/flow/00000.flo", ground_truth)
        write_array(root / f"test/{index}/segm_EXR/00000.exr", labels[index])
        for frame_index, image in enumerate(frames[index] if frames else ()):
            write_array(root / f"test/{index}/composition/{frame_index:05d}.png", image)
    return [f"{index}/00000" for index in range(len(ground_truths))]


def create_shifted_frames(u, v, seed=0, size=SIZE):
    """Return two frames of a random texture that moves by the integer vector (u, v)."""
    texture = np.random.default_rng(seed).integers(20, 235, (*size, 3), np.uint8)
    return texture, np.roll(texture, (v, u), axis=(0, 1))


class FakeTensor:
    """A fake torch tensor on a GPU that requires gradients. Conversion needs `detach`, `cpu` and no bfloat16."""

    def __init__(self, array, dtype="float32", applied_steps=()):
        self._array = array
        self._applied_steps = set(applied_steps)
        self.dtype = f"torch.{dtype}"
        self.shape = array.shape

    def detach(self):
        return FakeTensor(self._array, self.dtype[6:], self._applied_steps | {"detached"})

    def cpu(self):
        return FakeTensor(self._array, self.dtype[6:], self._applied_steps | {"cpu"})

    def float(self):
        return FakeTensor(self._array.astype(np.float32), "float32", self._applied_steps)

    def numpy(self):
        if self._applied_steps != {"detached", "cpu"} or "bfloat16" in self.dtype:
            raise TypeError("can't convert this tensor to numpy")
        return self._array

    def __array__(self, *args, **kwargs):
        return self.numpy()
