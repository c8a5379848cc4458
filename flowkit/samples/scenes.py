"""Synthetic scenes in the layouts of Sintel, Spring and KITTI."""

from pathlib import Path

import cv2
import numpy as np

from flowkit.arrays.resampling import downsample_mask, group_subpixels
from flowkit.errors import make_unknown_error
from flowkit.io.files import AnyPath
from flowkit.io.flow import write_flow
from flowkit.io.images import write_image
from flowkit.samples.layers import (
    Array,
    Layer,
    Size,
    add_sensor_noise,
    build_similarity,
    find_occlusions,
    generate_texture,
    render,
    sample_trajectory,
    stage_synthetic_dataset,
    write_mask,
)

_SCENE_SPEEDS = (3, 8, 1.5, 14, 5, 2, 20, 10)
_MAX_SHAPE_SPEED = 48
_KITTI_FRAMES = {2012: "colored_0", 2015: "image_2"}
_CAR = np.array([-0.9, -0.9 - 0.8j, -0.6 - 1.4j, 0.6 - 1.4j, 0.9 - 0.8j, 0.9])
_CAMERA_HEIGHT = 1.65


def write_sintel(
    root: AnyPath, *, scenes: int = 8, frames: int = 4, size: Size = (218, 512), seed: int = 0, force: bool = False
) -> None:
    """Write a training split of shapes that translate, rotate and scale over a moving background.

    Parameters
    ----------
    root
        The dataset's directory.
    scenes
        The number of scenes. Their backgrounds move by 1.5 to 20 px per frame.
    frames
        The number of frames per scene, in each of the clean and final passes.
    size
        The frames' height and width, in pixels.
    seed
        The random seed. Equal seeds give identical files.
    force
        Whether to overwrite files in ``root`` that no earlier sample wrote.
    """
    with stage_synthetic_dataset(root, "scenes in Sintel's layout", ["training/*/*/*.*"], force) as directory:
        training = directory / "training"
        for scene in range(scenes):
            rng = np.random.default_rng([seed, scene])
            speed = _SCENE_SPEEDS[scene % len(_SCENE_SPEEDS)]
            layers = _create_shapes(rng, speed, frames + 1, size)
            for frame in range(frames):
                name = f"synthetic_{scene + 1}/frame_{frame + 1:04d}"
                rendering = render(layers, frame, size)
                hazy = 0.5 * cv2.GaussianBlur(rendering.image, (0, 0), 2) + 0.5 * 190
                write_image(training / f"clean/{name}.png", add_sensor_noise(rng, rendering.image))
                write_image(training / f"final/{name}.png", add_sensor_noise(rng, hazy, noise=4))
                if frame < frames - 1:
                    write_flow(training / f"flow/{name}.flo", rendering.flow)
                    write_mask(training / f"occlusions/{name}.png", find_occlusions(layers, frame, rendering))
                    write_image(training / f"invalid/{name}.png", np.zeros(size, np.uint8))


def write_spring(
    root: AnyPath, *, scenes: int = 6, frames: int = 2, size: Size = (135, 240), seed: int = 0, force: bool = False
) -> None:
    """Write a train split of the same shapes, seen by two cameras, with flow both ways and all of Spring's maps.

    Parameters
    ----------
    root
        The dataset's directory.
    scenes
        The number of scenes.
    frames
        The number of frames per scene. Each after the first adds four pairs.
    size
        The frames' height and width, in pixels. The ground truth has twice that resolution.
    seed
        The random seed. Equal seeds give identical files.
    force
        Whether to overwrite files in ``root`` that no earlier sample wrote.
    """
    subpixel_size = (2 * size[0], 2 * size[1])
    patterns = ["train/*/*/*.*", "train/*/maps/*/*.png"]
    with stage_synthetic_dataset(root, "scenes in Spring's layout", patterns, force) as directory:
        for scene in range(scenes):
            rng = np.random.default_rng([seed, scene])
            speed = _SCENE_SPEEDS[scene % len(_SCENE_SPEEDS)]
            layers = _create_shapes(rng, speed, frames, subpixel_size, 2 * _MAX_SHAPE_SPEED)
            for camera, parallax in (("left", 0), ("right", -3)):
                shifted = [
                    layer._replace(poses=build_similarity(1, parallax * depth) @ layer.poses)
                    for depth, layer in enumerate(layers)
                ]
                for frame in range(frames):
                    _write_spring_frame(
                        rng, directory / f"train/{scene + 1:04d}", camera, frame, shifted, subpixel_size
                    )


