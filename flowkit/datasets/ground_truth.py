"""The arrays of a pair (ground truth, frames, masks and body parts), and their reader."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from flowkit.arrays.conversion import as_field, as_frame, as_labels, as_mask, mask_invalid, to_numpy
from flowkit.arrays.resampling import average_subpixels, downsample_mask, ungroup_subpixels
from flowkit.datasets.pairs import ArraySource, HashOrder, Reader, hash_arrays
from flowkit.errors import InputError
from flowkit.io.flow import load_flow, read_flow_size
from flowkit.io.images import read_image, read_image_size, read_labels, read_mask, read_red_or_green
from flowkit.io.limits import format_shape

# fmt: off
_TRUNK_AND_LIMBS = (
    "global", "leftThigh", "rightThigh", "spine", "leftCalf", "rightCalf", "spine1", "leftFoot", "rightFoot",
    "spine2", "leftToes", "rightToes", "neck", "leftShoulder", "rightShoulder", "head", "leftUpperArm",
    "rightUpperArm", "leftForeArm", "rightForeArm", "leftHand", "rightHand",
)
# fmt: on
FINGERS = ("Index", "Middle", "Pinky", "Ring", "Thumb")
_FINGER_SEGMENTS = tuple(f"{side}{finger}{segment}" for segment, side, finger in product(range(3), "lr", FINGERS))

PARTS: dict[str, int] = {name: label for label, name in enumerate(_TRUNK_AND_LIMBS + _FINGER_SEGMENTS, start=1)}
"""Each part's label. Label 0 is the background."""

BODY_PARTS = tuple(PARTS)
"""The regions of MHOF's results that are single parts."""

GROUPS = {
    "hands": (PARTS["leftHand"], PARTS["rightHand"]),
    "fingers": tuple(PARTS[name] for name in _FINGER_SEGMENTS),
}

_TRUNK_NAMES = {"global": "pelvis", "spine": "lower back", "spine1": "middle back", "spine2": "upper back"}
_LIMB_NAMES = {
    "arm": {"Shoulder": "shoulder", "UpperArm": "upper arm", "ForeArm": "forearm"},
    "hand": {"Hand": "palm"},
    "leg": {"Thigh": "thigh", "Calf": "calf", "Foot": "foot", "Toes": "toes"},
}
_FINGER_NAMES = ("index finger", "middle finger", "little finger", "ring finger", "thumb")


class DisplayName(NamedTuple):
    """A body part's limb and name, as tables show them."""

    limb: str
    part: str


def get_display_name(part: str) -> DisplayName:
    """Return the display name of one of `PARTS`.

    >>> get_display_name("lIndex0"), get_display_name("rightForeArm").part, get_display_name("global").part
    (DisplayName(limb='left hand', part='index finger, base'), 'forearm', 'pelvis')
    """
    match = re.fullmatch(r"(l|r|left|right)([A-Z]\D+)(\d?)", part)
    if not match:
        return DisplayName("head and trunk", _TRUNK_NAMES.get(part, part))
    side = "left" if part.startswith("l") else "right"
    _, name, segment = match.groups()
    if segment:
        finger = _FINGER_NAMES[FINGERS.index(name)]
        return DisplayName(f"{side} hand", f"{finger}, {('base', 'middle', 'tip')[int(segment)]}")
    limb = next(limb for limb, names in _LIMB_NAMES.items() if name in names)
    return DisplayName(f"{side} {limb}", _LIMB_NAMES[limb][name])


PairArrays = dict[str, np.ndarray]

GROUND_TRUTH_FIELDS = ("flow", "flow_noc")
"""The fields that hold ground-truth flow, in the order of decreasing coverage."""
FRAME_FIELDS = ("image1", "image2")
_SPRING_MAPS = ("detailed", "unmatched", "non_rigid", "sky")
FIELD_NAMES = (
    *GROUND_TRUTH_FIELDS,
    *FRAME_FIELDS,
    "mask",
    "occluded",
    "invalid",
    "foreground",
    "body",
    "parts",
    *_SPRING_MAPS,
)
SUBPIXEL_FLOW = "subpixel_flow"
"""The field of twice the size that has four ground-truth vectors per pixel. ``flow`` is then their mean."""
REGION_PREFIX = "region_"
"""A field named ``region_sky`` is the mask of a region named ``sky``."""


def is_field_name(name: str) -> bool:
    """Return whether a manifest's key or a table's column names files."""
    return name in FIELD_NAMES or name.startswith(REGION_PREFIX)


