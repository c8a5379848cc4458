"""Verify a dataset's files, and convert a flow file."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flowkit.arrays.conversion import mask_invalid
from flowkit.datasets.applicability import InapplicableOptionError
from flowkit.datasets.ground_truth import FRAME_FIELDS, PairArrays
from flowkit.datasets.index import Index, open_index
from flowkit.errors import InputError, format_count, format_list
from flowkit.evaluation.executor import create_progress_bar, open_thread_pool
from flowkit.io.containers import get_suffix
from flowkit.io.files import AnyPath, expand_path
from flowkit.io.flow import encode_flow, load_flow
from flowkit.io.images import encode_image
from flowkit.io.output import OutputFile
from flowkit.options import Encoding, with_options

_BATCH_SIZE = 32
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".bmp", ".tif", ".tiff")


class Inventory(NamedTuple):
    """A summary of a split's files, and a message for each kind that is missing."""

    found: str
    gaps: list[str]


@with_options()
def verify_data(benchmark: AnyPath, root: AnyPath, split: str | None = None) -> Inventory:
    """Read every file of a split, and list the missing pairs and arrays. Invalid files raise one `InputError`.

    Parameters
    ----------
    benchmark, root
        The benchmark's name or manifest, and the dataset's directory.
    """
    index = open_index(benchmark, root, split)
    manifest = index.manifest
    advice = [f"Get the data from {manifest.url} and follow its terms. {manifest.terms}"] if manifest.url else []
    errors = collect_errors(index.reader.read, len(index))
    if errors:
        raise InputError("\n".join([str(InputError.of(errors)), *advice]))

    definition = manifest.get_split(index.split)
    files = index.pairs.files
    gaps = [
        f"There are no {field_name} files ({patterns[0]})."
        for field_name, patterns in manifest.files.items()
        if field_name not in files and (definition.truth or field_name in FRAME_FIELDS)
    ]
    gaps += [f"The list names no {name} files; they are optional." for name in manifest.listed if name not in files]
    pair_count = format_count(len(index), "pair")
    if definition.pairs:
        pair_count = f"{len(index):,} of {definition.pairs:,} pairs"
        if len(index) < definition.pairs:
            missing_ids = format_list(find_missing_pairs(index), 10) or "their ids are unknown"
            caveat = "" if definition.confirmed else " The listed count is unconfirmed."
            gaps.append(f"Pairs are absent: {missing_ids}.{caveat}")

    title = manifest.title or manifest.name
    if index.synthetic:
        title = f"Synthetic sample of {title}"
    summary = f"{title}, {index.split} split in {index.root}: {pair_count}, with {format_list([*files])}."
    return Inventory(f"{summary} Every file is readable.", gaps + advice if gaps else [])


def collect_errors(read_pair: Callable[[int, PairArrays], object], pair_count: int) -> list[str]:
    """Call ``read_pair(row, cache)`` on each row in parallel, and return the message of each `InputError`.

    Consecutive rows share a cache, so that a frame of two pairs can be decoded once.
    """

    def read_batch(rows: tuple[int, ...]) -> list[str]:
        cache: PairArrays = {}
        messages = []
        for row in rows:
            try:
                read_pair(row, cache)
            except InputError as error:
                messages.append(str(error))
            progress_bar.update()
        return messages

    with open_thread_pool(None) as pool, create_progress_bar(pair_count, label="Reading") as progress_bar:
        batches = itertools.batched(range(pair_count), _BATCH_SIZE, strict=False)
        return list(itertools.chain(*pool.map(read_batch, batches)))


def find_missing_pairs(index: Index) -> list[str]:
    """Return the ids that the manifest implies and ``index`` lacks. Many manifests imply none."""
    manifest = index.manifest
    split = manifest.get_split(index.split)
    frames: list[dict[str, Any]] = []
    for sequence, count in split.frames.items():
        frames += [{manifest.sequence: sequence, "frame": frame} for frame in range(1, count)]
    if not frames and list(index.pairs.labels) == ["frame"] and manifest.submission:
        frames = [{"frame": frame} for frame in range(split.pairs or 0)]

    expected_ids = []
    for values in itertools.product(*manifest.values.values()):
        labels = dict(zip(manifest.values, values, strict=True))
        offset = int(bool(labels.items() & manifest.backward.items()))  # a backward pair has its later frame's number
        expected_ids += [
            manifest.id.format_map(labels | frame | {"frame": frame["frame"] + offset}) for frame in frames
        ]
    return [pair_id for pair_id in expected_ids if pair_id not in index.rows]


def convert(
    source: AnyPath,
    target: AnyPath,
    *,
    picture: bool = False,
    limit: float | None = None,
    encoding: Encoding = "kitti",
    force: bool = False,
) -> str:
    """Convert a flow file to the format of the target's extension, or to a picture.

    Parameters
    ----------
    source, target
        The file to read, and the file to write.
    picture
        Write a colour picture. A ``.png`` is otherwise KITTI flow; a JPEG, BMP or TIFF is always a picture.
    limit
        The picture's speed of full colour, in pixels. It implies ``picture``.
    encoding
        The source's encoding, if it is a 16-bit PNG. A target is always in KITTI's encoding.
    force
        Replace a file that an earlier conversion did not write, or that has changed since. The source never is.

    Returns
    -------
    str
        A description of the written file.
    """
    if encoding != "kitti" and get_suffix(source) != ".png":
        raise InapplicableOptionError("encoding", encoding, f"it describes 16-bit PNG files, and {source} is not one")
    output = OutputFile(target, "flowkit convert", force=force, inputs=[source])
    flow = mask_invalid(load_flow(expand_path(source), encoding))
    unknown_count = int(np.isnan(flow[..., 0]).sum())
    extension = get_suffix(target)

    if picture or limit or extension in _IMAGE_SUFFIXES:
        from flowkit.plots.colormaps import flow_colours, flow_limit

        if extension not in (".png", *_IMAGE_SUFFIXES):
            raise InputError(f"{target} does not have an image's extension. Use .png or .jpg.")
        limit = limit or flow_limit(flow)
        output.save(encode_image(flow_colours(flow, limit), extension))
        message = (
            f"Wrote {target} as a picture: full colour is {limit:g} px, and {unknown_count:,} unknown pixels are grey."
        )
    else:
        output.save(encode_flow(target, flow))
        kind = "16-bit KITTI flow (for a picture, add `picture=True`)" if extension == ".png" else "flow"
        message = f"Wrote {target} as {kind}, with {unknown_count:,} unknown pixels."

    if get_suffix(source) == ".png":
        message += f" The source was read in the {encoding} encoding."
    return message
