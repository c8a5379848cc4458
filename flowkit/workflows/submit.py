"""Validate predictions, and pack them for a benchmark's server."""

import os
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowkit.arrays.conversion import mask_invalid, require_dense
from flowkit.datasets.index import open_index
from flowkit.datasets.manifest import load_manifest
from flowkit.datasets.predictions import has_flag_as_u
from flowkit.datasets.sources import locate_all_predictions
from flowkit.errors import InputError, format_count, format_list
from flowkit.evaluation.executor import open_thread_pool
from flowkit.io.files import AnyPath, expand_path, write_bytes
from flowkit.io.flow import encode_flow, validate_png_range
from flowkit.io.output import RECORD, Output, OutputFile
from flowkit.options import Encoding, Fit, RepairStep, Units, YAxis, parse_prediction_options, with_options
from flowkit.workflows.data import collect_errors, find_missing_pairs

_BUFFER_SIZE = 16
"""The maximum number of encoded files in memory."""


@with_options("A submission contains only flow. Remove the option.")
def submit(
    benchmark: AnyPath,
    root: AnyPath,
    predictions: AnyPath,
    out: AnyPath,
    *,
    encoding: Encoding | None = None,
    fit: Fit | None = None,
    y_axis: YAxis | None = None,
    units: Units | None = None,
    repair: RepairStep | Sequence[RepairStep] | None = None,
    scale: float | tuple[float, float] | None = None,
    frame_offset: int | None = None,
    force: bool = False,
) -> Path:
    """Pack predictions on the test split. Names, counts, sizes and range are checked before anything is written.

    Parameters
    ----------
    benchmark, root
        The benchmark's name, and the directory with its test frames.
    predictions
        The directory of predictions.
    out
        KITTI's zip file, or the directory for the packing tool of Sintel, Spring or RobustSpring.
    force
        Replace files that an earlier submission did not write, or that have changed since. Inputs never are.
    """
    method = parse_prediction_options({"": predictions}, locals())[""]
    manifest = load_manifest(benchmark)
    if not manifest.submission:
        raise InputError(
            f"flowkit has no submission format for {manifest.name}. Score it with flowkit score, or, if it has an "
            f"evaluation server, follow its instructions. {manifest.url}"
        )
    index = open_index(manifest, root, next(name for name, split in manifest.splits.items() if not split.truth))
    missing_ids = find_missing_pairs(index)
    expected_count = manifest.get_split(index.split).pairs
    if missing_ids or len(index) != expected_count:
        detail = f" It lacks {format_list(missing_ids, 10)}." if missing_ids else ""
        raise InputError(
            f"{index.root} has {format_count(len(index), 'pair')} in its {index.split} split; a submission needs "
            f"exactly {expected_count:,}.{detail} The frames determine each file's size: download them from "
            f"{manifest.url}"
        )
    full_reader = locate_all_predictions(index, method).create_reader(index.pairs.ids)
    sources = {}  # by file name in the submission: the prediction's field and the pair's row
    for field_name in full_reader.select_fields(["flow", "reference"]).columns:
        overrides = manifest.reference if field_name == "reference" else {}
        for row in range(len(index)):
            sources[manifest.submission.format_map(index.get_labels(row) | overrides)] = field_name, row
    names = list(sources)

    target = expand_path(out)
    command = f"flowkit submit for {manifest.name}"
    inputs = [predictions, *index.iter_paths(), *full_reader.iter_paths()]
    if manifest.zipped:
        output: Output = OutputFile(target, command, force=force, inputs=inputs)
    else:
        output = Output(target, command, names, force=force, inputs=inputs, record=_get_record_path(target))

    def read_valid_flow(name: str) -> np.ndarray:
        """Return the flow for the file ``name``, at its frame's size. Holes are kept for KITTI's server to fill."""
        field_name, row = sources[name]
        reader = replace(full_reader, columns={"flow": full_reader.columns[field_name]})
        prediction = reader.read(row, index.reader.read_size(row))
        require_dense(prediction.name, prediction.flow)
        if has_flag_as_u(prediction):
            if "reverse-channels" in method.repair:
                raise InputError(f"{prediction.name} has its channels in the usual order. Save all files in one order.")
            raise InputError(
                f"{prediction.name} has u = {prediction.flow[0, 0, 0]:.2f} px everywhere, so its channels are in the "
                'order valid, v, u. Save it again or, if all files are so, pass `repair="reverse-channels"`.'
            )
        flow = mask_invalid(prediction.flow, prediction.predicted if manifest.zipped else None)
        if name.endswith(".png"):
            validate_png_range(f"{name}, made from {prediction.name},", flow)
        return flow

    errors = collect_errors(lambda row, _: read_valid_flow(names[row]), len(names))
    if errors:
        raise InputError.of(errors)
    with output.stage_files() as staging_directory, open_thread_pool(None) as pool:
        files = pool.map(lambda name: (name, encode_flow(name, read_valid_flow(name))), names, buffersize=_BUFFER_SIZE)
        if manifest.zipped:
            with zipfile.ZipFile(staging_directory / target.name, "w") as archive:
                for name, content in files:
                    archive.writestr(name, content)
        else:
            for name, content in files:
                write_bytes(staging_directory / name, content)
    return target


def _get_record_path(directory: Path) -> Path:
    """Return the path of a submission's output record: outside ``directory`` if possible, since that is packed."""
    directory = Path(os.path.abspath(directory))
    if directory.is_dir() and not os.access(directory.parent, os.W_OK):
        return directory / RECORD
    return directory.parent / f".{directory.name}{RECORD}"