class GroundTruthRules(NamedTuple):
    """The conventions of a dataset's ground truth. Only the reader knows them."""

    reversed_sign: bool
    encoding: str
    masks: tuple[str, ...]
    """The fields that determine which pixels are scored."""
    has_subpixel_flow: bool
    max_speed: float
    max_component: float

    def apply_limits(self, flow: np.ndarray) -> np.ndarray:
        """Return ``flow`` with NaN wherever it reaches ``max_speed`` or exceeds ``max_component``."""
        limit = min(self.max_speed / math.sqrt(2), self.max_component)
        if limit == math.inf or max(flow.max(), -flow.min()) < limit:
            return flow
        u = np.abs(flow[..., 0])
        v = np.abs(flow[..., 1])
        return mask_invalid(flow, (np.hypot(u, v) < self.max_speed) & (np.maximum(u, v) <= self.max_component))


@dataclass(frozen=True)
class PairReader(Reader):
    """Reads a pair's frames, ground truth and masks as numpy arrays."""

    rules: GroundTruthRules

    @cached_property
    def ground_truth_field(self) -> str | None:
        """The field with the most complete ground truth; None if there is none."""
        return next((field_name for field_name in GROUND_TRUTH_FIELDS if field_name in self.columns), None)

    @property
    def has_png_ground_truth(self) -> bool:
        """Whether any ground truth is a 16-bit PNG file, whose values depend on ``rules.encoding``."""
        return any(path[-4:].lower() == ".png" for path in self.select_fields(GROUND_TRUTH_FIELDS).iter_paths())

    def select_scored_fields(self, with_frames: bool = False) -> PairReader:
        """Return a reader of the fields that scores depend on, with the ground truth first."""
        mask_names = sorted(
            field_name
            for field_name in self.columns
            if field_name not in (*GROUND_TRUTH_FIELDS, *FRAME_FIELDS, "invalid")
        )
        frames = FRAME_FIELDS if with_frames else ()
        return self.select_fields([*GROUND_TRUTH_FIELDS, *frames, *mask_names, *self.rules.masks])

    def read_ground_truth(self, row: int) -> np.ndarray:
        """Return the H×W×2 ground truth in px of the pair at ``row``, with NaN where it is not scored."""
        return mask_ground_truth(self.select_ground_truth().read(row), str(self.ground_truth_field))

    def select_ground_truth(self) -> PairReader:
        """Return a reader of the most complete ground truth and the masks of its scored pixels."""
        return self.select_fields([str(self.ground_truth_field), SUBPIXEL_FLOW, *self.rules.masks])

    def read_size(self, row: int) -> tuple[int, ...]:
        """Return the height and width of the pair at ``row``, from a file's header."""
        if self.ground_truth_field:
            height, width = read_flow_size(self.columns[self.ground_truth_field][row])
            return (height // 2, width // 2) if self.rules.has_subpixel_flow else (height, width)
        return read_image_size(self.columns["image1"][row])

    def read(self, row: int, cache: PairArrays | None = None) -> PairArrays:
        """Read a pair's arrays, which all have one size. One error names all of its bad files.

        ``cache`` holds the arrays of the previous pair by path, and is updated, so that a file which two
        pairs share is decoded once.
        """
        if cache is None:
            cache = {}
        paths = self.get_sources(row)
        arrays = {}
        messages = []
        page_indices = self._get_page_indices(row)
        for field_name, path in paths.items():
            try:
                if field_name in page_indices:
                    arrays[field_name] = read_image(path, page_indices[field_name])
                else:
                    arrays[field_name] = cache[path] if path in cache else self._read_field(field_name, path)
            except InputError as error:
                messages.append(str(error))
        cache.clear()
        cache.update(
            (paths[field_name], array) for field_name, array in arrays.items() if field_name not in page_indices
        )

        if not messages:
            if self.rules.has_subpixel_flow and "flow" in arrays:
                arrays = _downsample_to_image(paths["flow"], arrays)
            messages = _find_size_mismatches(paths, arrays)
        if messages:
            raise InputError("\n- ".join(messages))
        if "invalid" in arrays and "invalid" in self.rules.masks:
            arrays["mask"] = ~arrays["invalid"] & arrays.get("mask", True)
        return arrays

    def read_frame(self, field_name: str, row: int) -> np.ndarray:
        """Read `image1` or `image2` of a pair without decoding the other frame's file."""
        return self.select_fields(self._get_page_indices(row) or [field_name]).read(row)[field_name]

    def _get_page_indices(self, row: int) -> dict[str, int]:
        """Return each frame's page index if both frames name one file, and otherwise an empty dict."""
        first, second = map(self.get_sources(row).get, FRAME_FIELDS)
        if first is None or first != second:
            return {}
        return {field_name: index for index, field_name in enumerate(FRAME_FIELDS)}

    def _read_field(self, field_name: str, path: str | ArraySource) -> np.ndarray:
        if isinstance(path, ArraySource):
            return self._convert_array(field_name, path)
        if field_name in GROUND_TRUTH_FIELDS:
            flow = self.rules.apply_limits(load_flow(path, self.rules.encoding))
            return np.negative(flow) if self.rules.reversed_sign else flow
        if field_name == "unmatched":
            return read_red_or_green(path)
        if field_name.startswith("image"):  # a multi-frame model has more than two
            return read_image(path)
        if field_name == "parts":
            return read_labels(path, len(PARTS))
        return read_mask(path)

    def _convert_array(self, field_name: str, source: ArraySource) -> np.ndarray:
        values = to_numpy(source.values)
        if field_name in GROUND_TRUTH_FIELDS:
            return self.rules.apply_limits(as_field(values, source))
        if field_name == SUBPIXEL_FLOW:
            return ungroup_subpixels(values.astype(np.float32, copy=False))
        if field_name in FRAME_FIELDS:
            return as_frame(values, values.shape[:2])
        if field_name == "parts":
            return as_labels(values, len(PARTS), source.name)
        return as_mask(values, values.shape[:2], source.name)


def _downsample_to_image(name: object, arrays: PairArrays) -> PairArrays:
    """Convert the 2H×2W ground truth called ``name``, and the masks of that size, to the image's size H×W."""
    flow = arrays["flow"]
    if SUBPIXEL_FLOW in arrays:  # from a Dataset, which has the means too
        if not np.allclose(average_subpixels(arrays[SUBPIXEL_FLOW]), flow, atol=1e-4, equal_nan=True):
            raise InputError(f"{name} is not the mean of its {SUBPIXEL_FLOW}. Apply the same edit to both variables.")
        return arrays
    size = flow.shape[:2]
    if size[0] % 2 or size[1] % 2:
        raise InputError(
            f"{name} is {format_shape(size)}, but Spring's ground truth has twice the image's height and width. "
            "Pass it at its original size."
        )
    arrays = arrays | {"flow": average_subpixels(flow), SUBPIXEL_FLOW: flow}
    for field_name, array in arrays.items():
        if array.dtype == bool and array.shape == size:
            arrays[field_name] = downsample_mask(array)
    return arrays


def _find_size_mismatches(paths: dict[str, str], arrays: PairArrays) -> list[str]:
    """Return an error message for each of ``arrays`` whose height or width differs from the first one's."""
    if not arrays:
        return []
    first = next(iter(arrays))
    size = get_size(arrays)
    return [
        (
            f"{paths[field_name]} is {format_shape(array.shape[:2])}, but {paths[first]} is {format_shape(size)}. All "
            "files of a pair must have the same size. Restore the original file."
        )
        for field_name, array in arrays.items()
        if array.shape[:2] != size and field_name != SUBPIXEL_FLOW
    ]


def get_size(arrays: PairArrays) -> tuple[int, ...]:
    """Return a pair's height and width."""
    return next(iter(arrays.values())).shape[:2]


def mask_ground_truth(arrays: PairArrays, field_name: str = "flow") -> np.ndarray:
    """Return the ground truth ``field_name`` with NaN wherever it is not scored."""
    return mask_invalid(arrays[field_name], arrays.get("mask"))


def hash_ground_truth(arrays: PairArrays, order: HashOrder = "C") -> float:
    """Return the hash of a pair's ground truth and masks."""
    arrays = {field_name: array for field_name, array in arrays.items() if field_name not in FRAME_FIELDS}
    if SUBPIXEL_FLOW in arrays:  # it determines the flow, and is read as two planes, so this order needs no copy
        del arrays["flow"]
        arrays[SUBPIXEL_FLOW] = arrays[SUBPIXEL_FLOW].transpose(2, 0, 1)
    return hash_arrays(arrays.values(), order)


def hash_frames(arrays: PairArrays) -> float:
    """Return the hash of a pair's frames."""
    return hash_arrays(arrays[field_name] for field_name in FRAME_FIELDS)