def _write_spring_frame(
    rng: np.random.Generator, scene: Path, camera: str, frame: int, layers: list[Layer], subpixel_size: Size
) -> None:
    """Write one frame with its flow to each adjacent frame. The top of the background is labelled as sky."""

    def get_path(name: str, extension: str = "png") -> Path:
        parent = scene / "maps" if "map" in name else scene
        return parent / f"{name}_{camera}/{name}_{camera}_{frame + 1:04d}.{extension}"

    for direction, other in (("FW", frame + 1), ("BW", frame - 1)):
        if not 0 <= other < len(layers[0].poses):
            continue
        step = [layer._replace(poses=layer.poses[[frame, other]]) for layer in layers]
        rendering = render(step, 0, subpixel_size)
        flow = rendering.flow / 2
        write_flow(get_path(f"flow_{direction}", "flo5"), flow)
        is_detailed = np.ptp(group_subpixels(flow), axis=2).max(axis=-1) > 1
        is_unmatched = downsample_mask(find_occlusions(step, 0, rendering))
        write_mask(get_path(f"detailmap_flow_{direction}"), is_detailed)
        write_mask(get_path(f"matchmap_flow_{direction}"), is_unmatched[..., None] & [True, False, False])  # in red
        write_mask(get_path(f"rigidmap_{direction}"), rendering.layer_index > 0)

    is_sky = rendering.layer_index == 0
    is_sky[len(is_sky) // 4 :] = False
    write_mask(get_path("skymap"), is_sky)
    image = cv2.resize(rendering.image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    write_image(get_path("frame"), add_sensor_noise(rng, image))


def write_kitti(
    root: AnyPath, *, year: int = 2015, pairs: int = 10, size: Size = (188, 621), seed: int = 0, force: bool = False
) -> None:
    """Write a training split of drives down a street. The ground truth is sparse and excludes the sky.

    Parameters
    ----------
    root
        The dataset's directory.
    year
        The KITTI edition: 2015, where the cars move, or 2012, where they are parked.
    pairs
        The number of pairs.
    size
        The largest height and width, in pixels. As in KITTI, the pairs differ: some are up to 5 px smaller.
    seed
        The random seed. Equal seeds give identical files.
    force
        Whether to overwrite files in ``root`` that no earlier sample wrote.
    """
    if year not in _KITTI_FRAMES:
        raise make_unknown_error("KITTI year", year, map(str, _KITTI_FRAMES))
    with stage_synthetic_dataset(root, f"streets in KITTI {year}'s layout", ["training/*/*.png"], force) as directory:
        height, width = size
        training = directory / "training"
        for pair in range(pairs):
            rng = np.random.default_rng([seed, year, pair])
            pair_size = (height - pair % 3, width - pair % 6)
            layers = _create_street(rng, pair_size, has_traffic=year == 2015)
            renderings = [render(layers, frame, pair_size) for frame in (0, 1)]
            for number, rendering in enumerate(renderings, start=10):
                image = add_sensor_noise(rng, rendering.image, noise=2)
                write_image(training / f"{_KITTI_FRAMES[year]}/{pair:06d}_{number}.png", image)

            # The laser scanner covers 30 % of the pixels, except the sky and the top quarter. Moving cars are dense.
            first = renderings[0]
            is_scanned = (first.layer_index > 0) & (rng.random(pair_size) < 0.3)
            is_scanned[: len(is_scanned) // 4] = False
            is_valid = is_scanned | (first.labels > 0)
            name = f"{pair:06d}_10.png"
            write_flow(training / "flow_occ" / name, first.flow, is_valid)
            write_flow(training / "flow_noc" / name, first.flow, is_valid & ~find_occlusions(layers, 0, first))
            if year == 2015:
                write_image(training / "obj_map" / name, first.labels)


def _create_shapes(
    rng: np.random.Generator, speed: float, frame_count: int, size: Size, max_speed: float = _MAX_SHAPE_SPEED
) -> list[Layer]:
    """Return a background, a textureless shape, four textured ones, and a small one at ``max_speed``."""
    height, width = size

    def create_poses(centre: complex, radius: float, speed: float) -> Array:
        """Return translations of about ``speed`` pixels per frame, with rotation and scaling about ``centre``."""
        rotation_rate = min(0.06, 0.4 * speed / radius)
        factor = np.exp(rotation_rate * sample_trajectory(rng, frame_count))
        path = centre + speed * sample_trajectory(rng, frame_count)
        return build_similarity(factor, path - factor * centre)

    def create_shape(radius: float, speed: float, contrast: float = 16) -> Layer:
        """Return a polygon with nine corners on a rotated ellipse."""
        centre = complex(width * rng.uniform(0.1, 0.9), height * rng.uniform(0.2, 0.8))
        angles = (np.arange(9) + rng.uniform(0, 0.8, 9)) * 2 * np.pi / 9
        tilt = np.exp(1j * rng.uniform(0, np.pi))
        corners = (np.cos(angles) + 0.7j * np.sin(angles)) * tilt
        side = int(2 * radius) + 1
        texture = generate_texture(rng, (side, side), rng.uniform(50, 205, 3), contrast)
        return Layer(texture, create_poses(centre, radius, speed), centre + radius * corners)

    image_centre = complex(width, height) / 2
    background = generate_texture(rng, size, rng.uniform(90, 160, 3))
    layers = [Layer(background, create_poses(image_centre, abs(image_centre), speed))]
    layers.append(create_shape(0.35 * height, speed, contrast=0))
    for _ in range(4):
        radius = rng.uniform(0.2, 0.4) * height
        layers.append(create_shape(radius, rng.uniform(1, 2) * speed))
    layers.append(create_shape(0.13 * height, max_speed))
    return layers


def _create_street(rng: np.random.Generator, size: Size, has_traffic: bool) -> list[Layer]:
    """Return the sky, the road, facades and three cars, seen from a camera that advances and steers.

    Lengths in the street are in metres. Outlines are in pixels from the point that the camera drives towards.
    """
    height, width = size
    focal_length = 0.58 * width
    advance = rng.uniform(0.3, 0.9)
    steer = rng.normal(0, 0.004) * width
    centre = complex(width * rng.uniform(0.45, 0.55), 0.45 * height)

    def create_poses(inverse_depth: tuple[float, float, float], drift: float = 0) -> Array:
        """Return the poses of a plane on which 1 / depth = ``inverse_depth`` · (x, y, 1), shifted by ``drift`` px."""
        approach = np.eye(3) - advance * np.outer([0, 0, 1], inverse_depth)
        step = build_similarity(1, centre + steer + drift) @ approach @ build_similarity(1, -centre)
        return np.stack([np.eye(3), step, step])

    sky = generate_texture(rng, size, (185, 205, 235), contrast=1)
    layers = [Layer(sky, build_similarity(1, [0, steer, steer]))]

    road = generate_texture(rng, size, (105, 105, 110), contrast=10)
    outline = np.array([-width, width, width + 0.6j * height, -width + 0.6j * height])
    layers.append(Layer(road, create_poses((0, 1 / (focal_length * _CAMERA_HEIGHT), 0)), centre + outline))

    for side in rng.uniform(6, 10, 2) * [-1, 1]:
        foot = complex(side, _CAMERA_HEIGHT)
        roof = complex(side, -rng.uniform(2, 5))
        outline = focal_length * np.array([foot / 80, roof / 80, roof / abs(side), foot / abs(side)])
        facade = generate_texture(rng, size, rng.uniform(80, 170, 3))
        layers.append(Layer(facade, create_poses((1 / (focal_length * side), 0, 0)), centre + outline))

    depths = np.sort(rng.uniform(7, 22, 3))[::-1]
    for number, depth in enumerate(depths, start=1):
        position = complex(rng.uniform(-5, 5), _CAMERA_HEIGHT)
        outline = focal_length / depth * (_CAR + position)
        approach_rate = 1.0  # as a multiple of the camera's advance
        drift = 0.0
        if has_traffic:
            approach_rate = rng.uniform(-0.5, 2)
            drift = rng.uniform(-0.3, 0.3) * focal_length / depth
        car = generate_texture(rng, (96, 96), rng.uniform(40, 215, 3))
        poses = create_poses((0, 0, approach_rate / depth), drift)
        layers.append(Layer(car, poses, centre + outline, number if has_traffic else 0))
    return layers
