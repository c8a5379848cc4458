"""Synthetic people in the layouts of SHOF and MHOF."""

import re

import cv2
import numpy as np

from flowkit.datasets.ground_truth import PARTS
from flowkit.io.files import AnyPath, write_bytes
from flowkit.io.flow import write_flow
from flowkit.io.images import write_image, write_labels
from flowkit.plots.human import MANNEQUIN, MANNEQUIN_HEIGHT_CM, compute_part_transform
from flowkit.samples.layers import (
    Array,
    Layer,
    add_sensor_noise,
    build_similarity,
    generate_texture,
    render,
    sample_trajectory,
    stage_synthetic_dataset,
    write_mask,
)

_SHOF_SIDE = 256
_MHOF_SIDE = 640
_CLIP_FRAMES = 10
_SKIN = np.array([215, 165, 135])
_JOINT_LIMITS = {
    "Index|Middle|Pinky|Ring|Thumb": (0.05, 0.1),
    "Arm|Hand": (0.25, 0.04),
    "Thigh|Calf|head": (0.07, 0.025),
    "": (0.03, 0.008),
}
"""The maximum posture and the oscillation's amplitude, in radians, by the first pattern that matches a joint."""


def write_shof(root: AnyPath, *, sequences: int = 6, frames: int = 4, seed: int = 0, force: bool = False) -> None:
    """Write a test split with one person a sequence, and body masks. As in SHOF, the flow is negated.

    Parameters
    ----------
    root
        The dataset's directory.
    sequences
        The number of sequences. The background moves in every second one.
    frames
        The number of frames per sequence. Each is 256 × 256 px.
    seed
        The random seed. Equal seeds give identical files.
    force
        Whether to overwrite files in ``root`` that no earlier sample wrote.
    """
    lines = []
    with stage_synthetic_dataset(root, "figures in SHOF's layout", ["test.txt", "test/*/*.*"], force) as directory:
        for sequence in range(sequences):
            rng = np.random.default_rng([seed, sequence])
            centre = _SHOF_SIDE * complex(rng.uniform(0.45, 0.55), 0.5)
            background = _create_background(rng, _SHOF_SIDE, frames + 1, is_moving=sequence % 2 == 1)
            height = _SHOF_SIDE * rng.uniform(0.8, 0.9)
            layers = [background, *_create_person(rng, centre, height, frames + 1)]
            for frame in range(frames):
                stem = f"test/{sequence:03d}/{frame:04d}"
                rendering = render(layers, frame, (_SHOF_SIDE, _SHOF_SIDE))
                # SHOF's frames have an alpha channel.
                bgra = cv2.cvtColor(add_sensor_noise(rng, rendering.image), cv2.COLOR_RGB2BGRA)
                _, png = cv2.imencode(".png", bgra)
                write_bytes(directory / f"{stem}.png", png.tobytes())
                if frame < frames - 1:
                    write_flow(directory / f"{stem}.flo", -rendering.flow)
                    write_mask(directory / f"{stem}_mask.png", rendering.layer_index > 0)
                    next_stem = f"test/{sequence:03d}/{frame + 1:04d}"
                    lines.append(f"{stem}.png {next_stem}.png {stem}.flo {stem}_mask.png\n")
        write_bytes(directory / "test.txt", "".join(lines).encode())


def write_mhof(root: AnyPath, *, sequences: int = 6, frames: int = 3, seed: int = 0, force: bool = False) -> None:
    """Write a test split with four people who occlude each other.

    As in MHOF, an unrelated clip starts every ten frames, and the flow file before it matches no pair of frames.

    Parameters
    ----------
    root
        The dataset's directory.
    sequences
        The number of sequences. The background moves in every second one.
    frames
        The number of frames per sequence. Each is 640 × 640 px.
    seed
        The random seed. Equal seeds give identical files.
    force
        Whether to overwrite files in ``root`` that no earlier sample wrote.
    """
    with stage_synthetic_dataset(root, "figures in MHOF's layout", ["test/*/*/*.*"], force) as staging_directory:
        for sequence in range(sequences):
            rng = np.random.default_rng([seed, sequence])
            directory = staging_directory / "test" / str(sequence)
            for frame in range(frames):
                time_in_clip = frame % _CLIP_FRAMES
                if time_in_clip == 0:
                    background = _create_background(rng, _MHOF_SIDE, _CLIP_FRAMES + 1, is_moving=sequence % 2 == 1)
                    layers = [background, *_create_crowd(rng)]
                rendering = render(layers, time_in_clip, (_MHOF_SIDE, _MHOF_SIDE))
                write_image(directory / f"composition/{frame:05d}.png", add_sensor_noise(rng, rendering.image))
                if frame < frames - 1:
                    write_flow(directory / f"flow/{frame:05d}.flo", rendering.flow)
                    write_labels(directory / f"segm_EXR/{frame:05d}.exr", rendering.labels)


def _create_background(rng: np.random.Generator, side: int, frame_count: int, is_moving: bool) -> Layer:
    """Return a pale, unbounded layer for square frames of ``side`` pixels."""
    texture = generate_texture(rng, (side, side), rng.uniform(170, 200, 3), contrast=7)
    speed = 0.4 if is_moving else 0.0
    return Layer(texture, build_similarity(1, speed * sample_trajectory(rng, frame_count)))


def _create_crowd(rng: np.random.Generator) -> list[Layer]:
    """Return the layers of four people side by side. Nearer ones are taller and lower in the frame."""
    layers = []
    for depth_rank, x in enumerate(rng.permutation([0.28, 0.43, 0.57, 0.72])):
        centre = _MHOF_SIDE * complex(x, 0.4 + 0.06 * depth_rank)
        height = _MHOF_SIDE * (0.45 + 0.07 * depth_rank)
        layers += _create_person(rng, centre, height, _CLIP_FRAMES + 1)
    return layers


def _create_person(rng: np.random.Generator, centre: complex, height: float, frame_count: int) -> list[Layer]:
    """Return a layer for each body part of a mannequin that is ``height`` pixels tall."""
    pixels_per_cm = height / MANNEQUIN_HEIGHT_CM
    head_top = centre - 0.5j * height
    path = head_top + rng.uniform(0.5, 1.5) * sample_trajectory(rng, frame_count)
    angles = {name: _sample_joint_angles(rng, name, frame_count) for name in MANNEQUIN}

    colours = [rng.uniform(0.55, 0.9) * _SKIN, *rng.uniform(40, 180, (2, 3))]
    skin, shirt, trousers = (generate_texture(rng, (128, 128), colour) for colour in colours)

    layers = []
    for name, part in MANNEQUIN.items():
        if re.search("spine|Shoulder|UpperArm", name):
            texture = shirt
        elif re.search("global|Thigh|Calf", name):
            texture = trousers
        else:
            texture = skin
        factor, shift = compute_part_transform(name, angles)
        poses = build_similarity(factor, path + pixels_per_cm * shift)
        layers.append(Layer(texture, poses, pixels_per_cm * part.outline, PARTS[name]))
    return layers


def _sample_joint_angles(rng: np.random.Generator, name: str, frame_count: int) -> Array:
    """Return the angle of the joint ``name`` in each frame, in radians: a random posture plus an oscillation."""
    max_posture, amplitude = next(limits for pattern, limits in _JOINT_LIMITS.items() if re.search(pattern, name))
    return rng.uniform(-max_posture, max_posture) + amplitude * sample_trajectory(rng, frame_count).real
