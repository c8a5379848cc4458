"""Save and merge results."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import xarray as xr
from msgspec.structs import replace

from flowkit.errors import InputError
from flowkit.io.files import AnyPath, expand_path
from flowkit.io.output import OutputFile
from flowkit.metrics.statistics import SUM_OF
from flowkit.results.metadata import get_metadata
from flowkit.results.migrations import load_results as load_results
from flowkit.results.schema import ESTIMATOR, RULES, to_json
from flowkit.results.validation import Results, as_results

_COMPARED_STATISTICS = ("error", "motion", "residual", "ause", "log_loss", "mean_level", "occlusion_f1")
"""The statistics that must be equal for a repeated pair to count as a duplicate."""


def save_results(results: Results, path: AnyPath, *, force: bool = False) -> None:
    """Write results to netCDF, atomically.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    path
        The file to write.
    force
        Whether to overwrite a file that flowkit did not save, or that was modified since.
    """
    inputs = [results] if isinstance(results, str | os.PathLike) else []
    output = create_results_output(path, force, inputs)
    if not (isinstance(results, xr.Dataset) and "format_version" in results.attrs):
        results = as_results(results, any_regions=True)
    output.save(encode_results(results))


def create_results_output(path: AnyPath, force: bool, inputs: Iterable[AnyPath]) -> OutputFile:
    """Return the output file for results, which refuses to overwrite ``inputs``."""
    return OutputFile(path, "flowkit score --save", force=force, inputs=inputs)


def encode_results(results: xr.Dataset) -> memoryview:
    """Return the bytes of a results file. They are encoded in memory, since HDF5 crashes when the disk is full."""
    for name, coordinate in results.coords.items():
        if "/" in str(name):
            raise InputError(f"The label {name!r} has a '/', which a results file cannot store. Rename it.")
        if coordinate.dtype.kind == "O":  # includes pandas' categories
            results = results.assign_coords({name: (coordinate.dims, np.asarray(coordinate).astype(str))})
    content = io.BytesIO()
    results.drop_encoding().to_netcdf(content, engine="h5netcdf")
    return content.getbuffer()


def is_results_file(path: AnyPath) -> bool:
    """Return whether ``path`` holds results. A netCDF file may also hold flow."""
    if not os.fspath(path).lower().endswith(".nc"):
        return False
    import h5py

    try:
        with h5py.File(expand_path(path), "r") as file:
            return "format_version" in file.attrs and "benchmark" in file.attrs
    except OSError, RuntimeError, KeyError:  # the next reader reports the error
        return False


def merge(results: Iterable[Results]) -> xr.Dataset:
    """Join results without scoring again. After the join, every method must have the same pairs.

    `InputError` is raised if their benchmark, split, protocol or ground truth differ.

    Parameters
    ----------
    results
        Results Datasets, or the paths of results files. The first determines the convention.
    """
    results = [] if isinstance(results, xr.Dataset | str | os.PathLike) else list(results)
    if not results:
        raise InputError("merge expected a non-empty list of results. Pass one, as in merge([results, later]).")
    parts = list(map(as_results, results))
    for number, (value, part) in enumerate(zip(results, parts, strict=True), start=1):
        _validate_same_rules(parts[0], part, f"part {number}" if isinstance(value, xr.Dataset) else str(value))
    if len(parts) == 1:
        return parts[0]

    parts_by_method = defaultdict(list)
    for part in parts:
        for method in get_metadata(part).all_methods:
            parts_by_method[method].append(part.sel({ESTIMATOR: [method]}))
    merged = _concatenate([_merge_pairs(*item) for item in parts_by_method.items()], ESTIMATOR)

    runs = list(map(get_metadata, parts))
    metrics = dict.fromkeys(metric for run in runs for metric in run.stored_options.metrics)
    merged.attrs = parts[0].attrs | {
        "options": to_json(replace(runs[0].stored_options, metrics=tuple(metrics))),
        "versions": "; ".join(dict.fromkeys(run.versions for run in runs)),
        "truth_encoding": max(run.truth_encoding or "" for run in runs),
        "stored_fingerprint": "",
    }
    return as_results(merged)


def _validate_same_rules(first: xr.Dataset, other: xr.Dataset, name: str) -> None:
    """Raise `InputError` if ``other``, which the message calls ``name``, differs from ``first`` in any of `RULES`."""
    for rule in RULES:
        if first.attrs[rule] != other.attrs[rule]:
            raise InputError(
                f"These results cannot be merged or compared: the attribute {rule} is '{first.attrs[rule]}' in the "
                f"first and '{other.attrs[rule]}' in {name}. Score both with the same options and ground truth."
            )


def validate_same_data(results: xr.Dataset, reference: xr.Dataset) -> None:
    """Raise `InputError` unless ``reference`` has the rules, the pairs and the ground truth of ``results``."""
    _validate_same_rules(results, reference, "the reference")
    names = [f"{name} in the reference" for name in get_metadata(reference).all_methods]
    joined = _concatenate([results, reference.assign_coords({ESTIMATOR: names})], ESTIMATOR)
    # Unlike in a merge, window methods need no shared positions, so all get one hash.
    as_results(joined.assign(shared_hash=joined["rules_hash"]), any_regions=True)


def _merge_pairs(method: str, parts: list[xr.Dataset]) -> xr.Dataset:
    """Concatenate one method's pairs. Of a repeated pair with equal sums, keep the copy with the most metrics."""
    scored_parts = [part for part in parts if get_metadata(part).methods]
    scored_pairs = {pair for part in scored_parts for pair in get_metadata(part).pairs}
    for part in parts:
        if not scored_pairs.issuperset(get_metadata(part).pairs):  # a method that failed in one shard fails overall
            pairs = list(dict.fromkeys(pair for other in parts for pair in get_metadata(other).pairs))
            unlabelled = part.drop_vars(set(get_metadata(part).labels) - {"pair"})
            return unlabelled.reindex(pair=pairs, fill_value={"rules_hash": part["rules_hash"].values.item(0)})
    parts = scored_parts
    parts.sort(key=lambda part: -len(get_metadata(part).get_metrics()))
    joined = _concatenate(parts, "pair")
    is_repeat = joined.get_index("pair").duplicated()
    if not is_repeat.any():
        return joined

    variants = sorted(set(joined["method_variant"].values.flat) - {""})
    if len(variants) > 1:
        raise InputError(
            f"'{method}' is a seed of both {' and '.join(variants)}. Rename one with assign_coords(estimator=[…])."
        )
    unique = joined.isel(pair=~is_repeat)
    for name, repeats in joined.isel(pair=is_repeat).items():
        if name in _COMPARED_STATISTICS or str(name).startswith(SUM_OF):
            expected = unique[name].sel(pair=repeats["pair"].values).values
            if (abs(repeats.values - expected) > 1e-6 * abs(expected)).any():
                raise InputError(
                    f"Two results for the same pairs are both called '{method}', but differ in {name}. Rename one, as "
                    f'in results.assign_coords(estimator=["{method}-2"]). If it is a seed of another variant, also '
                    'call reopen(results, variant="NAME"). If the pairs differ, as with the Scorers of two workers, '
                    "pass a unique id for each pair."
                )
    return unique


def _concatenate(parts: list[xr.Dataset], axis: str) -> xr.Dataset:
    """Concatenate along ``axis``. Other axes keep their order, and a label along ``axis`` needs to be in all parts."""
    if len(parts) == 1:
        return parts[0]
    indexes = {}
    for other in {"pair", "region", "mci_region"} - {axis}:
        indexes[other] = list(dict.fromkeys(label for part in parts for label in part.indexes.get(other, ())))
    common = set.intersection(*(set(part.coords) for part in parts))
    aligned = []
    for part in parts:
        incomplete = [name for name in part.coords.keys() - common if axis in part[name].dims]
        part_indexes = {other: labels for other, labels in indexes.items() if other in part.dims}
        aligned.append(part.drop_vars(incomplete).reindex(part_indexes, copy=False))

    varying = []
    for name in common - set(parts[0].dims):
        first, *others = (part.variables[name] for part in aligned)
        if axis in first.dims or not all(map(first.equals, others)):
            varying.append(name)
    return xr.concat(aligned, axis, data_vars="all", coords=varying, compat="override", join="outer")
